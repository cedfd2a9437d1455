// What the C library's compiled functions are made from. These are not entry points.
#include "dense/block.h"
#include "dense/loops.h"
#include "epilogue/steps.h"

// A workgroup for a variant of the one kernel in `facts`, once its last four arguments are constants. It calls its
// packers, so it serves every product that they can bring to the kernel's types. `rhs_size` is that product's.
void tw_shared_workgroup(const tw_problem *problem, tw_index id, tw_index count, char *scratch, tw_packer *pack_lhs,
                         tw_packer *pack_rhs, tw_index rhs_size, tw_index planned, const tw_facts *facts,
                         const tw_kernel_code *kernels, tw_index variant, uint32_t flags) {
  __builtin_assume(pack_lhs != NULL), __builtin_assume(pack_rhs != NULL);
  // The general workgroup tests the plan's bits. A test in each step of K would cost more than its prefetch gains, and
  // narrow tiles more code than they are worth.
  if (variant < 0) variant = planned & ((1 << TW_KERNEL_SHIFT) - 1) & ~(TW_PREFETCHES_STEPS | TW_NARROW);
  if (variant & TW_PACKS_LHS) variant = (variant & ~TW_LHS_LAYOUT_MASK) | TW_STRIDED;
  tw_facts sizes = *facts;
  if (variant & TW_PACKS_RHS) sizes.rhs_size = rhs_size;
  const tw_kernel_code code = {kernels->kernel, kernels->streaming_kernel, pack_lhs, pack_rhs};
  tw_dense_workgroup(problem, id, count, scratch, &sizes, &code, variant, flags);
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
// Each call of the epilogue tests the flags and interprets the list, so it takes several vectors if it can.
void tw_finish_sums(const tw_output *given, uint32_t flags, const char *sums, tw_index width, tw_index rows,
                    tw_index columns, tw_epilogue_function *epilogue, tw_index lanes, tw_index sum_size) {
  enum { AT_ONCE = 4 };
  _Alignas(TW_CACHE_LINE) char tile[AT_ONCE * TW_MOST_VECTOR_BYTES];
  tw_output output = *given;
  output.addend = output.partial = NULL;
  flags &= ~TW_FORM_MASK;
  TW_ROLLED
  for (tw_index row = 0; row < rows; ++row, sums += width * sum_size) {
    tw_index column = 0;
    TW_ROLLED
    for (; column + AT_ONCE * lanes <= columns; column += AT_ONCE * lanes) {
      __builtin_memcpy(tile, sums + column * sum_size, AT_ONCE * lanes * sum_size);
      epilogue(&output, flags, tile, 1, AT_ONCE * lanes, row, column, 1, AT_ONCE * lanes);
    }
    TW_ROLLED
    for (; column < columns; column += lanes) {
      const tw_index count = tw_min(lanes, columns - column);
      if (count == lanes) {
        __builtin_memcpy(tile, sums + column * sum_size, lanes * sum_size);
      } else {
        TW_ROLLED
        for (tw_index i = 0; i < count; ++i) {
          __builtin_memcpy(tile + i * sum_size, sums + (column + i) * sum_size, sum_size);
        }
      }
      epilogue(&output, flags, tile, 1, lanes, row, column, 1, count);
    }
  }
}

// tw_check_steps, for a list that is known only at run time.
uint32_t tw_check_list(uint32_t element, const tw_step *steps, tw_index count) {
  tw_note_unknown_list();
  return tw_check_steps(element, steps, count);
}
