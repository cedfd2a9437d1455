// The part of a generated streaming kernel that is the same for every tile.
//
// It reads a large rhs once, in place, in passes of a few rows, since each row is a stream for the hardware to
// prefetch. The sums wait tile by tile, which makes them one more stream and not one for each of their rows. All rows
// of lhs take a panel of rhs before any takes the next, so they find it in L1.
#ifndef TW_DENSE_STREAMING_H
#define TW_DENSE_STREAMING_H

#include "dense/block.h"

typedef struct {
  tw_index m0, n0, lanes, rhs_size, sum_size;
  tw_index pass_steps;  // of a shallow pass
} tw_tile_form;

// They add one tile's product to its dense M0×N0 sums. `rows` reaches to the end of the block.
typedef void tw_whole_tile_adder(void *sums, const tw_block *, tw_place);
typedef void tw_tile_adder(void *sums, const tw_block *, tw_place, tw_index rows, tw_index columns);

// Adds a dense height×width tile to the corner of one whose rows are `pitch` sums apart.
#define TW_ADD_TILE(sums, pitch, tile, height, width, lanes) \
  TW_UNROLLED for (tw_index i = 0; i < height; ++i) TW_UNROLLED for (tw_index j = 0; j < width; j += lanes) { \
    sum_t *total = (sum_t *)sums + i * pitch + j; \
    TW_STORE(sum_t, total, TW_LOAD(sum_t, lanes, total) + TW_LOAD(sum_t, lanes, tile + i * width + j)); \
  }

// The columns of a narrow first panel, after which no load of rhs straddles two cache lines. It changes no sum.
TW_INLINE tw_index tw_head_of(const tw_block *block, tw_tile_form form) {
  enum { FEWEST_PANELS = 16 };
  const uintptr_t bytes = form.n0 * form.rhs_size | TW_CACHE_LINE, boundary = bytes & -bytes;
  if (block->columns < FEWEST_PANELS * form.n0 || block->rhs_step_stride % boundary) return 0;
  return -(uintptr_t)block->rhs % boundary / form.rhs_size;
}

// `place` is the first panel, which has `width` columns. The next pass starts `next` bytes further on in rhs.
TW_INLINE void tw_add_pass(const tw_block *pass, tw_place place, tw_index width, tw_index next, tw_tile_form form,
                           tw_whole_tile_adder *add_whole, tw_tile_adder *add) {
  // The hardware is slow to follow streams that jump, so the last tiles ask for the first bytes of the next pass.
  enum { LEAD_BYTES = 2048 };
  const tw_index jump = next - pass->columns * form.rhs_size;
  const tw_index leading = jump && pass->is_far ? tw_min(pass->columns, LEAD_BYTES / form.rhs_size) : 0;
  const tw_index tile_bytes = form.m0 * form.n0 * form.sum_size;
  const bool is_usual = place.steps == form.pass_steps && (uintptr_t)pass->rows % form.m0 == 0;
  const char *lhs = place.lhs;
  char *sums = pass->tile_sums;
  TW_ROLLED
  for (tw_index columns = pass->columns;; columns -= width, place.rhs += width * form.rhs_size, width = form.n0) {
    // Nearly all tiles of a shallow pass take this way, on which the loop over K is a constant.
    TW_ROLLED
    for (; is_usual && tw_min(width, columns) == form.n0; columns -= form.n0, place.rhs += form.n0 * form.rhs_size) {
      if (columns <= leading) {
        const tw_place later = {.rhs = place.rhs + jump + leading * form.rhs_size, .steps = form.pass_steps};
        tw_prefetch_rhs(pass, later, form.n0 * form.rhs_size);
      }
      tw_index rows = pass->rows;
      place.lhs = lhs;
      TW_ROLLED
      do {
        add_whole(sums, pass, (tw_place){place.lhs, place.rhs, .steps = form.pass_steps});
        sums += tile_bytes, place.lhs += pass->lhs_panel_stride;
      } while (rows -= form.m0);
    }
    if (columns <= 0) return;
    place.lhs = lhs;
    TW_ROLLED
    for (tw_index rows = pass->rows; rows > 0; rows -= form.m0, place.lhs += pass->lhs_panel_stride) {
      add(sums, pass, place, rows, tw_min(width, columns));
      sums += tile_bytes;
    }
  }
}

// The length of the parts of K: up to `most`, and such that they start in different sets of L1. For rhs it is odd. For
// lhs, where long parts would be whole pages apart, it is an odd multiple of 16 and one more.
TW_INLINE tw_index tw_spacing(tw_index most) { return most < 256 ? (most - 1) | 1 : ((most - 17) & -32) + 17; }

TW_INLINE void tw_stream_block(const tw_block *block, uint32_t flags, tw_tile_form form, tw_whole_tile_adder *add_whole,
                               tw_tile_adder *add, tw_epilogue_function *epilogue) {
  const tw_index tile_bytes = form.m0 * form.n0 * form.sum_size, steps = block->pass_steps;
  const tw_index first_width = tw_head_of(block, form) ?: form.n0;
  const tw_index panels = tw_ceil_div(block->columns + form.n0 - first_width, form.n0);
  const tw_index tiles = tw_ceil_div(block->rows, form.m0) * panels;
  TW_ROLLED
  for (tw_index offset = 0; offset < tiles * tile_bytes; offset += 16) {
    TW_STORE(uint8_t, block->tile_sums + offset, TW_SPLAT(uint8_t, 16, 0));
  }

  // With spread passes, each stream goes on through its own part of K, however short the rows are.
  const tw_index spacing = block->spreads_passes ? tw_spacing(tw_quotient(block->depth, form.pass_steps)) : 1;
  // The loads of a thin tile run far enough ahead by themselves.
  tw_prefetch_state prefetch = {.fills_l1 = form.m0 > 2, .distance = 3 * TW_CACHE_LINE};
  tw_block pass = *block;
  pass.prefetch = &prefetch, pass.uniform = false, pass.rhs_ahead = 0;
  TW_ROLLED
  for (tw_index k = 0; k < block->depth;) {
    const bool is_spread = k < spacing && spacing > 1;
    pass.lhs_step_stride = block->lhs_step_stride * (is_spread ? spacing : 1);
    pass.rhs_step_stride = block->rhs_step_stride * (is_spread ? spacing : 1);
    const tw_place place = {block->lhs + k * block->lhs_step_stride, block->rhs + k * block->rhs_step_stride,
                            .steps = tw_min(block->depth - k, steps)};
    const tw_index next = !is_spread ? k + steps : k + 1 < spacing ? k + 1 : spacing * form.pass_steps;
    tw_add_pass(&pass, place, first_width, (next - k) * block->rhs_step_stride, form, add_whole, add);
    k = next;
  }

  char *sums = block->tile_sums;
  tw_index width = first_width;
  TW_ROLLED
  for (tw_place place = {0}; place.column < block->columns; place.column += width, width = form.n0) {
    const tw_index columns = tw_min(width, block->columns - place.column);
    TW_ROLLED
    for (place.row = 0; place.row < block->rows; place.row += form.m0, sums += tile_bytes) {
      const tw_index rows = tw_min(form.m0, block->rows - place.row);
      tw_epilogue_from_memory(&block->output, flags, place, epilogue, sums, form.n0, rows, columns, form.lanes,
                              form.sum_size);
    }
  }
}

#endif
