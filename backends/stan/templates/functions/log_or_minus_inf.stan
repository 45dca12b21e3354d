/** The log of a probability, with a finite gradient at zero. */
real log_or_minus_inf(real p) {
  return p > 0 ? log(p) : negative_infinity();
}
