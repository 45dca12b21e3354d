// The log-likelihood of the sequence in rows `first` to `last`. What underflows in
// hmm_marginal() is far less than any move of probability 1e-50 brings back, so with no
// rarer move the result is exact.
real dense_forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
  if (min(Gamma[1]) < 1e-50) {
    return log_forward(log_density, Gamma, initial, first, last);
  }
  int K = rows(initial);
  matrix[K, last - first + 1] own = log_density[:, first:last];
  for (k in 1:K) {  // the start moves into the first row, and a flat one takes its place
    own[k, 1] += safe_log(initial[k]);
  }
  real top = max(col(own, 1));
  if (is_inf(top)) {
    return top;
  }
  own[:, 1] -= top;
  return top + log(K) + hmm_marginal(own, Gamma[1], rep_vector(1.0 / K, K));
}
