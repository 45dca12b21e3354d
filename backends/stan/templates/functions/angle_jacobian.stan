// An angle, sampled on the whole line so that there is no wall at pi. The weights of
// x + 2 pi n have the same sum for every x, so the angle's own density is left as it is.
real angle_jacobian(real x) {
  jacobian += -log(cosh(x) + cosh(pi()));
  return atan2(sin(x), cos(x));
}
