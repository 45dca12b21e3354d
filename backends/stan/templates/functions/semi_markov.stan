// The log-likelihood of the rows `first` to `last` of a semi-Markov chain, with no cap on stays.
// `stays[k]` holds state k's law, or one for a stay that begins at each row. With `equilibrium` the
// first stay is already under way.
//
// It goes back through the rows. At row t each state has a window of rows at which a stay that
// begins there may end, each weighted by the probability of all the rows from t on.
real semi_markov(matrix log_density, array[] matrix Gamma, array[,] vector stays, vector initial,
                 int equilibrium, int first, int last) {
  int K = rows(initial);
  int L = last - first + 1;
  int one_law = size(stays[1]) == 1;
  array[K] vector[rows(stays[1, 1])] envelope = stays[:, one_law ? 1 : first];
  array[K] vector[L] density;  // logs, shifted to keep the weights near 1
  array[K] vector[L] after;  // the log probability of the later rows, once a stay ends
  array[K] vector[L] weight;  // relative to exp(level)
  array[K] vector[L] p;  // of each length
  array[K] vector[L] log_s;  // of each length or more
  array[K] int width = zeros_int_array(K);
  array[K] int tabulated = zeros_int_array(K);
  array[K] int next_trim = zeros_int_array(K);
  vector[K] level = rep_vector(negative_infinity(), K);
  vector[K] entering;  // the log probability of the rows from t on, if a stay begins there
  vector[K] to_end = zeros_vector(K);  // the log density of those rows
  real log_scale = 0;
  for (k in 1:K) {
    for (t in first:(one_law ? 0 : last)) {
      envelope[k, 1:4] = fmax(envelope[k, 1:4], stays[k, t, 1:4]);
    }
  }
  for (t in reverse(linspaced_int_array(L, 1, L))) {
    int row = first + t - 1;
    vector[K] later = t == L ? zeros_vector(K) : log_step(entering, Gamma[size(Gamma) > 1 ? row + 1 : 1]');
    real shift = max(fmax(level, later) + col(log_density, row));
    if (is_inf(shift)) {
      return shift;
    }
    log_scale += shift;
    for (k in 1:K) {
      real newest = later[k] - level[k];
      int n = width[k] + (width[k] < envelope[k, 4]);
      real total = 0;
      density[k, t] = log_density[k, row] - shift;
      after[k, t] = later[k];
      level[k] += density[k, t];
      to_end[k] += density[k, t];
      if (one_law && n > tabulated[k]) {
        tabulated[k] = min(max(2 * n, 32), L);
        p[k, 1:tabulated[k]] = exp(stay_log_probabilities(stays[k, 1], tabulated[k]));
        if (t + n > L) {
          log_s[k, 1:tabulated[k]] = stay_log_survival(stays[k, 1], tabulated[k]);
        }
      }
      // A dot product is exact unless its result is tiny. Then, and to trim, the sum is done in logs.
      if (one_law && newest < 200 && n < next_trim[k] && !is_inf(level[k])) {
        weight[k, t] = exp(newest);
        total = dot_product(weight[k, t:t + n - 1], p[k, 1:n]);
      }
      if (total > 1e-200) {
        entering[k] = log(total) + level[k];
      } else {
        vector[n] log_weight = cumulative_sum(density[k, t:t + n - 1]) + after[k, t:t + n - 1];
        level[k] = max(log_weight);
        if (is_inf(level[k])) {
          entering[k] = negative_infinity();
          width[k] = 0;
          continue;
        }
        if (n >= next_trim[k]) {
          n = lengths_that_matter(log_weight, envelope[k], t + n > L);
          next_trim[k] = n + n %/% 4 + 8;
        }
        if (t + n > L) {
          log_weight[n] = negative_infinity();  // the censored stay is added below
        }
        entering[k] = log_total(log_weight[1:n] + stay_log_probabilities(stays[k, one_law ? 1 : row], n));
        if (one_law) {
          weight[k, t:t + n - 1] = exp(log_weight[1:n] - level[k]);
        }
      }
      if (t + n > L) {
        real lasts = one_law ? log_s[k, n] : stay_log_beyond(stays[k, row], n - 1, 0);
        entering[k] = log_add(entering[k], to_end[k] + lasts);
      }
      width[k] = n;
    }
  }
  for (k in 1:K) {
    if (equilibrium) {
      vector[rows(envelope[k])] law = stays[k, one_law ? 1 : first];
      entering[k] = log_total(cumulative_sum(density[k]) + after[k] + log_rows_left(law, L));
    }
    entering[k] += safe_log(initial[k]);
  }
  return log_scale + log_total(entering);
}
