// The log-likelihood of the sequence in rows `first` to `last`. Gamma holds one matrix for
// all rows, or the matrix of the move into each row. Plain probabilities are used for as long
// as no state is improbable enough for an underflow to matter, and logs from there on.
real forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  int K = rows(initial);
  matrix[K, last - first + 1] density = exp(block(log_density, 1, first, K, last - first + 1));
  matrix[K, K] moves = Gamma[1];
  array[K] real predicted = to_array_1d(initial);
  array[K] real next;
  real log_scale = 0;
  for (t in first:last - 1) {
    if (size(Gamma) > 1) {
      moves = Gamma[t + 1];
    }
    for (i in 1:K) {
      real joint = predicted[i] * density[i, t - first + 1];
      for (j in 1:K) {
        if (i == 1) {
          next[j] = joint * moves[i, j];
        } else if (moves[i, j] > 0) {
          next[j] = fma(joint, moves[i, j], next[j]);
        }
      }
    }
    int usual = 1;
    for (k in 1:K) {
      usual = usual && next[k] > 1e-50 && next[k] < 1e50;
    }
    if (!usual) {
      if (loses_a_state(predicted, col(log_density, t), moves, next)) {
        return log_scale + log_forward(log_density, Gamma, to_vector(predicted), t, last);
      }
      real top = max(next);
      if (top == 0) {
        return negative_infinity();
      }
      if (top < 1e-30 || top > 1e50) {
        log_scale += log(top);
        next = to_array_1d(to_vector(next) / top);
      }
    }
    predicted = next;
  }
  return log_scale + log_forward(log_density, Gamma, to_vector(predicted), last, last);
}
