// The log-likelihood of the sequence in rows `first` to `last`. hmm_marginal() exponentiates
// the log densities, so extreme rows are shifted first. What then underflows is far less than
// any move of probability 1e-50 brings back, so with no rarer move the result is exact.
real dense_forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  if (min(Gamma[1]) < 1e-50) {
    return log_forward(log_density, Gamma, initial, first, last);
  }
  int K = rows(initial);
  matrix[K, last - first + 1] shifted = log_density[:, first:last];
  real shift = log(K);  // the start moves into the first row, and a flat one takes its place
  for (k in 1:K) {
    shifted[k, 1] += safe_log(initial[k]);
  }
  for (t in 1:cols(shifted)) {
    real top = max(col(shifted, t));
    if (is_inf(top)) {
      return top;
    }
    if (abs(top) > 300) {
      shifted[:, t] -= top;
      shift += top;
    }
  }
  return shift + hmm_marginal(shifted, Gamma[1], rep_vector(1.0 / K, K));
}
