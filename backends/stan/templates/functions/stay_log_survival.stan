// The log probabilities that a stay lasts at least 1, 2, ..., n rows, added up from the far end.
vector stay_log_survival(vector law, int n) {
  vector[n] log_s = stay_log_probabilities(law, n);
  log_s[n] = stay_log_beyond(law, n - 1, 0);
  for (m in 1:n - 1) {
    log_s[n - m] = log_add(log_s[n - m], log_s[n - m + 1]);
  }
  return log_s;
}
