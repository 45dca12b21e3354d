// Two regimes
// A hidden Markov model with 2 states. Written by hmmc.

functions {
  // The powers 0, 1 and 2 of y - mean(y), or zeros where y is not seen.
  matrix centred_powers(vector y, array[] int seen) {
    row_vector[rows(y)] centred = to_row_vector(seen) .* (y - mean(y))';
    return [to_row_vector(seen), centred, square(centred)];
  }

  // height[k] + curvature[k] * square(y[t] - peak[k]), or 0 where y is not seen.
  // One matrix product gives them all, unless a peak lies so far from mean(y) that
  // expanding the square would lose digits.
  matrix parabolas(vector peak, vector height, vector curvature, vector y, matrix powers) {
    vector[rows(peak)] away = peak - mean(y);
    vector[rows(peak)] drop = curvature .* square(away);
    if (max(abs(drop)) < 1e4) {
      return [(height + drop)', -2 * (curvature .* away)', curvature']' * powers;
    }
    matrix[rows(peak), rows(y)] result;
    for (t in 1:rows(y)) {
      for (k in 1:rows(peak)) {
        result[k, t] = powers[1, t] > 0 ? fma(curvature[k], square(y[t] - peak[k]), height[k]) : 0;
      }
    }
    return result;
  }

  // Whether a state that can follow this row has a weight in `next` that is close to underflow.
  int loses_a_state(array[] real predicted, vector log_density, matrix moves, array[] real next) {
    for (j in 1:size(next)) {
      if (next[j] < 1e-200) {
        for (i in 1:size(next)) {
          if (moves[i, j] > 0 && predicted[i] > 0 && !is_inf(log_density[i])) {
            return 1;
          }
        }
      }
    }
    return 0;
  }

  // log(p), with a finite gradient at p = 0.
  real safe_log(real p) {
    if (p <= 0) {
      return negative_infinity();
    }
    return log(p);
  }

  // log(exp(log_alpha) * Gamma). A state that is too improbable for the plain product is
  // summed term by term, so that none is lost and an unreachable one stays at exactly log(0).
  vector log_step(vector log_alpha, matrix Gamma) {
    int K = rows(log_alpha);
    vector[K] alpha = exp(log_alpha);
    vector[K] log_next;
    for (j in 1:K) {
      real reach = dot_product(alpha, col(Gamma, j));
      if (reach > 1e-200) {
        log_next[j] = log(reach);
      } else {
        log_next[j] = negative_infinity();
        for (i in 1:K) {
          if (Gamma[i, j] > 0 && !is_inf(log_alpha[i])) {
            log_next[j] = log_sum_exp(log_next[j], log_alpha[i] + log(Gamma[i, j]));
          }
        }
      }
    }
    return log_next;
  }

  // The forward algorithm in log space, over the rows `first` to `last`: slow, but always exact.
  real log_forward(matrix log_density, array[] matrix Gamma, vector initial, int first, int last) {
    vector[rows(initial)] log_alpha;
    real log_scale = 0;
    for (k in 1:rows(initial)) {
      log_alpha[k] = safe_log(initial[k]);
    }
    for (t in first:last) {
      if (t > first) {
        log_alpha = log_step(log_alpha, Gamma[size(Gamma) > 1 ? t : 1]);
      }
      log_alpha += col(log_density, t);
      real top = max(log_alpha);
      if (is_inf(top)) {
        return top;
      }
      if (abs(top) > 100) {
        log_alpha -= top;
        log_scale += top;
      }
    }
    return log_scale + log_sum_exp(log_alpha);
  }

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
}

data {
  int<lower=1> T;  // rows, with the sequences laid end to end
  int<lower=1> S;  // sequences
  array[S + 1] int<lower=1, upper=T + 1> start;  // each sequence's first row, then T + 1
  vector[T] y;  // column "y"
  array[T] int<lower=0, upper=1> y_present;  // 0 where y is missing
}

transformed data {
  int K = 2;  // states
  matrix[3, T] y_powers = centred_powers(y, y_present);
}

parameters {
  vector[K] mu;
  vector<lower=0>[K] sigma;
  simplex[K] initial;
  array[K] simplex[K] transition;
}

model {
  mu ~ normal(0, 10);
  sigma ~ student_t(3, 0, 10);
  initial ~ dirichlet([1, 1]');
  for (k in 1:K) {
    transition[k] ~ dirichlet([1, 1]');
  }

  matrix[K, T] log_density;

  // y: Gaussian
  {
    vector[K] peak;
    vector[K] height;
    vector[K] curvature;
    for (k in 1:K) {
      peak[k] = mu[k];
      height[k] = -log(sigma[k]) - 0.5 * log(2 * pi());
      curvature[k] = -0.5 / square(sigma[k]);
    }
    log_density = parabolas(peak, height, curvature, y, y_powers);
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
    target += forward(log_density, Gamma, initial, first, start[seq + 1] - 1);
  }
}
