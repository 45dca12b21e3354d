// log_sum_exp, with a finite gradient even where all terms are log(0).
real log_total(vector terms) {
  return is_inf(max(terms)) ? negative_infinity() : log_sum_exp(terms);
}
