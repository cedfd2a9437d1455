// Reads the parts of quantised weights, for the LANES columns from `column`. `k` counts from the cursor.
//
// The file that includes this defines LANES, and perhaps TW_LOOK_UP. With a constant format, all tests of it fold.
#ifndef TW_QUANTIZED_DECODE_H
#define TW_QUANTIZED_DECODE_H

#include "quantized/format.h"

typedef TW_VECTOR(uint8_t, TW_STEP * LANES) tw_step_bytes;
typedef TW_VECTOR(int32_t, LANES) tw_integers;
typedef TW_VECTOR(float, LANES) tw_floats;

TW_INLINE tw_step_bytes tw_look_up(const tw_format *format, tw_step_bytes codes, uint8_t less) {
#ifdef TW_LOOK_UP
  const __auto_type table = TW_LOAD(uint8_t, 16, format->table) - less;
  tw_step_bytes repeated;
  TW_UNROLLED
  for (int lane = 0; lane < TW_STEP * LANES; ++lane) repeated[lane] = table[lane % 16];
  return TW_AS(uint8_t, TW_LOOK_UP(repeated, codes));
#else
  tw_step_bytes found = 0;
  TW_UNROLLED
  for (uint8_t code = 0; code < 16; ++code) found = codes == code ? (uint8_t)(format->table[code] - less) : found;
  return found;
#endif
}

// `count` bits of each byte of a line, moved from bit `from` to bit `to`.
TW_INLINE tw_step_bytes tw_read_bits(const char *codes, int line, int from, int count, int to) {
  const tw_step_bytes bytes = TW_LOAD(uint8_t, TW_STEP * LANES, codes + line * TW_LINE_BYTES);
  return (from >= to ? bytes >> (uint8_t)(from - to) : bytes << (uint8_t)(to - from)) &
         (uint8_t)(((1 << count) - 1) << to);
}

// The step that starts at `k` in the group at `codes`: unsigned codes, or if `centred` signed values.
TW_INLINE_LATER tw_step_bytes tw_read_step(const tw_format *format, const char *codes, int k, bool centred) {
  const int step = k / TW_STEP, bits = format->bits, in_a_line = 8 / bits, spare = 8 % bits;
  tw_step_bytes found = 0;
  if (!spare || step < in_a_line * bits) {
    found = tw_read_bits(codes, step / in_a_line, step % in_a_line * bits, bits, 0);
  } else {
    const int start = (step - in_a_line * bits) * bits;
    TW_UNROLLED
    for (int line = 0; line < 7; ++line) {
      const int first = tw_max(start, line * spare), end = tw_min(start + bits, (line + 1) * spare);
      if (first < end) found |= tw_read_bits(codes, line, 8 - (line + 1) * spare + first, end - first, first - start);
    }
  }
  const uint8_t less = centred ? format->zero : 0;
  return format->has_table ? tw_look_up(format, found, less) : (found ^ (uint8_t)format->flip) - less;
}

TW_INLINE const char *tw_codes_at(const tw_cursor *cursor, int column) {
  return cursor->codes + tw_panel_offset(cursor, column) + column % TW_PANEL * TW_STEP;
}

TW_INLINE_LATER tw_floats tw_read_real(const tw_cursor *cursor, tw_real_part part, int column) {
  const char *cells = cursor->header + tw_panel_offset(cursor, column) + part.place;
  const int first = column % TW_PANEL;
  if (part.type == TW_REAL_F32) return TW_AS(float, TW_LOAD_CELLS(32, LANES, cells + 4 * first));
  if (part.type == TW_REAL_F16) return TW_F16_TO_F32(TW_LOAD_CELLS(16, LANES, cells + 2 * first));
  if (part.type == TW_REAL_BF16) return TW_BF16_TO_F32(TW_LOAD_CELLS(16, LANES, cells + 2 * first));
  const tw_integers bytes = TW_CAST(int32_t, TW_LOAD(uint8_t, LANES, cells + first));
  if (part.type == TW_REAL_U8) return TW_CAST(float, bytes);
  // The two least powers are subnormal.
  return TW_AS(float, bytes < 2 ? (bytes + 1) << 21 : (bytes - 1) << 23);
}

TW_INLINE_LATER tw_integers tw_read_sub(const tw_format *format, const tw_cursor *cursor, tw_sub_part part, int column,
                                        tw_index k) {
  // Divided apart, the rows of a sub-block have one address, and so share a load.
  const tw_index sub_block = tw_quotient(cursor->depth, format->sub_block) + tw_quotient(k, format->sub_block);
  const char *cells =
      cursor->header + tw_panel_offset(cursor, column) + part.place + column % TW_PANEL + sub_block * format->sub_bytes;
  if (part.bits == 8 && part.flip) return TW_CAST(int32_t, TW_LOAD(int8_t, LANES, cells)) - (part.zero - part.flip);
  tw_integers bits = TW_CAST(int32_t, TW_LOAD(uint8_t, LANES, cells)) >> part.shift;
  // The bits above a part are zero, unless the suboffset shares its byte.
  if (part.shift < format->suboffset.shift) bits &= (1 << part.bits) - 1;
  return (bits ^ part.flip) - part.zero;
}

// What a value is multiplied by.
TW_INLINE tw_floats tw_read_factor(const tw_format *format, const tw_cursor *cursor, int column, tw_index k) {
  const tw_floats scale = tw_read_real(cursor, format->scale, column);
  return format->sub_block ? scale * TW_CAST(float, tw_read_sub(format, cursor, format->subscale, column, k)) : scale;
}

// What is then added, in a format that has offsets.
TW_INLINE tw_floats tw_read_offset(const tw_format *format, const tw_cursor *cursor, int column, tw_index k) {
  if (format->zero_point.type) {
    return ((float)format->zero - tw_read_real(cursor, format->zero_point, column)) *
           tw_read_factor(format, cursor, column, k);
  }
  tw_floats offset = tw_read_real(cursor, format->offset, column);
  if (format->offset_sign < 0) offset = -offset;
  return format->suboffset.bits ? offset * TW_CAST(float, tw_read_sub(format, cursor, format->suboffset, column, k))
                                : offset;
}

// With a zero point, they are the codes.
TW_INLINE_LATER tw_floats tw_read_values(const tw_format *format, const tw_cursor *cursor, int column, int k) {
  const char *codes = tw_codes_at(cursor, column);
  const int bits = format->bits, byte = TW_BYTE_PLACE(k % TW_STEP);
  const bool centred = format->zero && !format->zero_point.type;
  if (centred && !format->has_table && 8 % bits == 0 && format->zero == 1 << (bits - 1)) {
    // With their top bits flipped, these are in two's complement. If LLVM could see the constant, it would flip each
    // code after its shifts, and not each word once.
    uint32_t top_bits = UINT32_MAX / ((1u << bits) - 1) * (format->zero ^ format->flip);
    if (top_bits) __asm__("" : "+r"(top_bits));
    const int first_bit = k / TW_STEP * bits;
    const __auto_type words = TW_LOAD(uint32_t, LANES, codes + first_bit / 8 * TW_LINE_BYTES) ^ top_bits;
    return TW_CAST(float, TW_AS(int32_t, words << (32 - byte - first_bit % 8 - bits)) >> (32 - bits));
  }
  const __auto_type on_top = TW_AS(uint32_t, tw_read_step(format, codes, k, centred)) << (24 - byte);
  return TW_CAST(float, centred ? TW_AS(int32_t, on_top) >> 24 : TW_AS(int32_t, on_top >> 24));
}

// A row of weights, in the order of operations of the format's meaning. Unless `may_fuse`, every CPU gives these bits.
TW_INLINE_LATER tw_floats tw_read_weights(const tw_format *format, const tw_cursor *cursor, int column, int k,
                                          bool may_fuse) {
  const tw_floats factor = tw_read_factor(format, cursor, column, k);
  const tw_floats values = tw_read_values(format, cursor, column, k);
  if (format->zero_point.type) return factor * (values - tw_read_real(cursor, format->zero_point, column));
  const tw_floats scaled = factor * values;
  if (!format->offset.type) return scaled;
  const tw_floats offset = tw_read_offset(format, cursor, column, k);
  return may_fuse ? factor * values + offset : scaled + offset;
}

#endif
