// The part of a generated kernel that is the same for every tile.
#ifndef TW_BLOCK_H
#define TW_BLOCK_H

#include "kernel.h"

// One tile of a block.
typedef struct {
  const char *lhs, *rhs;
  tw_index row, column, steps;
} tw_place;

TW_INLINE void tw_prefetch_output(const tw_block *block, tw_place place, tw_index height, tw_index width,
                                  tw_index element_size) {
  const tw_output *output = &block->output;
  const char *sums = output->partial ? output->partial : output->addend ? output->addend : output->out;
  const tw_index stride = output->partial  ? output->partial_stride
                          : output->addend ? output->addend_stride
                                           : output->out_stride;
  const char *line = sums + place.row * stride + place.column * element_size;
  TW_ROLLED
  for (tw_index row = 0; row < height; ++row, line += stride) {
    TW_UNROLLED
    for (tw_index offset = 0; offset < width * element_size; offset += TW_CACHE_LINE)
      __builtin_prefetch(line + offset, 0, 2);
    __builtin_prefetch(line + width * element_size - 1, 0, 2);
  }
}

TW_INLINE void tw_prefetch_rhs(const tw_block *block, tw_place place, tw_index step_size) {
  const char *line = place.rhs + block->rhs_ahead;
  TW_ROLLED
  for (tw_index step = 0; step < place.steps; ++step, line += block->rhs_step_stride)
    tw_prefetch_lines(line, step_size);
}

TW_INLINE void tw_sum_terms(const tw_block *block, tw_place place, tw_k_loop *multiply, void *tile, tw_index width,
                            tw_index rows, tw_index columns, bool accumulate) {
  const tw_index readable = block->rhs_padded ? width : columns;
  tw_index term = 0;
  TW_ROLLED
  do {
    multiply(tile, place.lhs + term * block->lhs_reduce_stride, block->lhs_row_stride, block->lhs_step_stride,
             place.rhs + term * block->rhs_reduce_stride, block->rhs_step_stride, place.steps, rows, readable,
             accumulate || term > 0, block->uniform, block->prefetch);
  } while (++term < block->reduce_count);
}

TW_INLINE void tw_multiply_tile(const tw_block *block, tw_place place, tw_k_loop *multiply, void *tile,
                                tw_index width, tw_index rows, tw_index columns) {
  tw_sum_terms(block, place, multiply, tile, width, rows, columns, false);
}

// For a tile in registers, which starts as zeros. If the first term were a case apart, LLVM would spill it for each.
TW_INLINE void tw_add_to_tile(const tw_block *block, tw_place place, tw_k_loop *multiply, void *tile, tw_index width,
                              tw_index rows, tw_index columns) {
  tw_sum_terms(block, place, multiply, tile, width, rows, columns, true);
}

// Whether the rows of a rhs that is narrower than its tile lie end to end, and are many.
TW_INLINE bool tw_rows_run_on(const tw_block *block, tw_place place, tw_index width, tw_index element_size) {
  return block->uniform && block->reduce_count == 1 && place.steps >= tw_max(2 * TW_RUN_STEPS, width) &&
         block->rhs_step_stride == block->columns * element_size;
}

// Masked loads are slow, so all but the last of such rows are read with the next, whose sums are never stored.
TW_INLINE void tw_multiply_dense_rows(const tw_block *block, tw_place place, tw_k_loop *multiply, void *tile,
                                      tw_index width, tw_index columns) {
  const tw_index whole = place.steps - width, lhs_step = block->lhs_step_stride, rhs_step = block->rhs_step_stride;
  multiply(tile, place.lhs, 0, lhs_step, place.rhs, rhs_step, whole, 1, width, false, true, NULL);
  multiply(tile, place.lhs + whole * lhs_step, 0, lhs_step, place.rhs + whole * rhs_step, rhs_step, width, 1, columns,
           true, false, NULL);
}

// Whether the last rows should take `width` columns at once. Their tile has too few accumulators to hide their
// latency, and unless the product is uniform it may not make more by dividing K.
TW_INLINE bool tw_widens(const tw_block *block, tw_place place, tw_index width) {
  return block->may_widen && place.steps >= TW_RUN_STEPS && block->columns - place.column >= width;
}

// The epilogue of a tile in memory, a vector at a time. The edges share this one small loop, because
// one for each, in registers, would double the time to compile.
TW_INLINE void tw_epilogue_from_memory(const tw_output *output, uint32_t flags, tw_place place,
                                       tw_epilogue_function *epilogue, char *tile, tw_index width, tw_index rows,
                                       tw_index columns, tw_index lanes, tw_index sum_size) {
  TW_ROLLED
  for (tw_index row = place.row; row < place.row + rows; ++row, tile += width * sum_size) {
    tw_index j = 0;
    TW_ROLLED
    for (; j + lanes <= columns; j += lanes) {
      epilogue(output, flags, tile + j * sum_size, 1, lanes, row, place.column + j, 1, lanes);
    }
    if (j < columns) epilogue(output, flags, tile + j * sum_size, 1, lanes, row, place.column + j, 1, columns - j);
  }
}

#endif
