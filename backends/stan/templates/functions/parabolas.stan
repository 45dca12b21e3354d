// height[k] + curvature[k] * square(y[t] - peak[k]), or 0 where y is not seen.
// One matrix product gives them all, unless a peak lies so far from mean(y) that
// expanding the square would lose digits.
matrix parabolas(vector peak, vector height, vector curvature, vector y, matrix powers) {
  vector[rows(peak)] away = peak - mean(y);
  vector[rows(peak)] drop = curvature .* square(away);
  if (max(abs(drop)) < 1e4) {
    return [(height + drop)', -2 * (curvature .* away)', curvature']' * powers;
  }
  matrix[rows(peak), rows(y)] result;
  for (t in 1:rows(y)) {
    for (k in 1:rows(peak)) {
      result[k, t] = powers[1, t] > 0 ? fma(curvature[k], square(y[t] - peak[k]), height[k]) : 0;
    }
  }
  return result;
}
