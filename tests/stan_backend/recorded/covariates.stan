data {
  int<lower=1> T;  // rows, with the sequences laid end to end
  int<lower=1> S;  // sequences
  array[S + 1] int<lower=1, upper=T + 1> start;  // each sequence's first row, then T + 1
  int<lower=1> N_sex;  // levels of sex
  int<lower=1> N_animal;  // levels of animal
  vector[T] y;  // column "y"
  array[T] int<lower=0, upper=1> y_present;  // 0 where y is missing, or a lag is
  vector[T] hits;  // column "hits"
  array[T] int<lower=0, upper=1> hits_present;  // 0 where hits is missing
  array[T] int<lower=1, upper=3> kind;  // column "kind"
  array[T] int<lower=0, upper=1> kind_present;  // 0 where kind is missing
  array[T] int<lower=1, upper=N_animal> animal_level;  // the level of "animal"
  array[T] int<lower=1, upper=N_sex> sex_level;  // the level of "sex"
  vector[T] y_lag1;  // column "y", at lag 1
  vector[T] sex_is_M;  // 1 where "sex" is "M"
  vector[T] temp;  // column "temp"
  vector[T] trials;  // column "trials"
  vector[T] temp_scaled;  // column "temp", standardised
  array[T, 3] int<lower=0, upper=1> possible;  // 0 where seen rules a state out
}

transformed data {
  int K = 3;  // states: rest, feed, travel
  vector[T] hits_trials_term;
  real hits_constant = 0;  // the terms that no state or parameter changes
  for (t in 1:T) {
    hits_trials_term[t] = trials[t] - hits[t];
    if (hits_present[t]) {
      hits_constant += log_choose(trials[t], hits[t]);
    }
  }
}

parameters {
  real<lower=0> tau;
  vector<lower=0>[3] spread;
  vector[K] a;
  vector[K] b;
  vector[N_sex] s;
  vector<multiplier=tau>[N_animal] u;
  array[K] vector<offset=v_offset(K, N_animal, a, u), multiplier=tau>[N_animal] v;
  vector<lower=0, upper=w_upper(N_animal, u)>[N_animal] w;
  vector[3] g;
  vector[3] h;
  array[N_animal] vector<multiplier=rep_array(spread, N_animal)>[3] z;
  vector<lower=0>[K] y_sigma;  // y.sigma
  array[K, 2] vector[2] kind_xBeta;  // kind.xBeta
}

model {
  tau ~ exponential(1);
  spread ~ exponential(2);
  a ~ normal(0, 10);
  b ~ normal(0, 1);
  s ~ normal(0, 1);
  u ~ student_t(4, 0, tau);
  for (k in 1:K) {
    for (i in 1:N_animal) {
      v[k, i] ~ normal(a[k] + u[i], tau);
    }
  }
  for (i in 1:N_animal) {
    w[i] ~ uniform(0, exp(u[i]));
  }
  g ~ normal(-2, 1);
  h ~ normal(0, 1);
  for (i in 1:N_animal) {
    for (move in 1:3) {
      z[i, move] ~ normal(0, spread[move]);
    }
  }
  y_sigma ~ exponential(1);
  for (k in 1:K) {
    for (i in 1:2) {
      kind_xBeta[k, i] ~ normal(0, 1);
    }
  }

  matrix[K, T] log_density;

  // y: Gaussian
  for (k in 1:K) {
    real y_offset = -log(y_sigma[k]) - 0.5 * log(2 * pi());
    real y_sigma_weight = -0.5 / square(y_sigma[k]);
    for (t in 1:T) {
      log_density[k, t] = !y_present[t] ? 0 : y_offset
          + y_sigma_weight
          * square(y[t] - y_lag1[t] * b[k] - s[sex_level[t]] - v[k, animal_level[t]]);
    }
  }

  // hits: Binomial
  for (k in 1:K) {
    real b_weight = 0.5 * b[k];
    real b_weight_2 = -0.5 * b[k];
    for (t in 1:T) {
      if (hits_present[t]) {
        log_density[k, t] += -hits[t]
            * log1p_exp(sex_is_M[t] * b_weight_2 + (temp[t] > 0 ? w[animal_level[t]] : 1))
            - hits_trials_term[t]
            * log1p_exp(sex_is_M[t] * b_weight - (temp[t] > 0 ? w[animal_level[t]] : 1));
      }
    }
  }

  // kind: Categorical
  for (k in 1:K) {
    for (t in 1:T) {
      if (kind_present[t]) {
        real part_1 = temp[t] * kind_xBeta[k, 1, 2] + kind_xBeta[k, 1, 1];
        real part_2 = temp[t] * kind_xBeta[k, 2, 2] + kind_xBeta[k, 2, 1];
        real part_3 = -log_sum_exp([0, part_1, part_2]);
        log_density[k, t] += safe_log([exp(part_3), exp(part_1 + part_3),
            exp(part_2 + part_3)][kind[t]]);
      }
    }
  }

  // Known states are part of the data.
  for (t in 1:T) {
    for (k in 1:K) {
      if (!possible[t, k]) {
        log_density[k, t] = negative_infinity();
      }
    }
  }

  // Gamma[t, i, j]: the probability of state j in row t after state i.
  array[T] matrix[K, K] Gamma;
  for (t in 1:T) {
    vector[3] log_odds;  // of each move against its row's reference
    for (move in 1:3) {
      log_odds[move] = temp_scaled[t] * h[move] + g[move] + z[animal_level[t], move];
    }
    Gamma[t] = rep_matrix(0, K, K);
    Gamma[t, 1, {1, 2, 3}] = softmax(append_row(0, log_odds[1:2]))';
    Gamma[t, 2, 2] = inv_logit(-log_odds[3]);
    Gamma[t, 2, 3] = inv_logit(log_odds[3]);
    Gamma[t, 3, 2] = 1;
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
    vector[K] initial = stationary(Gamma[first]);
    target += forward(log_density, Gamma, initial, first, start[seq + 1] - 1);
  }
  target += hits_constant;
}

generated quantities {
  real persistence = b[2] - b[1];
}
