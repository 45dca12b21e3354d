// The forward algorithm in log space, over the rows `first` to `last`: slow, but always exact.
real log_forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  vector[rows(initial)] log_alpha;
  real log_scale = 0;
  for (k in 1:rows(initial)) {
    log_alpha[k] = safe_log(initial[k]);
  }
  for (t in first:last) {
    if (t > first) {
      log_alpha = log_step(log_alpha, Gamma[size(Gamma) > 1 ? t : 1]);
    }
    log_alpha += col(log_density, t);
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
