// How many of a stay's possible lengths can still matter. `log_weight[n]` is the log probability
// of the later rows if it lasts n rows, and with `censored` the last length stands for all longer
// ones too. For every earlier start, each length grows by the same number of rows and is
// multiplied by the same densities. No law's ratios p(m + 1) / p(m) exceed those of `envelope`,
// which never rise. So a length whose bound is negligible beside a shorter one's stays so.
int lengths_that_matter(vector log_weight, vector envelope, int censored) {
  int listed = rows(envelope) - 4;
  int n = rows(log_weight) - listed + 1;
  if (n < 2 || envelope[1] == 0) {
    return rows(log_weight);
  }
  vector[n] m = linspaced_vector(n, listed, rows(log_weight));
  vector[n] ratio = envelope[2] + fmax(envelope[1] - envelope[2], 0) ./ m;
  vector[n] bound = tail(log_weight, n) + append_row(0, cumulative_sum(log(ratio[1:n - 1])));
  real negligible = max(bound) - 45;
  if (censored && (ratio[n] >= 1 || bound[n] - log1m(ratio[n]) > negligible)) {
    return rows(log_weight);
  }
  while (n > 1 && bound[n] <= negligible) {
    n -= 1;
  }
  return listed + n - 1;
}
