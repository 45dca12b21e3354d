// log_sum_exp, with a finite gradient even where both terms are log(0).
real log_add(real x, real y) {
  return is_inf(x) ? y : is_inf(y) ? x : log_sum_exp(x, y);
}
