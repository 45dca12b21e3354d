// The modified Bessel function I0(x), scaled by exp(-x).
real bessel_i0e(real x) {
  return modified_bessel_first_kind(0, x) * exp(-x);
}
