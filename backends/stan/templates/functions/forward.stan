/**
 * The log-likelihood of one sequence. hmm_marginal() exponentiates the log
 * densities, so extreme rows are shifted first. After that it can lose only
 * states that a move of probability 1e-50 would more than refill.
 */
real forward(matrix log_density, matrix Gamma, vector initial) {
  if (min(Gamma) < 1e-50) {
    return exact_forward(log_density, {Gamma}, initial);
  }
  int K = rows(log_density);
  matrix[K, cols(log_density)] shifted = log_density;
  real shift = log(K);  // the start is moved into the first row, which leaves a flat one
  for (k in 1:K) {
    shifted[k, 1] += log_or_minus_inf(initial[k]);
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
  return shift + hmm_marginal(shifted, Gamma, rep_vector(1.0 / K, K));
}
