// A quantised tile, and the depths that it works in with a format. All of it is constant once the tile is linked.
//
//   span    shares an activation scale, so its sum is an integer: a group, or a whole block that has subscales
//   run     is summed by the atoms alone, and then widened and multiplied by its subscale
#ifndef TW_QUANTIZED_TILE_H
#define TW_QUANTIZED_TILE_H

#include "quantized/format.h"

typedef struct tw_quantized_tile tw_quantized_tile;

// Where a tile finds its weights.
typedef struct {
  tw_cursor cursor;
  char *staged;  // for a tile that stages them
} tw_rhs;

// Sums `spans` spans into the first `rows` of a dense tile.
typedef void tw_span_loop(const tw_quantized_tile *, const tw_format *, float *sums, const char *lhs, tw_rhs rhs,
                          tw_index spans, tw_index rows, bool accumulate);

struct tw_quantized_tile {
  int height, width, atom_m, atom_k;
  bool rounds_lhs;  // to integers
  bool is_centred;  // its atom takes signed values, and not unsigned codes
  bool sums_pairs;  // its atom sums two products a step in each 16-bit lane, and wraps
  // Its atom would saturate on two products of one sign. So the even activations are made positive and the odd ones
  // negative, and a code is complemented where its activation was negated.
  bool is_balanced;
  bool stages;      // it reads weights that were decoded into the cache. Otherwise it decodes them in registers
  tw_span_loop *multiply;
  tw_epilogue_function *epilogue;
};

// Rounded activations stay within this size, which the atoms rely on.
enum { TW_LARGEST_ACTIVATION = 127 };

TW_INLINE int tw_span(const tw_quantized_tile *tile, const tw_format *format) {
  return tile->rounds_lhs && format->sub_block ? format->block : format->group;
}

// The depth that has one factor and one offset.
TW_INLINE int tw_sub_block(const tw_format *format) { return format->sub_block ?: format->group; }

// A 16-bit lane starts from its correction, so only the sum over the values must fit in it, not that over the codes.
TW_INLINE int tw_run(const tw_quantized_tile *tile, const tw_format *format) {
  if (!tile->sums_pairs) return tw_sub_block(format);
  const int steps = INT16_MAX / (2 * TW_LARGEST_ACTIVATION * tw_max(format->largest, 1));
  return tw_min(tw_sub_block(format), TW_STEP * tw_power_of_two_from(steps + 1) / 2);
}

// Whether sums over unsigned codes need a correction, to become sums over values.
TW_INLINE bool tw_corrects(const tw_quantized_tile *tile, const tw_format *format) {
  return tile->is_balanced || (format->zero && !tile->is_centred);
}

#endif
