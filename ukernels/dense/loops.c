// Cache blocking: the loops around a kernel. A block of rhs stays in L2 while panels of lhs, each
// in L1, pass over it. The variant is a constant, and what it rules out folds away.
#include "dense/loops.h"

// The elements keep their order, so each panel is packed as one long row.
TW_INLINE void widen_panels(const tw_problem *p, const tw_variant *v, const tw_block *block, const char *rhs,
                            char *scratch) {
  v->pack_rhs(scratch, block->rhs_panel_stride, rhs, v->n0 * p->rhs_stride_n, p->rhs_stride_k / v->n0,
              tw_ceil_div(block->columns, v->n0), tw_round_up(block->depth, v->k0) * v->n0, 1, 1);
}

TW_INLINE void place_rhs(const tw_problem *p, const tw_variant *v, tw_block *block, const char *rhs, char *scratch) {
  block->rhs_padded = v->pack_rhs || v->rhs_is_prepacked;
  if (v->pack_rhs) {
    block->rhs = scratch;
    block->rhs_column_stride = v->k0 * v->rhs_size;
    block->rhs_step_stride = v->n0 * block->rhs_column_stride;
    block->rhs_panel_stride = tw_ceil_div(block->depth, v->k0) * block->rhs_step_stride;
    if (v->rhs_is_prepacked) return widen_panels(p, v, block, rhs, scratch);
    v->pack_rhs(scratch, block->rhs_panel_stride, rhs, p->rhs_stride_n, p->rhs_stride_k, block->columns,
                block->depth, v->n0, v->k0);
  } else {
    block->rhs = rhs;
    block->rhs_column_stride = p->rhs_stride_n;
    block->rhs_step_stride = v->k0 * p->rhs_stride_k;
    block->rhs_panel_stride = v->n0 * p->rhs_stride_n;
  }
}

TW_INLINE void place_lhs(const tw_problem *p, const tw_variant *v, tw_block *block, const char *lhs, char *scratch,
                         bool is_packed) {
  if (!v->pack_lhs) {
    block->lhs = lhs;
    block->lhs_row_stride = p->lhs_stride_m;
    block->lhs_step_stride = v->k0 * p->lhs_stride_k;
    block->lhs_panel_stride = v->m0 * p->lhs_stride_m;
    return;
  }
  const tw_index height = v->lhs_pitch ? 1 : v->m0;
  block->lhs = scratch;
  block->lhs_row_stride = v->lhs_pitch ? v->lhs_pitch : v->k0 * v->lhs_size;
  block->lhs_step_stride = height * v->k0 * v->lhs_size;
  block->lhs_panel_stride =
      v->lhs_pitch ? v->m0 * v->lhs_pitch : tw_ceil_div(block->depth, v->k0) * block->lhs_step_stride;
  if (is_packed) return;
  v->pack_lhs(scratch, v->lhs_pitch ? v->lhs_pitch : block->lhs_panel_stride, lhs, p->lhs_stride_m,
              p->lhs_stride_k, block->rows, block->depth, height, v->k0);
}

// The next block of rhs is asked for during this many rows, so that it is still in L2 when it is needed.
enum { ROWS_BEFORE_NEXT_RHS = 128 };
// The prefetch distance along a batch of small lhs matrices.
enum { BATCH_AHEAD = 4096 };

// A count×depth matrix, along whichever axis lies closer together.
TW_INLINE tw_prefetch_cursor cursor_over(const char *start, tw_index count, tw_index stride, tw_index depth,
                                         tw_index depth_stride) {
  const bool along_depth = depth_stride <= stride;
  return (tw_prefetch_cursor){
      .row = start,
      .step = TW_PREFETCH_BURST,
      .length = along_depth ? depth * depth_stride : count * stride,
      .stride = along_depth ? stride : depth_stride,
      .rows = along_depth ? count : depth,
  };
}

// Bursts to prefetch in each run of K steps, so that the block ahead is in L2 after `rows` rows of this one.
TW_INLINE tw_index prefetch_rate(const tw_variant *v, const tw_block *block, tw_prefetch_cursor block_ahead,
                                 tw_index rows) {
  const uint32_t tiles = tw_ceil_div(rows, v->m0) * tw_ceil_div(block->columns, v->n0);
  const uint32_t runs = tiles * ((uint32_t)block->depth / (v->k0 * TW_RUN_STEPS) ?: 1);
  const uint32_t bursts = block_ahead.rows * tw_ceil_div(block_ahead.length, block_ahead.step);
  return tw_min((bursts - 1) / (runs ?: 1) + 1, TW_MOST_BURSTS_AT_ONCE);
}

// The block of rhs after the one at depth `k`: further down, or at the top of the `spare` columns to its right.
TW_INLINE tw_prefetch_cursor next_rhs(const tw_problem *p, const tw_variant *v, const char *top, tw_index k,
                                      tw_index columns, tw_index spare) {
  const bool below = p->k - k > p->blocks.kc;
  const char *start = below ? top + (k + p->blocks.kc) * p->rhs_stride_k : top + columns * p->rhs_stride_n;
  const tw_index depth = tw_min(p->blocks.kc, below ? p->k - k - p->blocks.kc : p->k);
  const tw_index count = below ? columns : tw_min(columns, spare);
  if (!v->rhs_is_prepacked) return cursor_over(start, count, p->rhs_stride_n, count ? depth : 0, p->rhs_stride_k);
  // The panels take turns, since memory is faster with several streams than with one.
  const tw_index panel = tw_max(v->n0 * p->rhs_stride_n, 1);
  return (tw_prefetch_cursor){.row = start, .step = panel, .length = tw_ceil_div(count, v->n0) * panel,
                              .stride = TW_PREFETCH_BURST,
                              .rows = count ? tw_ceil_div(depth * p->rhs_stride_k, TW_PREFETCH_BURST) : 0};
}

// A streamed rhs is asked for further along its rows, or if they are short, in the rows of the next block.
TW_INLINE tw_index stream_distance(const tw_problem *p, const tw_variant *v, tw_index columns) {
  return columns * v->rhs_size >= 8 * TW_STREAM_AHEAD ? TW_STREAM_AHEAD : p->blocks.kc * p->rhs_stride_k;
}

// Far enough to cover the latency of L3: along a panel, along the rows of a flat block, or down a deep one.
TW_INLINE tw_index step_distance(const tw_problem *p, const tw_variant *v, const tw_block *block) {
  enum { ROW_AHEAD = 256, STEPS_AHEAD = 12 };
  if (block->rhs_padded) return TW_PANEL_AHEAD;
  return p->blocks.kc <= TW_RUN_STEPS * v->k0 ? ROW_AHEAD : STEPS_AHEAD * block->rhs_step_stride;
}

// Whether tiles of one size cover the whole product.
TW_INLINE bool is_uniform(const tw_problem *p, const tw_variant *v) {
  return !p->may_be_part && (p->m < v->m0 || (uintptr_t)p->m % v->m0 == 0) &&
         (p->n < v->n0 || (uintptr_t)p->n % v->n0 == 0);
}

// Whether thin tiles should divide K, and not span panels. That takes more loads of lhs, and makes shorter streams.
TW_INLINE bool divides_k(const tw_problem *p, const tw_variant *v) {
  enum { SPANNED_PANELS = 4, ENOUGH_PANELS = 32 };
  const bool leaves_few = p->n >= ENOUGH_PANELS * v->n0 || (uintptr_t)p->n % (SPANNED_PANELS * v->n0) == 0;
  return is_uniform(p, v) && !(v->rhs_is_prepacked && leaves_few);
}

TW_INLINE bool is_known_multiple(tw_index size, tw_index tile) {
  return __builtin_constant_p(size) && (uintptr_t)size % tile == 0;
}

// At most NC columns, through all of K.
TW_INLINE void multiply_strip(const tw_problem *p, const tw_variant *v, tw_index index, tw_index row, tw_index column,
                              tw_index rows, tw_index columns, tw_index spare_columns, bool is_first, char *scratch) {
  const char *lhs = p->lhs + index * p->lhs_stride_batch + row * p->lhs_stride_m;
  const char *rhs = p->rhs + index * p->rhs_stride_batch + column * p->rhs_stride_n;
  char *out = p->out + index * p->out_stride_batch + row * p->out_stride_m + column * v->out_size;
  char *sums = p->blocks.sums_offset < 0 ? out : scratch + p->blocks.sums_offset;
  const tw_index sums_stride = p->blocks.sums_offset < 0 ? p->out_stride_m : columns * v->sum_size;
  const char *addend = NULL;
  tw_index addend_stride = p->addend_stride_m;
  if (p->addend) addend = p->addend + index * p->addend_stride_batch + row * addend_stride + column * v->sum_size;

  // A kernel does the batch-reduce in its accumulators, unless each product has to be packed first.
  const tw_index reduced_at_once = v->pack_lhs || v->pack_rhs ? 1 : p->reduce_count;
  const bool keeps_lhs = v->pack_lhs && !v->lhs_pitch && p->blocks.keeps_lhs, has_lhs = keeps_lhs && !is_first;
  char *packed_lhs = scratch + p->blocks.lhs_offset;
  const bool prefetches_lhs = p->blocks.prefetch_lhs && !v->short_k,
             prefetches_rhs = p->blocks.prefetch_rhs && !v->short_k;
  tw_prefetch_state prefetch = {.next_blocks = prefetches_lhs || prefetches_rhs, .fills_l1 = v->prefetch_steps};
  tw_block block = {
      .columns = columns,
      .short_k = v->short_k,
      .is_narrow = v->is_narrow,
      .uniform = divides_k(p, v),
      .whole_rows = !p->may_be_part && is_known_multiple(p->m, v->m0),
      .whole_columns = !p->may_be_part && is_known_multiple(p->n, v->n0),
      // Whole blocks of rhs are packed only for many rows, whose last ones would not repay the code.
      .may_widen = !divides_k(p, v) && (v->short_k || !v->pack_rhs),
      .rhs_ahead = v->short_k && p->blocks.prefetch_rhs ? stream_distance(p, v, columns) : 0,
      .prefetch = &prefetch,
      .reduce_count = reduced_at_once,
      .lhs_reduce_stride = p->lhs_stride_reduce,
      .rhs_reduce_stride = p->rhs_stride_reduce,
      .tile_sums = scratch,
      .pass_steps = p->blocks.pass_steps,
      .is_far = p->blocks.is_far,
      .spreads_passes = p->blocks.spreads_passes,
      .output = {.partial_stride = sums_stride, .out_stride = p->out_stride_m, .epilogue = p->epilogue,
                 .batch = index, .first_column = column},
  };
  TW_ROLLED
  for (tw_index k = 0, term = 0;;) {
    const bool ends_term = p->k - k <= p->blocks.kc;
    const bool last = ends_term && term + reduced_at_once >= p->reduce_count;
    block.depth = ends_term ? p->k - k : p->blocks.kc;
    place_rhs(p, v, &block, rhs + term * p->rhs_stride_reduce + k * p->rhs_stride_k, scratch);
    prefetch.distance = step_distance(p, v, &block);
    tw_index lhs_rate = 0, rhs_rate = 0;
    if (prefetches_lhs) {
      lhs_rate = prefetch_rate(v, &block, cursor_over(lhs, p->blocks.mc, p->lhs_stride_m, block.depth, p->lhs_stride_k),
                               p->blocks.mc);
    }
    if (prefetches_rhs) {
      prefetch.rhs = next_rhs(p, v, rhs, k, columns, spare_columns);
      rhs_rate = prefetch_rate(v, &block, prefetch.rhs, tw_min(rows, ROWS_BEFORE_NEXT_RHS));
    }
    TW_ROLLED
    for (tw_index i = 0;; i += p->blocks.mc) {
      const bool last_rows = rows - i <= p->blocks.mc;
      const char *corner = lhs + term * p->lhs_stride_reduce + i * p->lhs_stride_m + k * p->lhs_stride_k;
      block.rows = last_rows ? rows - i : p->blocks.mc;
      place_lhs(p, v, &block, corner, packed_lhs, has_lhs);
      if (keeps_lhs) packed_lhs += tw_ceil_div(block.rows, v->m0) * block.lhs_panel_stride;
      if (prefetches_lhs) {
        prefetch.lhs = cursor_over(corner + block.rows * p->lhs_stride_m, p->blocks.mc, p->lhs_stride_m, block.depth,
                                 p->lhs_stride_k);
        prefetch.lhs.rate = last_rows || has_lhs ? 0 : lhs_rate;
      }
      prefetch.rhs.rate = rows - i <= ROWS_BEFORE_NEXT_RHS ? rhs_rate : 0;
      block.output.addend = addend ? addend + i * addend_stride : NULL;
      block.output.addend_stride = addend_stride;
      block.output.partial = last ? NULL : sums + i * sums_stride;
      block.output.out = out + i * p->out_stride_m;
      block.output.first_row = row + i;
      if (v->streaming_kernel) {
        v->streaming_kernel(&block, (uint32_t)v->flags);
      } else {
        v->kernel(&block, (uint32_t)v->flags);
      }
      if (last_rows) break;
    }
    if (last || tw_interrupted(p->interrupt, k, k + block.depth, scratch)) return;
    addend = sums;
    addend_stride = sums_stride;
    k = ends_term ? 0 : k + p->blocks.kc;
    term += ends_term ? reduced_at_once : 0;
  }
}

// Each loop here ends on a test that folds away if its block is INTPTR_MAX.
void tw_multiply_region(const tw_problem *p, const tw_variant *v, tw_index index, tw_index row, tw_index column,
                        tw_index rows, tw_index columns, char *scratch) {
  TW_ROLLED
  for (bool is_first = true;; column += p->blocks.nc, columns -= p->blocks.nc, is_first = false) {
    const bool last = columns <= p->blocks.nc;
    multiply_strip(p, v, index, row, column, rows, last ? columns : p->blocks.nc, last ? 0 : columns - p->blocks.nc,
                   is_first, scratch);
    if (last) return;
  }
}

// A tile goes down the columns of a small lhs, and the hardware does not see a batch of them as a stream.
TW_INLINE void prefetch_later_lhs(const tw_problem *p, tw_index index) {
  const char *start = p->lhs + index * p->lhs_stride_batch + BATCH_AHEAD;
  TW_ROLLED
  for (tw_index offset = 0; offset < tw_min(p->lhs_stride_batch, BATCH_AHEAD); offset += TW_PREFETCH_BURST) {
    tw_prefetch_lines(start + offset, TW_PREFETCH_BURST);
  }
}

tw_variant tw_specialise_dense(tw_problem *p, const tw_facts *facts, const tw_kernel_code *code, tw_index variant,
                               uint32_t flags) {
  const tw_kernel_facts *kernel = &facts->kernels[variant >> TW_KERNEL_SHIFT];
  const bool packs_lhs = variant & TW_PACKS_LHS, along_k = kernel->along_k;
  if ((variant & TW_LHS_LAYOUT_MASK) == TW_ROW_MAJOR) p->lhs_stride_k = facts->lhs_size;
  if ((variant & TW_LHS_LAYOUT_MASK) == TW_COLUMN_MAJOR) p->lhs_stride_m = facts->lhs_size;
  // One variant packs a rhs of any layout.
  if (variant & TW_RHS_IS_PREPACKED) {
    p->rhs_stride_k = kernel->n0 * (variant & TW_PACKS_RHS ? facts->rhs_size : kernel->rhs_size);
  } else if (!(variant & TW_PACKS_RHS)) {
    *(along_k ? &p->rhs_stride_k : &p->rhs_stride_n) = facts->rhs_size;
  }
  if (variant & TW_ONE_TILE) p->m = kernel->m0, p->n = kernel->n0;
  // The loop over a block of this size folds away.
  const bool prefetches_nothing = along_k || variant & TW_PREFETCHES_NO_BLOCKS;
  if (!packs_lhs && (variant & TW_SHORT_K || prefetches_nothing)) p->blocks.mc = INTPTR_MAX;
  if (variant & TW_ONE_BLOCK) p->blocks.kc = p->blocks.nc = INTPTR_MAX;
  if (variant & TW_ONE_BLOCK || prefetches_nothing) p->blocks.prefetch_rhs = false;
  if (prefetches_nothing) p->blocks.prefetch_lhs = false;
  if (variant & TW_ONE_BLOCK || !facts->converts_sums) p->blocks.sums_offset = -1;
  return (tw_variant){
      .kernel = code->kernel,
      .streaming_kernel = variant & TW_STREAMING_KERNEL ? code->streaming_kernel : NULL,
      // Vectors along K read whole rows and columns.
      .m0 = along_k ? 1 : kernel->m0,
      .n0 = along_k ? 1 : kernel->n0,
      .k0 = along_k ? 1 : kernel->k0,
      .flags = flags,
      .lhs_size = kernel->lhs_size,
      .rhs_size = kernel->rhs_size,
      .sum_size = facts->sum_size,
      .out_size = facts->out_size,
      .pack_lhs = packs_lhs ? code->pack_lhs : NULL,
      .pack_rhs = variant & TW_PACKS_RHS ? code->pack_rhs : NULL,
      .lhs_pitch = variant & TW_PACKS_LHS_ROWS ? TW_LHS_PITCH : 0,
      .rhs_is_prepacked = (variant & TW_RHS_IS_PREPACKED) != 0,
      .short_k = (variant & TW_SHORT_K) != 0,
      .is_narrow = (variant & TW_NARROW) != 0,
      .prefetch_steps = (variant & TW_PREFETCHES_STEPS) != 0,
  };
}

void tw_dense_workgroup(const tw_problem *problem, tw_index id, tw_index count, char *scratch, const tw_facts *facts,
                        const tw_kernel_code *code, tw_index variant, uint32_t flags) {
  tw_problem p = *problem;
  p.reduce_count = 1, p.may_be_part = false;
  const tw_variant v = tw_specialise_dense(&p, facts, code, variant, flags);
  tw_item item;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_item(&item, &p, number); number += count) {
    if (variant & TW_ONE_TILE) item.row = item.column = 0, item.rows = p.m, item.columns = p.n;
    TW_ROLLED
    for (tw_index index = item.first; index < item.end; ++index) {
      if (v.short_k && p.blocks.prefetch_lhs) prefetch_later_lhs(&p, index);
      tw_multiply_region(&p, &v, index, item.row, item.column, item.rows, item.columns, scratch);
    }
  }
}
