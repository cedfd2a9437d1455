// What the C library needs beside its variants. These are not entry points.
#include "dense/block.h"
#include "dense/loops.h"

// A workgroup for any variant of the one kernel in `facts`, once its last three arguments are constants.
void tw_general_workgroup(const tw_problem *problem, tw_index id, tw_index count, char *scratch, tw_index variant,
                          const tw_facts *facts, const tw_kernel_code *code, uint32_t flags) {
  // A test in each step of K would cost more than its prefetch gains, and narrow tiles more code than they are worth.
  variant &= ((1 << TW_KERNEL_SHIFT) - 1) & ~(TW_PREFETCHES_STEPS | TW_NARROW);
  tw_dense_workgroup(problem, id, count, scratch, facts, code, variant, flags);
}

// A tw_packer for panels that are `tile_height` high, or for single rows, once its last three arguments are constants.
void tw_general_packer(char *panels, tw_index panel_stride, const char *from, tw_index row_stride,
                       tw_index depth_stride, tw_index rows, tw_index depth, tw_index height, tw_index K0,
                       tw_packer *pack, tw_index tile_height, tw_index tile_depth) {
  if (tile_height > 1 && height == 1) {
    return pack(panels, panel_stride, from, row_stride, depth_stride, rows, depth, 1, tile_depth);
  }
  pack(panels, panel_stride, from, row_stride, depth_stride, rows, depth, tile_height, tile_depth);
}

// Applies any `flags` to sums in memory, whose rows are `width` apart, once its last three arguments are constants.
void tw_finish_sums(const tw_output *given, uint32_t flags, char *sums, tw_index width, tw_index rows, tw_index columns,
                    tw_epilogue_function *epilogue, tw_index lanes, tw_index sum_size) {
  tw_output output = *given;
  output.addend = output.partial = NULL;
  tw_epilogue_from_memory(&output, flags, (tw_place){0}, epilogue, sums, width, rows, columns, lanes, sum_size);
}
