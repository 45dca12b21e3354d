data {
  int<lower=1> T;  // rows, with the sequences laid end to end
  int<lower=1> S;  // sequences
  array[S + 1] int<lower=1, upper=T + 1> start;  // each sequence's first row, then T + 1
  matrix[T, 3] y;  // columns "y1", "y2", "y3"
  int<lower=1> G;  // groups of rows that lack the same columns
  array[G, 3] int<lower=0, upper=1> group_seen;  // 0 for the columns that a group lacks
  array[T] int<lower=1, upper=T> group_rows;  // the rows, group by group
  array[G + 1] int<lower=1, upper=T + 1> group_start;  // where each group begins, then T + 1
  vector[T] x;  // column "x"
}

transformed data {
  int K = 4;  // states
}

parameters {
  array[K] vector[3] m;
  real slope;
  real<lower=0> df;
  array[2] vector<lower=mu_lower(), upper=mu_upper()>[3] mu;
  array[2] cov_matrix[3] sigma;
  array[1] cholesky_factor_corr[3] L;
  array[1] vector<lower=0>[3] sigma_2;  // sigma
  array[3] vector[2] vBeta;
  simplex[3] transition_1;  // shares of what the floor of transition leaves
  simplex[2] transition_2;  // shares of what the floor of transition leaves
  simplex[4] transition_4;  // shares of what the floor of transition leaves
}

transformed parameters {
  array[K] vector[K] transition = rep_array(zeros_vector(K), K);
  transition[3, 4] = 1;
  transition[1, {1, 2, 4}] = [0.1, 0.1, 0.1]' + 0.7 * transition_1;
  transition[2, {2, 3}] = [0.1, 0.1]' + 0.8 * transition_2;
  transition[4, {1, 2, 3, 4}] = [0.1, 0.1, 0.1, 0.1]' + 0.6 * transition_4;
}

model {
  for (k in 1:K) {
    m[k] ~ multi_normal([0, 1, 2]', [[1, 0, 0], [0, 1, 0], [0, 0, 1]]);
  }
  slope ~ normal(0, 1);
  df ~ gamma(2, 0.1);
  mu[1] ~ normal(0, 5);
  mu[2] ~ multi_student_t(df, [0, 0, 0]', [[1, 0, 0], [0, 1, 0], [0, 0, 1]]);
  sigma[1] ~ inv_wishart(6, [[1, 0, 0], [0, 1, 0], [0, 0, 1]]);
  sigma[2] ~ wishart(df + 4, [[1, 0, 0], [0, 1, 0], [0, 0, 1]]);
  for (k in 1:1) {
    L[k] ~ lkj_corr_cholesky(2);
  }
  for (k in 1:1) {
    sigma_2[k] ~ exponential(1);
  }
  for (k in 1:3) {
    vBeta[k] ~ normal(0, 1);
  }
  transition[1, {1, 2, 4}] ~ beta(2, 1);
  transition[2, {2, 3}] ~ beta(2, 1);
  transition[4, {1, 2, 3, 4}] ~ beta(2, 1);

  matrix[K, T] log_density = rep_matrix(0, K, T);

  // y1, y2, y3: MVGaussian, MVGaussianCor, MVStudent
  for (group in 1:G) {
    if (sum(group_seen[group]) == 0) {
      continue;
    }
    int n = group_start[group + 1] - group_start[group];
    array[n] int members = segment(group_rows, group_start[group], n);
    array[sum(group_seen[group])] int seen = which_ones(group_seen[group]);
    log_density[1, members] += mv_gaussian_rows(y[members], seen, rep_matrix(mu[1]', n), sigma[1])';
    matrix[n, 3] mu_by_row;
    for (i in 1:n) {
      int t = members[i];
      mu_by_row[i] = [x[t] * slope, 1, m[1, 2]];
    }
    log_density[2, members] += mv_gaussian_cor_rows(y[members], seen, mu_by_row, L[1],
        rep_matrix(sigma_2[1]', n))';
    log_density[3, members] += mv_student_rows(y[members], seen, rep_matrix(mu[2]', n), sigma[2],
        df)';
    for (i in 1:n) {
      int t = members[i];
      log_density[4, t] += mv_student_rows(y[t:t], seen, [[0, 1, 2]],
          [[1, 0, 0], [0, 1, 0], [0, 0, 1]], df * exp(x[t]))[1];
    }
  }

  // Gamma[1, i, j]: the probability of state j after state i.
  array[1] matrix[K, K] Gamma;
  for (k in 1:K) {
    Gamma[1, k] = transition[k]';
  }

  // A row whose densities could overflow or underflow is shifted so that its largest is 1.
  for (t in 1:T) {
    real top = max(col(log_density, t));
    if (top > 100 || top < -100) {
      target += top;
      log_density[:, t] = is_inf(top) ? rep_vector(0, K) : col(log_density, t) - top;
    }
  }

  // The hidden states are summed out, one sequence at a time.
  for (seq in 1:S) {
    int first = start[seq];
    real part_1 = x[first] * vBeta[1, 2] + vBeta[1, 1];
    real part_2 = x[first] * vBeta[2, 2] + vBeta[2, 1];
    real part_3 = x[first] * vBeta[3, 2] + vBeta[3, 1];
    real part_4 = -log_sum_exp([0, part_1, part_2, part_3]);
    vector[K] initial = [exp(part_4), exp(part_1 + part_4), exp(part_2 + part_4),
        exp(part_3 + part_4)]';
    target += forward(log_density, Gamma, initial, first, start[seq + 1] - 1);
  }
}
