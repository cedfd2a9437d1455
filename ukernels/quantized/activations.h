// A span of a tile's rows of lhs, as its kernel reads them.
//
// Floats lie row by row. Integers do too, except that the rows of one atom take turns, K0 bytes each. A balanced
// tile's masks follow in the same order. Then come words: each row's scale, for each run the rows' corrections, and
// for each sub-block the rows' sums.
#ifndef TW_QUANTIZED_ACTIVATIONS_H
#define TW_QUANTIZED_ACTIVATIONS_H

#include "quantized/tile.h"

// Rows are converted this many elements at a time.
enum { TW_CHUNK = 16 };
typedef TW_VECTOR(int32_t, TW_CHUNK) tw_chunk;

// These give places in bytes. `k` counts from the start of the span.
TW_INLINE_LATER tw_index tw_lhs_place(const tw_quantized_tile *tile, const tw_format *format, int row, tw_index k) {
  if (!tile->rounds_lhs) return (row * format->group + k) * sizeof(float);
  return row / tile->atom_m * tile->atom_m * tw_span(tile, format) + row % tile->atom_m * tile->atom_k +
         k * tile->atom_m;
}

TW_INLINE tw_index tw_mask_place(const tw_quantized_tile *tile, const tw_format *format, int row, tw_index k) {
  return tw_lhs_place(tile, format, tile->height + row, k);
}

TW_INLINE_LATER tw_index tw_scale_place(const tw_quantized_tile *tile, const tw_format *format, int row) {
  return (tile->is_balanced ? 2 : 1) * tile->height * tw_span(tile, format) + row * sizeof(float);
}

// Added to a run's sum over the codes, a correction makes it a sum over the values.
TW_INLINE_LATER tw_index tw_correction_place(const tw_quantized_tile *tile, const tw_format *format, int row,
                                             tw_index k) {
  const tw_index before = tw_corrects(tile, format) ? tw_quotient(k, tw_run(tile, format)) : 0;
  return tw_scale_place(tile, format, row + tile->height) + before * tile->height * sizeof(int32_t);
}

// The sum of a sub-block's rounded activations, with their scale, is what its offset multiplies.
TW_INLINE_LATER tw_index tw_sum_place(const tw_quantized_tile *tile, const tw_format *format, int row, tw_index k) {
  const tw_index before = tw_has_offsets(format) ? tw_quotient(k, tw_sub_block(format)) : 0;
  return tw_correction_place(tile, format, row, tw_span(tile, format)) + before * tile->height * sizeof(float);
}

TW_INLINE tw_index tw_lhs_span_bytes(const tw_quantized_tile *tile, const tw_format *format) {
  return tile->rounds_lhs ? tw_sum_place(tile, format, 0, tw_span(tile, format))
                          : tw_lhs_place(tile, format, tile->height, 0);
}

TW_INLINE void tw_write_floats(const tw_quantized_tile *tile, const tw_format *format, char *to, int row,
                               const float *from) {
  TW_UNROLLED
  for (int k = 0; k < format->group; k += TW_CHUNK) {
    TW_STORE(float, to + tw_lhs_place(tile, format, row, k), TW_LOAD(float, TW_CHUNK, from + k));
  }
}

TW_INLINE float tw_largest_size(const float *from, int count) {
  // As integers, the sizes of floats keep their order, with NaN on top.
  tw_chunk largest = 0;
  TW_UNROLLED
  for (int k = 0; k < count; k += TW_CHUNK) {
    largest = __builtin_elementwise_max(largest, TW_LOAD(int32_t, TW_CHUNK, from + k) & INT32_MAX);
  }
  return __builtin_bit_cast(float, __builtin_reduce_max(largest));
}

// What each activation adds to a sum over codes, beyond its product with the value, is taken off again.
TW_INLINE uint32_t tw_correction(const tw_quantized_tile *tile, const tw_chunk *excess) {
  if (!tile->sums_pairs) return -__builtin_reduce_add(*excess);
  const __auto_type halves = excess->lo + excess->hi;
  const __auto_type step = halves.lo + halves.hi;
  return TW_AS(uint32_t, TW_CAST(int16_t, -(step.even + step.odd)))[0];
}

TW_INLINE void tw_store_bytes(const tw_quantized_tile *tile, char *to, const tw_chunk *values) {
  const __auto_type bytes = TW_CAST(int8_t, TW_CLAMP(*values, INT8_MIN, INT8_MAX));
  if (tile->atom_m == 1) return (void)TW_STORE(int8_t, to, bytes);
  TW_STORE(int8_t, to, bytes.lo);
  TW_STORE(int8_t, to + tile->atom_m * TW_CHUNK / 2, bytes.hi);
}

// A NaN or an infinity makes the scale NaN.
TW_INLINE void tw_write_integers(const tw_quantized_tile *tile, const tw_format *format, char *to, int row,
                                 const float *from) {
  const int span = tw_span(tile, format), run = tw_run(tile, format), sub_block = tw_sub_block(format);
  const float largest = tw_largest_size(from, span);
  float scale = largest * (1.0f / TW_LARGEST_ACTIVATION), boost = 1;
  if (__builtin_expect(scale < __FLT_MIN__, false)) {
    // A subnormal scale has few digits, so it is rounded up, and its inverse may overflow. It stays zero if the
    // CPU flushes subnormals.
    if (largest > 0) scale += __FLT_DENORM_MIN__;
    if (scale == 0) scale = __FLT_MIN__;
    boost = 0x1p32f;
  }
  const float inverse = 1 / (scale * boost);
  scale += largest - largest;
  *(float *)(to + tw_scale_place(tile, format, row)) = scale;
  TW_ROLLED
  for (tw_index first = 0; first < span; first += sub_block) {
    tw_chunk run_sums = 0, negated_sums = 0, sums = 0;
    TW_UNROLLED
    for (int q = 0; q < sub_block; q += TW_CHUNK) {
      const tw_index k = first + q;
      const __auto_type steps = TW_LOAD(float, TW_CHUNK, from + k) * boost;
      tw_chunk rounded = TW_AS(int32_t, steps * inverse + 0x1.8p23f) - 0x4b400000;
      run_sums += rounded, sums += rounded;
      if (tile->is_balanced) {
        const tw_chunk negated = (rounded < 0) ^ -(TW_LANE_NUMBERS(TW_CHUNK) & 1);
        const tw_chunk masks = negated ^ (int8_t)format->flip;
        tw_store_bytes(tile, to + tw_mask_place(tile, format, row, k), &masks);
        negated_sums += rounded & negated;
        rounded = (rounded ^ negated) - negated;
      }
      tw_store_bytes(tile, to + tw_lhs_place(tile, format, row, k), &rounded);
      if (tw_corrects(tile, format) && (q + TW_CHUNK) % run == 0) {
        const tw_chunk excess = run_sums * format->zero - negated_sums * UINT8_MAX;
        *(uint32_t *)(to + tw_correction_place(tile, format, row, k)) = tw_correction(tile, &excess);
        run_sums = negated_sums = 0;
      }
    }
    if (tw_has_offsets(format)) {
      *(float *)(to + tw_sum_place(tile, format, row, first)) = __builtin_reduce_add(sums) * scale;
    }
  }
}

// The scalar meaning of an integer atom: in each word, the sum of four products of signed bytes.
#define TW_SIGNED_BYTE(words, index) (TW_AS(int32_t, (words) << (24 - 8 * index)) >> 24)
#define TW_BYTE_PRODUCT(lhs, rhs, index) (TW_SIGNED_BYTE(lhs, index) * TW_SIGNED_BYTE(rhs, index))
#define TW_DOT_BYTES(lhs, rhs) \
  (TW_BYTE_PRODUCT(lhs, rhs, 0) + TW_BYTE_PRODUCT(lhs, rhs, 1) + TW_BYTE_PRODUCT(lhs, rhs, 2) + \
   TW_BYTE_PRODUCT(lhs, rhs, 3))

#endif
