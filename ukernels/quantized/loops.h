// The loops of a quantised kernel, which are the same for every tile.
//
// A block of lhs is converted once and stays in L2. A tile that covers all its rows decodes the
// weights in registers. A taller lhs shares the decoding: a strip of weights is staged in cache, and
// the tiles pass over it. Each sum runs through the depth in order, and waits in scratch memory
// between blocks. Its segments depend on the depth alone, so the blocking never changes a bit of the result.
#ifndef TW_QUANTIZED_LOOPS_H
#define TW_QUANTIZED_LOOPS_H

#include "quantized/activations.h"
#include "quantized/operands.h"
#include "quantized/region.h"

// A long sum is made of segments of this depth, each summed from zero. A single float32 sum would stop growing
// at 2^24 times its terms.
enum { TW_SEGMENT = 4096 };
// Up to this depth a sum is in one piece, so that a product with few rows streams whole panels.
enum { TW_MOST_UNSEGMENTED = 8 * TW_SEGMENT };

#define TW_KERNEL_OF const tw_quantized_region *region, const tw_quantized_tile *tile, const tw_format *format

typedef struct {
  tw_index rows, columns, spans;
  tw_index segment_spans;
  tw_index waiting_floats;  // of each tile: its sums, then the totals of the earlier segments if there are any
  char *stage, *gathered, *lhs, *sums;
} tw_quantized_blocks;

TW_INLINE char *tw_next_line(char *address) { return address + (-(uintptr_t)address & (TW_CACHE_LINE - 1)); }

// The stage and lhs get up to a quarter of the scratch memory each, and waiting sums the rest.
TW_INLINE tw_quantized_blocks tw_plan_blocks(TW_KERNEL_OF) {
  enum { MIB = 1 << 20 };
  // Cores with 16 lanes have an L2 of 1 MiB or more.
  const tw_index l2_size = region->l2_size ? region->l2_size : LANES < 16 ? MIB / 2 : MIB;
  // In a large L2, a deeper block, whose stage spills out of L1, costs less than the trips of the waiting sums through
  // L3.
  const tw_index quarter = region->scratch_size / 4,
                 stage_bytes = tw_min(quarter, region->kc ? quarter : l2_size < MIB ? 32 << 10 : 128 << 10);
  const tw_index lhs_bytes = tw_min(quarter, l2_size / 16 * 9);
  const tw_index span = tw_span(tile, format), lhs_span_bytes = tw_lhs_span_bytes(tile, format);
  const bool segmented = region->depth > TW_MOST_UNSEGMENTED;
  const tw_index waiting_floats = tile->height * tile->width * (segmented ? 2 : 1);
  const tw_index tile_bytes = waiting_floats * sizeof(float);
  const tw_index all_spans = region->depth ? tw_ceil_div(region->depth, span) : 1;
  const tw_index segment_spans = segmented ? TW_SEGMENT / span : all_spans;
  tw_index spans = lhs_bytes / lhs_span_bytes;
  if (tile->stages) spans = tw_min(spans, stage_bytes / tw_staged_span_bytes(tile, format));
  if (region->kc) spans = tw_min(spans, tw_quotient(region->kc, span));
  spans = tw_even_block(segment_spans, spans, 1);
  const tw_index most_down = tw_min(tw_quotient(lhs_bytes, spans * lhs_span_bytes), quarter / tile_bytes);
  const tw_index down = tw_even_block(tw_ceil_div(region->rows, tile->height), most_down, 1);

  tw_quantized_blocks blocks = {down * tile->height, region->columns, spans, segment_spans};
  blocks.stage = tw_next_line(region->scratch);
  blocks.gathered = tw_next_line(blocks.stage + spans * tw_staged_span_bytes(tile, format));
  blocks.lhs = blocks.gathered + span * sizeof(float);
  blocks.sums = tw_next_line(blocks.lhs + down * spans * lhs_span_bytes);
  if (spans < all_spans) {
    blocks.waiting_floats = waiting_floats;
    const tw_index most_across = tw_quotient(region->scratch + region->scratch_size - blocks.sums, down * tile_bytes);
    blocks.columns = tw_even_block(tw_ceil_div(region->columns, tile->width), most_across, 1) * tile->width;
  }
  return blocks;
}

// Writes [rows / height][spans] spans. The depth is padded with zeros, and the last panel with copies of the last row.
TW_INLINE void tw_convert_lhs(TW_KERNEL_OF, const tw_quantized_blocks *blocks, tw_index first_row, tw_index rows,
                              tw_index first_span, tw_index spans) {
  const tw_index stride = region->lhs_depth_stride, span = tw_span(tile, format);
  const tw_index span_bytes = tw_lhs_span_bytes(tile, format);
  char *panel = blocks->lhs;
  TW_ROLLED
  for (tw_index top = 0; top < rows; top += tile->height, panel += spans * span_bytes) {
    TW_ROLLED
    for (unsigned i = 0; i < tile->height; ++i) {
      const char *row = region->lhs + (first_row + tw_min(top + i, rows - 1)) * region->lhs_row_stride;
      char *to = panel;
      TW_ROLLED
      for (tw_index k = first_span * span; k < (first_span + spans) * span; k += span, to += span_bytes) {
        const tw_index count = region->depth - k;
        const float *from = (const float *)(row + k * stride);
        if (count < span || stride != sizeof(float)) {
          float *gathered = (float *)blocks->gathered;
          TW_ROLLED
          for (tw_index q = 0; q < span; ++q) {
            gathered[q] = q < count ? *(const volatile float *)(row + (k + q) * stride) : 0;
          }
          from = gathered;
        }
        if (tile->rounds_lhs) tw_write_integers(tile, format, to, i, from);
        else tw_write_floats(tile, format, to, i, from);
      }
    }
  }
}

// The cursor is at the panel that holds `column`, and will move by `stride`.
TW_INLINE tw_cursor tw_seek(const tw_quantized_region *region, const tw_format *format, tw_index block, tw_index column,
                            tw_index k, int stride) {
  const tw_index panel_stride = tw_panel_bytes(format, region->depth, block), panel = tw_quotient(column, TW_PANEL);
  tw_cursor cursor = tw_cursor_at(format, region->rhs + panel * panel_stride, block, k, stride);
  cursor.panel_stride = panel_stride, cursor.last_panel = tw_quotient(region->columns - 1, TW_PANEL) - panel;
  cursor.panel_end = region->rhs + (panel + 1) * panel_stride, cursor.always_prefetches = region->prefetches_steps;
  return cursor;
}

// At the end of a segment, adds its sums to the totals. Both hold the result.
TW_INLINE void tw_add_segment(float *sums, const tw_quantized_tile *tile, tw_index rows, bool is_first) {
  float *totals = sums + tile->height * tile->width;
  TW_ROLLED
  for (tw_index i = 0; i < rows * tile->width; i += LANES) {
    tw_floats total = TW_LOAD(float, LANES, sums + i);
    if (!is_first) total += TW_LOAD(float, LANES, totals + i);
    TW_STORE(float, totals + i, total);
    TW_STORE(float, sums + i, total);
  }
}

#define TW_NOT_FINITE(sums) ((TW_AS(int32_t, sums) & INT32_MAX) >= 0x7f800000)

// A sum over codes can overflow before a small scale brings it back. That leaves an infinity or a NaN, so just
// those among one vector of a row's sums are made again here, term by term.
TW_INLINE void tw_redo_overflowed(TW_KERNEL_OF, tw_index block, float *sums, tw_index row, tw_index column) {
  const char *lhs = region->lhs + row * region->lhs_row_stride;
  tw_cursor rhs = tw_seek(region, format, block, column, 0, format->group);
  tw_floats total = 0, segment = 0;
  TW_ROLLED
  for (uintptr_t k = 0; k < region->depth; ++k, lhs += region->lhs_depth_stride) {
    const float activation = *(const float *)lhs;
    // The row is NaN already, and rightly so.
    if (tile->rounds_lhs ? !__builtin_isfinite(activation) : __builtin_isnan(activation)) return;
    // Work items were not sized for this loop, so it asks often.
    if (k % TW_SEGMENT == 0 && region->interrupt && region->interrupt->is_due(region->interrupt, region->scratch)) {
      return;
    }
    segment += activation * tw_read_weights(format, &rhs, (uintptr_t)column % TW_PANEL, k % format->group, true);
    if ((k + 1) % format->group == 0) tw_advance(&rhs, format, format->group);
    if ((k + 1) % TW_SEGMENT == 0) total += segment, segment = 0;
  }
  const tw_floats first_try = TW_LOAD(float, LANES, sums);
  TW_STORE(float, sums, TW_NOT_FINITE(first_try) ? total + segment : first_try);
}

TW_INLINE bool tw_has_overflowed(const tw_quantized_tile *tile, const tw_format *format, const float *sums) {
  if (!tile->rounds_lhs && !tw_scales_sums(tile, format)) return false;
  tw_integers found = 0;
  TW_UNROLLED
  for (int j = 0; j < tile->width; j += LANES) found |= TW_NOT_FINITE(TW_LOAD(float, LANES, sums + j));
  return __builtin_expect(__builtin_reduce_or(TW_CAST(bool, found)), false);
}

TW_INLINE void tw_store_tile(TW_KERNEL_OF, tw_index block, uint32_t flags, float *sums, tw_index row, tw_index rows,
                             tw_index column) {
  const tw_index columns = tw_min(region->columns - column, tile->width);
  TW_ROLLED
  for (tw_index i = row; i < row + rows; ++i, sums += tile->width) {
    if (tw_has_overflowed(tile, format, sums)) {
      TW_ROLLED
      for (tw_index j = 0; j < columns; j += LANES) {
        tw_redo_overflowed(region, tile, format, block, sums + j, i, column + j);
      }
    }
    if (columns == tile->width) {
      tile->epilogue(&region->output, flags, sums, 1, tile->width, i, column, 1, tile->width);
      continue;
    }
    TW_ROLLED
    for (tw_index j = 0; j < columns; j += LANES) {
      tile->epilogue(&region->output, flags, sums + j, 1, LANES, i, column + j, 1, tw_min(LANES, columns - j));
    }
  }
}

TW_INLINE_LATER void tw_run_quantized(TW_KERNEL_OF, tw_index chosen_block, uint32_t flags) {
  const tw_quantized_blocks blocks = tw_plan_blocks(region, tile, format);
  const tw_index block = tw_block_of(format, chosen_block), span = tw_span(tile, format);
  const tw_index all_spans = tw_ceil_div(region->depth, span);
  TW_ROLLED
  for (tw_index top = 0; top < region->rows; top += blocks.rows) {
    const tw_index rows = tw_min(blocks.rows, region->rows - top);
    TW_ROLLED
    for (tw_index left = 0; left < region->columns; left += blocks.columns) {
      const tw_index right = tw_min(left + blocks.columns, region->columns);
      tw_index done = 0, segment_start = 0;
      TW_ROLLED
      do {
        const tw_index segment_end = tw_min(segment_start + blocks.segment_spans, all_spans);
        const tw_index spans = tw_min(blocks.spans, segment_end - done);
        const bool adds_segment = done + spans == segment_end && blocks.segment_spans < all_spans;
        tw_convert_lhs(region, tile, format, &blocks, top, rows, done, spans);
        float *sums = (float *)blocks.sums;
        TW_ROLLED
        for (tw_index column = left; column < right; column += tile->width) {
          const tw_rhs rhs = {tw_seek(region, format, block, column, done * span, span), blocks.stage};
          if (tile->stages) tw_stage(tile, format, rhs, spans);
          const char *lhs = blocks.lhs;
          TW_ROLLED
          for (tw_index i = 0; i < rows; i += tile->height, sums += blocks.waiting_floats) {
            const tw_index height = tw_min(tile->height, rows - i);
            tile->multiply(tile, format, sums, lhs, rhs, spans, height, done > segment_start);
            lhs += spans * tw_lhs_span_bytes(tile, format);
            if (adds_segment) tw_add_segment(sums, tile, height, segment_start == 0);
            if (done + spans == all_spans) {
              tw_store_tile(region, tile, format, block, flags, sums, top + i, height, column);
            }
          }
        }
        if (tw_interrupted(region->interrupt, done * span, (done + spans) * span, region->scratch)) return;
        done += spans;
        if (done == segment_end) segment_start = done;
      } while (done < all_spans);
    }
  }
}

#endif
