// The log probabilities that a stay met at a random row has 1, 2, ..., n - 1 rows left, and n or more.
vector log_rows_left(vector law, int n) {
  vector[n] log_p = stay_log_survival(law, n);
  log_p[n] = stay_log_beyond(law, n - 1, 1);
  return log_p - log(law[3]);
}
