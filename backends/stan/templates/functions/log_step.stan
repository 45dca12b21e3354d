// log(exp(log_alpha) * Gamma). A state that is too improbable for the plain product is
// summed term by term, so that none is lost and an unreachable one stays at exactly log(0).
vector log_step(vector log_alpha, matrix Gamma) {
  int K = rows(log_alpha);
  vector[K] alpha = exp(log_alpha);
  vector[K] log_next;
  for (j in 1:K) {
    real reach = dot_product(alpha, col(Gamma, j));
    if (reach > 1e-200) {
      log_next[j] = log(reach);
    } else {
      log_next[j] = negative_infinity();
      for (i in 1:K) {
        if (Gamma[i, j] > 0 && !is_inf(log_alpha[i])) {
          log_next[j] = log_sum_exp(log_next[j], log_alpha[i] + log(Gamma[i, j]));
        }
      }
    }
  }
  return log_next;
}
