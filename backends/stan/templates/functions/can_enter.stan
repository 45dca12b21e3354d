// Whether some state that is possible at this row has a move in `into`.
int can_enter(vector predicted, vector log_density, vector into) {
  for (i in 1:rows(into)) {
    if (into[i] > 0 && predicted[i] > 0 && !is_inf(log_density[i])) {
      return 1;
    }
  }
  return 0;
}
