// Checks on a caller's matrices.
#ifndef TW_GEMM_ARGUMENTS_H
#define TW_GEMM_ARGUMENTS_H

#include "gemm_job.h"

#define TRY(call) \
  for (const int32_t status = call; status;) return status

TW_INLINE uint64_t magnitude(tw_index stride) { return stride < 0 ? -(uint64_t)stride : (uint64_t)stride; }

// Turns strides into bytes, and returns a status. No size or offset in the matrix can then overflow.
TW_INLINE int32_t read_matrix(matrix *x, tw_gemm_input given, tw_index next, tw_index rows, tw_index columns,
                              tw_index batch, tw_index size) {
  if ((rows | columns | batch) < 0) return TW_BAD_SIZE;
  // Only huge numbers need the arithmetic.
  const uint64_t down = magnitude(given.row_stride), across = magnitude(given.column_stride);
  if ((rows | columns | batch | down | across | magnitude(next)) >> 18) {
    const uint64_t span = tw_times(rows, down) + tw_times(columns, across) + tw_times(batch, magnitude(next));
    const uint64_t count = tw_times(tw_times(rows ?: 1, columns ?: 1), batch ?: 1);
    if (tw_times(span, size) >= TW_COUNTLESS || tw_times(count, size) >= TW_COUNTLESS) return TW_BAD_SIZE;
  }
  *x = (matrix){(char *)given.data, given.row_stride * size, given.column_stride * size, next * size};
  return given.data || !rows || !columns || !batch ? TW_DONE : TW_BAD_ARGUMENT;
}

#endif
