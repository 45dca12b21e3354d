// The powers 0, 1 and 2 of y - mean(y), or zeros where y is not seen.
matrix centred_powers(vector y, array[] int seen) {
  row_vector[rows(y)] centred = to_row_vector(seen) .* (y - mean(y))';
  return [to_row_vector(seen), centred, square(centred)];
}
