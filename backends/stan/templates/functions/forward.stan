// The log-likelihood of the sequence in rows `first` to `last`. Gamma holds one matrix for
// all rows, or the matrix of the move into each row. Plain probabilities are used for as long
// as no state is improbable enough for an underflow to matter, and logs from there on.
real forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  int K = rows(initial);
  matrix[K, last - first + 1] density = exp(log_density[:, first:last]);
  vector[K] predicted = initial;
  vector[K] joint;
  vector[K] next;
  real log_scale = 0;
  for (t in first:last - 1) {
    int m = size(Gamma) > 1 ? t + 1 : 1;
    for (k in 1:K) {
      joint[k] = predicted[k] * density[k, t - first + 1];
    }
    for (j in 1:K) {
      real reach = joint[1] * Gamma[m, 1, j];
      for (i in 2:K) {
        if (Gamma[m, i, j] > 0) {
          reach = fma(joint[i], Gamma[m, i, j], reach);
        }
      }
      if (reach < 1e-200 && can_enter(predicted, col(log_density, t), col(Gamma[m], j))) {
        return log_scale + log_forward(log_density, Gamma, predicted, t, last);
      }
      next[j] = reach;
    }
    predicted = next;
    real top = max(next);
    if (top == 0) {
      return negative_infinity();
    }
    if (top < 1e-50 || top > 1e50) {
      log_scale += log(top);
      predicted /= top;
    }
  }
  return log_scale + log_forward(log_density, Gamma, predicted, last, last);
}
