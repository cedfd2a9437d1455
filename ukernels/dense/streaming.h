// The part of a generated streaming kernel that is the same for every tile.
//
// It reads a large rhs once, in place, in passes of a few rows, since each row is a stream for the hardware to
// prefetch. The sums wait tile by tile, which makes them one more stream and not one for each of their rows. All rows
// of lhs take a panel of rhs before any takes the next, so they find it in L1.
#ifndef TW_DENSE_STREAMING_H
#define TW_DENSE_STREAMING_H

#include "dense/block.h"

typedef struct {
  tw_index m0, n0, lanes, sum_size;
  tw_index pass_steps;
} tw_tile_form;

// They add one tile's product to its dense M0×N0 sums. `rows` and `columns` reach to the end of the block.
typedef void tw_whole_tile_adder(void *sums, const tw_block *, tw_place);
typedef void tw_tile_adder(void *sums, const tw_block *, tw_place, tw_index rows, tw_index columns);

// Adds a dense height×width tile to the corner of one whose rows are `pitch` sums apart.
#define TW_ADD_TILE(sums, pitch, tile, height, width, lanes) \
  TW_UNROLLED for (tw_index i = 0; i < height; ++i) TW_UNROLLED for (tw_index j = 0; j < width; j += lanes) { \
    sum_t *total = (sum_t *)sums + i * pitch + j; \
    TW_STORE(sum_t, total, TW_LOAD(sum_t, lanes, total) + TW_LOAD(sum_t, lanes, tile + i * width + j)); \
  }

TW_INLINE void tw_add_pass(const tw_block *pass, tw_place place, tw_tile_form form, tw_whole_tile_adder *add_whole,
                           tw_tile_adder *add) {
  const tw_index tile_bytes = form.m0 * form.n0 * form.sum_size;
  const char *lhs = place.lhs;
  char *sums = pass->tile_sums;
  tw_index columns = pass->columns;
  // Nearly all tiles take this way, on which the loop over K is a constant.
  TW_ROLLED
  for (; place.steps == form.pass_steps && columns >= form.n0;
       columns -= form.n0, place.rhs += pass->rhs_panel_stride) {
    tw_index rows = pass->rows;
    if ((uintptr_t)rows % form.m0) break;
    place.lhs = lhs;
    TW_ROLLED
    do {
      add_whole(sums, pass, (tw_place){place.lhs, place.rhs, .steps = form.pass_steps});
      sums += tile_bytes, place.lhs += pass->lhs_panel_stride;
    } while (rows -= form.m0);
  }
  TW_ROLLED
  for (; columns > 0; columns -= form.n0, place.rhs += pass->rhs_panel_stride) {
    place.lhs = lhs;
    TW_ROLLED
    for (tw_index rows = pass->rows; rows > 0; rows -= form.m0, place.lhs += pass->lhs_panel_stride) {
      add(sums, pass, place, rows, columns);
      sums += tile_bytes;
    }
  }
}

TW_INLINE void tw_stream_block(const tw_block *block, uint32_t flags, tw_tile_form form, tw_whole_tile_adder *add_whole,
                               tw_tile_adder *add, tw_epilogue_function *epilogue) {
  const tw_index tile_bytes = form.m0 * form.n0 * form.sum_size;
  const tw_index tiles = tw_ceil_div(block->rows, form.m0) * tw_ceil_div(block->columns, form.n0);
  TW_ROLLED
  for (tw_index offset = 0; offset < tiles * tile_bytes; offset += 16) {
    TW_STORE(uint8_t, block->tile_sums + offset, TW_SPLAT(uint8_t, 16, 0));
  }

  // With spread passes, each stream goes on through its own part of K, however short the rows are. An odd distance
  // keeps the parts in different sets of L1.
  const tw_index spacing = block->spreads_passes ? (tw_quotient(block->depth, form.pass_steps) - 1) | 1 : 1;
  tw_block pass = *block;
  pass.prefetch = NULL, pass.uniform = false;
  TW_ROLLED
  for (tw_index k = 0; k < block->depth;) {
    const bool is_spread = k < spacing && spacing > 1;
    pass.lhs_step_stride = block->lhs_step_stride * (is_spread ? spacing : 1);
    pass.rhs_step_stride = block->rhs_step_stride * (is_spread ? spacing : 1);
    const tw_place place = {block->lhs + k * block->lhs_step_stride, block->rhs + k * block->rhs_step_stride,
                            .steps = tw_min(block->depth - k, form.pass_steps)};
    tw_add_pass(&pass, place, form, add_whole, add);
    k = !is_spread ? k + form.pass_steps : k + 1 < spacing ? k + 1 : spacing * form.pass_steps;
  }

  char *sums = block->tile_sums;
  TW_ROLLED
  for (tw_place place = {0}; place.column < block->columns; place.column += form.n0) {
    const tw_index columns = tw_min(form.n0, block->columns - place.column);
    TW_ROLLED
    for (place.row = 0; place.row < block->rows; place.row += form.m0, sums += tile_bytes) {
      const tw_index rows = tw_min(form.m0, block->rows - place.row);
      tw_epilogue_from_memory(&block->output, flags, place, epilogue, sums, form.n0, rows, columns, form.lanes,
                              form.sum_size);
    }
  }
}

#endif
