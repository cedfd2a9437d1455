// What a tile multiplies a span of lhs by: decoded from the panels, or read from where it was staged.
//
// A staged span is rows of vectors, as wide as the tile. For floats, those are the weights. For integers, they are the
// steps, then the scales, then for each sub-block its subscales, then for each its offsets.
#ifndef TW_QUANTIZED_OPERANDS_H
#define TW_QUANTIZED_OPERANDS_H

#include "quantized/decode.h"
#include "quantized/tile.h"

#define TW_OPERAND_OF const tw_quantized_tile *tile, const tw_format *format, const tw_rhs *rhs, int column

TW_INLINE tw_index tw_scales_row(const tw_quantized_tile *tile, const tw_format *format) {
  return tw_span(tile, format) / TW_STEP;
}

TW_INLINE tw_index tw_subscales_row(const tw_quantized_tile *tile, const tw_format *format, tw_index k) {
  return tw_scales_row(tile, format) + 1 + (format->sub_block ? tw_quotient(k, format->sub_block) : 0);
}

TW_INLINE_LATER tw_index tw_offsets_row(const tw_quantized_tile *tile, const tw_format *format, tw_index k) {
  return tw_subscales_row(tile, format, tw_span(tile, format)) +
         (tw_has_offsets(format) ? tw_quotient(k, tw_sub_block(format)) : 0);
}

TW_INLINE_LATER tw_index tw_staged_span_bytes(const tw_quantized_tile *tile, const tw_format *format) {
  const tw_index rows = tile->rounds_lhs ? tw_offsets_row(tile, format, tw_span(tile, format)) : format->group;
  return tile->stages ? rows * tile->width * sizeof(float) : 0;
}

TW_INLINE tw_integers *tw_staged(const tw_quantized_tile *tile, const tw_rhs *rhs, tw_index row, int column) {
  return (tw_integers *)((int32_t *)rhs->staged + row * tile->width + column);
}

// The step that is `k` past the start of a group, which is at `first` in the span. An atom of two rows takes two steps
// column by column, and so gets the first half of its columns, and then the second.
TW_INLINE_LATER tw_integers tw_decoded_step(TW_OPERAND_OF, tw_index first, int k) {
  const char *codes = tw_codes_at(&rhs->cursor, column) + tw_code_bytes(format, first);
  // A balanced tile's masks include the flip.
  const uint8_t flip = tile->is_balanced ? format->flip : 0;
  if (tile->atom_m == 1) return TW_AS(int32_t, tw_read_step(format, codes, k, tile->is_centred) ^ flip);
  TW_VECTOR(int32_t, 2 * LANES) both = 0;
  both.even = TW_AS(int32_t, tw_read_step(format, codes, k & ~TW_STEP, tile->is_centred));
  both.odd = TW_AS(int32_t, tw_read_step(format, codes, k | TW_STEP, tile->is_centred));
  return k & TW_STEP ? both.hi : both.lo;
}

// For an atom that sums pairs, they are in both halves of a word.
TW_INLINE tw_integers tw_decoded_subscales(TW_OPERAND_OF, tw_index k) {
  const tw_integers subscales = tw_read_sub(format, &rhs->cursor, format->subscale, column, k);
  return tile->sums_pairs ? (subscales & 0xffff) | subscales << 16 : subscales;
}

TW_INLINE_LATER tw_integers tw_step_of_weights(TW_OPERAND_OF, tw_index first, int k) {
  return tile->stages ? *tw_staged(tile, rhs, tw_quotient(first, TW_STEP) + k / TW_STEP, column)
                      : tw_decoded_step(tile, format, rhs, column, first, k);
}

TW_INLINE_LATER tw_integers tw_subscales(TW_OPERAND_OF, tw_index k) {
  if (!format->sub_block) return tile->sums_pairs ? 0x10001 : 1;
  return tile->stages ? *tw_staged(tile, rhs, tw_subscales_row(tile, format, k), column)
                      : tw_decoded_subscales(tile, format, rhs, column, k);
}

TW_INLINE_LATER tw_floats tw_scales(TW_OPERAND_OF) {
  return tile->stages ? (tw_floats)*tw_staged(tile, rhs, tw_scales_row(tile, format), column)
                      : tw_read_real(&rhs->cursor, format->scale, column);
}

TW_INLINE_LATER tw_floats tw_offsets(TW_OPERAND_OF, tw_index k) {
  return tile->stages ? (tw_floats)*tw_staged(tile, rhs, tw_offsets_row(tile, format, k), column)
                      : tw_read_offset(format, &rhs->cursor, column, k);
}

// Whether a tile with float activations sums their products with the values, and applies the factor afterwards.
TW_INLINE bool tw_scales_sums(const tw_quantized_tile *tile, const tw_format *format) {
  return !tile->stages && !tw_has_offsets(format);
}

TW_INLINE_LATER tw_floats tw_float_operand(TW_OPERAND_OF, int k) {
  if (tile->stages) return (tw_floats)*tw_staged(tile, rhs, k, column);
  return tw_scales_sums(tile, format) ? tw_read_values(format, &rhs->cursor, column, k)
                                      : tw_read_weights(format, &rhs->cursor, column, k, true);
}

// Asks for as many bytes as the group at `first` has, with its share of a header. A tile that stages asks for what the
// next tile will read at this depth. Any other streams whole panels, and asks a little way down them.
TW_INLINE_LATER void tw_prefetch_group(const tw_quantized_tile *tile, const tw_format *format, const tw_cursor *cursor,
                                       tw_index first) {
  enum { DISTANCE = 3072, ENOUGH_STREAMS = 4 };
  const int panels = tile->width / TW_PANEL, groups = format->block ? format->block / format->group : 1;
  const tw_index bytes = tw_code_bytes(format, format->group) + format->header_bytes / groups;
  const char *start = format->block ? cursor->header + tw_quotient(cursor->depth + first, format->group) * bytes
                                    : cursor->codes;
  // On Zen 3, requests slow so many streams from memory by a fifth.
  if (!tile->stages && panels >= ENOUGH_STREAMS && !cursor->always_prefetches) return;
  if (tile->stages) start += panels * cursor->panel_stride;
  else if ((start += DISTANCE) >= cursor->panel_end) start += (panels - 1) * cursor->panel_stride;
  TW_UNROLLED
  for (int panel = 0; panel < panels; ++panel) {
    TW_UNROLLED
    for (tw_index offset = 0; offset < bytes; offset += TW_CACHE_LINE) {
      __builtin_prefetch(start + panel * cursor->panel_stride + offset, 0, 2);
    }
  }
}

TW_INLINE_LATER void tw_next_span(const tw_quantized_tile *tile, const tw_format *format, tw_rhs *rhs) {
  tw_advance(&rhs->cursor, format, tw_span(tile, format));
  rhs->staged += tw_staged_span_bytes(tile, format);
}

TW_INLINE void tw_stage_group(TW_OPERAND_OF, tw_index first) {
  if (!tile->rounds_lhs) {
    TW_UNROLLED
    for (int k = 0; k < format->group; ++k) {
      *tw_staged(tile, rhs, k, column) = (tw_integers)tw_read_weights(format, &rhs->cursor, column, k, true);
    }
    return;
  }
  TW_UNROLLED
  for (int k = 0; k < format->group; k += TW_STEP) {
    *tw_staged(tile, rhs, tw_quotient(first, TW_STEP) + k / TW_STEP, column) =
        tw_decoded_step(tile, format, rhs, column, first, k);
  }
  TW_UNROLLED
  for (int q = 0; q < format->group; q += tw_sub_block(format)) {
    const tw_index k = first + q;
    if (format->sub_block) {
      *tw_staged(tile, rhs, tw_subscales_row(tile, format, k), column) =
          tw_decoded_subscales(tile, format, rhs, column, k);
    }
    if (tw_has_offsets(format)) {
      *tw_staged(tile, rhs, tw_offsets_row(tile, format, k), column) =
          (tw_integers)tw_read_offset(format, &rhs->cursor, column, k);
    }
  }
  *tw_staged(tile, rhs, tw_scales_row(tile, format), column) =
      (tw_integers)tw_read_real(&rhs->cursor, format->scale, column);
}

TW_INLINE void tw_stage(const tw_quantized_tile *tile, const tw_format *format, tw_rhs rhs, tw_index spans) {
  TW_ROLLED
  for (; spans; --spans, tw_next_span(tile, format, &rhs)) {
    TW_ROLLED
    for (tw_index first = 0; first < tw_span(tile, format); first += format->group) {
      tw_prefetch_group(tile, format, &rhs.cursor, first);
      TW_ROLLED
      for (unsigned column = 0; column < tile->width; column += LANES) {
        tw_stage_group(tile, format, &rhs, column, first);
      }
    }
  }
}

#endif
