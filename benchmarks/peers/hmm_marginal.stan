// A Gaussian HMM written by hand around the built-in marginal likelihood.
data {
  int<lower=1> T;
  int<lower=1> K;
  vector[T] y;
}

parameters {
  vector[K] mu;
  vector<lower=0>[K] sigma;
  simplex[K] initial;
  array[K] simplex[K] transition;
}

model {
  mu ~ normal(0, 99);
  sigma ~ exponential(1);

  matrix[K, T] log_density;
  for (t in 1:T) {
    for (k in 1:K) {
      log_density[k, t] = normal_lpdf(y[t] | mu[k], sigma[k]);
    }
  }
  matrix[K, K] Gamma;
  for (k in 1:K) {
    Gamma[k] = transition[k]';
  }
  target += hmm_marginal(log_density, Gamma, initial);
}
