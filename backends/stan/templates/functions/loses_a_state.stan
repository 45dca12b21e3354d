// Whether a state that can follow this row has a weight in `next` that is close to underflow.
int loses_a_state(array[] real predicted, vector log_density, matrix moves, array[] real next) {
  for (j in 1:size(next)) {
    if (next[j] < 1e-200) {
      for (i in 1:size(next)) {
        if (moves[i, j] > 0 && predicted[i] > 0 && !is_inf(log_density[i])) {
          return 1;
        }
      }
    }
  }
  return 0;
}
