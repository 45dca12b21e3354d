/**
 * The log-likelihood of one sequence, exact whatever zeros the chain has.
 * Gamma holds one matrix for all rows, or the matrix of the move into each row.
 */
real exact_forward(matrix log_density, array[] matrix Gamma, vector initial) {
  int K = rows(log_density);
  row_vector[K] log_alpha;
  real log_scale = 0;
  for (k in 1:K) {
    log_alpha[k] = log_or_minus_inf(initial[k]);
  }
  for (t in 1:cols(log_density)) {
    if (t > 1) {
      log_alpha = log_step(log_alpha, Gamma[min(t, size(Gamma))]);
    }
    for (k in 1:K) {
      log_alpha[k] += log_density[k, t];
    }
    real top = max(log_alpha);
    if (is_inf(top)) {
      return top;
    }
    if (abs(top) > 100) {
      log_alpha -= top;
      log_scale += top;
    }
  }
  return log_scale + log_sum_exp(log_alpha);
}
