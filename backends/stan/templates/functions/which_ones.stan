// The positions of the ones in an array of zeros and ones.
array[] int which_ones(array[] int flags) {
  return sort_asc(sort_indices_desc(flags)[1:sum(flags)]);
}
