// A matmul and the plan for it. The package fills these structs in, so every member is one word. Strides count bytes.
#ifndef TW_PROBLEM_H
#define TW_PROBLEM_H

#include "interrupt.h"
#include "kernel.h"

// The part of a plan that is passed at run time. docs/architecture.md draws the loops that it steers.
typedef struct {
  // A work item is this much of the output: whole tiles, unless it is all of that side.
  tw_index item_batch, item_m, item_n;
  // It takes NC columns of rhs at a time, KC of their depth, and past those MC rows of lhs.
  tw_index mc, nc, kc;
  // Offsets in scratch memory, which starts with the packed rhs or a streaming kernel's sums. If sums_offset is
  // negative, the sums of unfinished blocks wait in `out`.
  tw_index lhs_offset, sums_offset;
  tw_index keeps_lhs;  // all of the item's lhs stays packed, for the strips of NC after the first
  tw_index prefetch_lhs, prefetch_rhs;
  tw_index pass_steps, spreads_passes, is_far;  // for a streaming kernel
} tw_blocks;

// The part of a plan that is compiled in. As constants, its members remove all the code that they rule out.
typedef struct {
  tw_kernel *kernel, *streaming_kernel;  // the second runs in place of the first, unless it is null
  tw_index m0, n0, k0;  // the rows, the columns and the depth that the kernel reads as one piece
  tw_index flags;
  // Bytes in an element: as the kernel reads it, of a sum, and of the output.
  tw_index lhs_size, rhs_size, sum_size, out_size;
  tw_packer *pack_lhs, *pack_rhs;  // a null packer leaves its operand in place
  tw_index lhs_pitch;              // the bytes from row to row of a packed lhs that keeps its rows, or 0 for panels
  tw_index rhs_is_prepacked;
  tw_index short_k;  // tiles have few steps
  tw_index is_narrow;  // N is less than N0
  tw_index prefetch_steps;
} tw_variant;

typedef struct {
  const char *lhs, *rhs, *addend;
  char *out;
  tw_index m, n, k;
  tw_index lhs_stride_m, lhs_stride_k, rhs_stride_k, rhs_stride_n, addend_stride_m, out_stride_m;
  // The caller may be dividing a larger product, so the order of the sums must not follow m and n.
  tw_index may_be_part;

  // Products with outputs of their own.
  tw_index batch, lhs_stride_batch, rhs_stride_batch, addend_stride_batch, out_stride_batch;
  // Batch-reduce: products that are summed into one output. There is at least one.
  tw_index reduce_count, lhs_stride_reduce, rhs_stride_reduce;

  tw_interrupt *interrupt;  // unless null, it is asked now and then whether to abandon a long K
  tw_epilogue epilogue;
  tw_blocks blocks;
} tw_problem;

// Does the work items id, id + count, id + 2 count and so on. A compiled variant is such a function.
typedef void tw_workgroup(const tw_problem *, tw_index id, tw_index count, char *scratch);

// The rows×columns that start at (row, column), in the products of the batch from `first` up to `end`.
typedef struct {
  tw_index first, end, row, column, rows, columns;
} tw_item;

TW_INLINE tw_index tw_item_count(const tw_blocks *blocks, tw_index m, tw_index n, tw_index batch) {
  return tw_ceil_div(batch, blocks->item_batch) * tw_ceil_div(m, blocks->item_m) * tw_ceil_div(n, blocks->item_n);
}

// False past the last one.
TW_INLINE bool tw_find_item(tw_item *item, const tw_problem *p, uintptr_t number) {
  const tw_blocks *blocks = &p->blocks;
  if (p->m <= 0 || p->n <= 0) return false;
  // A small product is spared two divisions, but the others must stay. LLVM's loop strength reduction leaves
  // addresses with a division in them alone; otherwise it doubles the time to generate code, and slows small tiles.
  const uintptr_t across = blocks->item_n < p->n ? tw_ceil_div(p->n, blocks->item_n) : 1;
  const uintptr_t down = blocks->item_m < p->m ? tw_ceil_div(p->m, blocks->item_m) : 1;
  item->column = number % across * blocks->item_n, item->row = number / across % down * blocks->item_m;
  item->rows = tw_min(blocks->item_m, p->m - item->row), item->columns = tw_min(blocks->item_n, p->n - item->column);
  number = number / across / down;
  if (number >= (uintptr_t)p->batch || __builtin_mul_overflow((tw_index)number, blocks->item_batch, &item->first)) {
    return false;
  }
  item->end = item->first + tw_min(blocks->item_batch, p->batch - item->first);
  return item->first < p->batch;
}

#endif
