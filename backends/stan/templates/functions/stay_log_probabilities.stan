// The log probabilities that a stay lasts 1, 2, ..., n rows. Its law is a vector: u, a, the mean
// length, the greatest length, and then the log probabilities of the first few lengths. From the
// last of those on, p(m + 1) / p(m) = (u + a (m - 1)) / m.
vector stay_log_probabilities(vector law, int n) {
  int listed = rows(law) - 4;
  int longest = n;
  vector[n] log_p = rep_vector(negative_infinity(), n);
  log_p[1:min(listed, n)] = law[5:4 + min(listed, n)];
  while (longest > law[4]) {
    longest -= 1;
  }
  if (longest > listed && law[1] > 0) {
    vector[longest - listed] m = linspaced_vector(longest - listed, listed, longest - 1);
    log_p[listed + 1:longest] = log_p[listed] + cumulative_sum(log((law[1] + law[2] * (m - 1)) ./ m));
  }
  return log_p;
}
