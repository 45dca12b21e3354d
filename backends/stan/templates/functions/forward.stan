// The log-likelihood of the sequence in rows `first` to `last`. Gamma holds one matrix for
// all rows, or the matrix of the move into each row. Plain probabilities are used for as long
// as no state is improbable enough for an underflow to matter, and logs from there on.
real forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  int K = rows(initial);
  vector[K] predicted = initial;
  vector[K] joint;
  vector[K] next;
  real log_scale = 0;
  for (t in first:last - 1) {
    real top = max(col(log_density, t));
    if (is_inf(top)) {
      return top;
    }
    int extreme = abs(top) > 100;
    for (k in 1:K) {
      joint[k] = predicted[k] * exp(extreme ? log_density[k, t] - top : log_density[k, t]);
    }
    for (k in 1:K) {
      next[k] = dot_product(joint, col(Gamma[size(Gamma) > 1 ? t + 1 : 1], k));
    }
    if (min(next) < 1e-200) {
      return log_scale + log_forward(log_density, Gamma, predicted, t, last);
    }
    if (extreme) {
      log_scale += top;
    }
    predicted = next;
    if (max(next) < 1e-50 || max(next) > 1e50) {
      log_scale += log(max(next));
      predicted /= max(next);
    }
  }
  return log_scale + log_forward(log_density, Gamma, predicted, last, last);
}
