// log P(length > n) or, with `excess`, the log of the mean number of rows beyond n. It subtracts
// from the whole where that keeps enough digits or the tail is too slow to sum.
real stay_log_beyond(vector law, int n, int excess) {
  if (n == 0 || n >= law[4]) {
    return n > 0 ? negative_infinity() : excess ? log(law[3]) : 0;
  }
  vector[n] p = exp(stay_log_probabilities(law, n));
  real rest = excess ? law[3] - dot_product(p, linspaced_vector(n, 1, n)) - n * (1 - sum(p)) : 1 - sum(p);
  int patience = 100000 + 20 * n + rows(law);
  int slow = (1 - law[2]) * patience < 45 && law[4] > n + patience;
  if (rest > (slow ? 0 : excess ? 0.001 * (n + 1) : 0.001)) {
    return log(rest);
  }
  int more = 32 + rows(law);
  while (1) {
    vector[more] terms = tail(stay_log_probabilities(law, n + more), more);
    if (excess) {
      terms += log(linspaced_vector(more, 1, more));
    }
    int falling = law[1] + law[2] * (n + more - 1) < n + more;
    if (more > patience || (falling && terms[more] <= max(terms) - 45)) {
      return log_total(terms);
    }
    more *= 2;
  }
  return not_a_number();
}
