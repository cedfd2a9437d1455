// A caller's epilogue: its checks, and the second pass that applies one which no variant has compiled in.
#ifndef TW_CALLERS_EPILOGUE_H
#define TW_CALLERS_EPILOGUE_H

#include "kernel.h"

// tw_finish_sums, for one type and width of vectors.
typedef void finish_function(const tw_output *, uint32_t flags, const char *sums, tw_index width, tw_index rows,
                             tw_index columns);

typedef struct {
  uint32_t flags;         // as a kernel takes them, but for the output's type
  uint32_t value;         // the element that it ends in
  uint32_t column_steps;  // those of the flags that could not follow the transposed product
  bool follows_rows;      // it differs from row to row, or from product to product
} epilogue_facts;

// These return a status. `real` is what a scale makes of the sums.
int32_t tw_describe_epilogue(epilogue_facts *, uint32_t sum, uint32_t real, uint32_t flags, const tw_epilogue *);
// For an output that has elements, and starts at `out`.
int32_t tw_copy_steps(tw_epilogue *to, const tw_epilogue *from, uint32_t flags, const void *out);

#endif
