// The equilibrium of a chain, by Grassmann, Taksar and Heyman's elimination. It never
// subtracts, so small probabilities keep their digits and transient states get exactly 0.
vector stationary(matrix Gamma) {
  int K = rows(Gamma);
  matrix[K, K] reduced = Gamma;
  int n = K;
  while (n > 1 && sum(reduced[n, 1:n - 1]) > 0) {
    reduced[1:n - 1, n] /= sum(reduced[n, 1:n - 1]);
    reduced[1:n - 1, 1:n - 1] += reduced[1:n - 1, n] * reduced[n, 1:n - 1];
    n -= 1;
  }
  vector[K] weight = one_hot_vector(K, n);
  for (j in n + 1:K) {
    weight[j] = dot_product(weight[1:j - 1], reduced[1:j - 1, j]);
  }
  return weight / sum(weight);
}
