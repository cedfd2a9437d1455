// What the depthwise planner and the loops agree on: what is compiled in, and where things lie in scratch memory.
#ifndef TW_DEPTHWISE_PLAN_H
#define TW_DEPTHWISE_PLAN_H

#include "conv/window.h"
#include "depthwise/row.h"

// A variant has a byte for the kernel, and then one for each constant of a tw_depthwise_kernel.
enum { TW_TAPS_Y_SHIFT = 8, TW_TAPS_X_SHIFT = 16, TW_STEP_SHIFT = 24 };

TW_INLINE tw_index tw_unrolling(tw_index taps_y, tw_index taps_x, tw_index step) {
  return taps_y << TW_TAPS_Y_SHIFT | taps_x << TW_TAPS_X_SHIFT | step << TW_STEP_SHIFT;
}

// The entries of a line from one output pixel to the next.
TW_INLINE tw_index tw_line_step(const tw_conv_axis *x) {
  return x->dilation == 1 ? tw_min(x->stride, x->taps) : x->taps;
}

TW_INLINE tw_index tw_unrolling_for(const tw_conv_layer *layer) {
  const tw_index height = layer->y.taps, width = layer->x.taps;
  if (width > TW_MOST_UNROLLED_WIDTH) return 0;
  return tw_unrolling(height * width > TW_MOST_UNROLLED_TAPS ? 0 : height, width, tw_line_step(&layer->x));
}

TW_INLINE void tw_run_unrolled(tw_depthwise_kernel *kernel, const tw_depthwise_row *row, uint32_t flags,
                               tw_index variant) {
  kernel(row, flags, variant >> TW_TAPS_Y_SHIFT & 0xff, variant >> TW_TAPS_X_SHIFT & 0xff, variant >> TW_STEP_SHIFT);
}

TW_INLINE tw_index tw_line_entries(const tw_conv_axis *x, tw_index pixels) {
  return (pixels - 1) * tw_line_step(x) + x->taps;
}

TW_INLINE bool tw_has_strided_channels(const tw_conv_layer *layer, tw_index element_size) {
  return layer->groups > 1 && layer->input_stride_channel != element_size;
}

// Offsets in bytes. The addresses of the lines come first.
typedef struct {
  tw_index columns;  // where each entry of a line lies in a row of the input
  tw_index lines, line_size;
  tw_index padding;  // a pixel of the padding value
  // Copies, for when channels are strided or fewer than N0. The input's has a pixel for each entry of each line.
  tw_index filter, input, pixel_size;
  tw_index size;
} tw_depthwise_scratch;

// The blocks' columns and groups are whole tiles.
TW_INLINE tw_depthwise_scratch tw_lay_out_depthwise(const tw_conv_layer *layer, const tw_conv_blocks *blocks,
                                                    tw_index n0, tw_index input_size, tw_index filter_size) {
  const tw_index height = layer->y.taps, entries = tw_line_entries(&layer->x, blocks->columns);
  tw_depthwise_scratch at;
  at.line_size = tw_round_up(entries * sizeof(char *), TW_CACHE_LINE);
  at.pixel_size = (tw_has_strided_channels(layer, input_size) ? blocks->groups : n0) * input_size;
  at.columns = tw_round_up(height * sizeof(tw_line), TW_CACHE_LINE);
  at.lines = at.columns + at.line_size;
  at.padding = at.lines + height * at.line_size;
  at.filter = at.padding + tw_round_up(blocks->groups * input_size, TW_CACHE_LINE);
  at.input = at.filter + tw_round_up(height * layer->x.taps * blocks->groups * filter_size, TW_CACHE_LINE);
  at.size = at.input + tw_round_up(height * entries * at.pixel_size, TW_CACHE_LINE);
  return at;
}

tw_conv_planner tw_plan_depthwise;

// The kernel for a CPU, whatever the layer, or null if the product has none. It becomes the one kernel of `facts`.
tw_depthwise_kernel *tw_select_depthwise(tw_facts *facts, uint32_t types, uint64_t cpu);

// Copies a filter to [FH][FW][C]. That is all the packing that it needs.
void tw_pack_depthwise_filter(char *to, const char *filter, const tw_conv_layer *layer, tw_index element_size);

// A tw_conv_workgroup, once all that follows `scratch` is constant. The sizes are those of elements. It reads the
// filter by its strides, so the layer must not call it packed.
void tw_depthwise_items(const tw_conv_problem *problem, tw_index id, tw_index count, char *scratch,
                        tw_depthwise_kernel *kernel, tw_index m0, tw_index n0, tw_index input_size,
                        tw_index filter_size, tw_index out_size, uint32_t flags, tw_index variant);

#endif
