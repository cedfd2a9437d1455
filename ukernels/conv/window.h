// Which taps of a filter fall on the input, and which on its padding.
#ifndef TW_CONV_WINDOW_H
#define TW_CONV_WINDOW_H

#include "conv/problem.h"

// Larger strides, dilations and paddings are refused, so that sums of them cannot overflow.
enum { TW_MOST_REACH = 1 << 28 };

// Finds the outputs of an axis that has its inputs, taps, stride, dilation and padding. False if there are none.
TW_INLINE bool tw_finish_axis(tw_conv_axis *axis, tw_index padding_after) {
  if (axis->inputs < 0 || axis->taps < 1 || axis->stride < 1 || axis->dilation < 1) return false;
  if (tw_min(axis->padding, padding_after) < 0 || axis->inputs > INTPTR_MAX / 2) return false;
  if (tw_max(tw_max(axis->stride, axis->dilation), tw_max(axis->padding, padding_after)) > TW_MOST_REACH) return false;
  const tw_index padded = axis->padding + axis->inputs + padding_after;
  if (padded < 1 || axis->taps - 1 > tw_quotient(padded - 1, axis->dilation)) return false;
  axis->outputs = tw_quotient(padded - 1 - (axis->taps - 1) * axis->dilation, axis->stride) + 1;
  return true;
}

TW_INLINE tw_index tw_input_of(const tw_conv_axis *axis, tw_index output, tw_index tap) {
  return output * axis->stride + tap * axis->dilation - axis->padding;
}

TW_INLINE bool tw_reads_padding(const tw_conv_axis *axis) {
  return axis->padding > 0 || tw_input_of(axis, axis->outputs - 1, axis->taps - 1) >= axis->inputs;
}

// Whether an input of such integers can be padded with `value`.
TW_INLINE bool tw_holds_padding(tw_index bits, bool is_signed, tw_index value) {
  const int64_t count = (int64_t)1 << tw_min(bits, 32), least = is_signed ? -count / 2 : 0;
  return least <= value && value < least + count;
}

// Four bytes of a run of padding, whose elements have `size` bytes. Those of more than four can only be zero.
TW_INLINE uint32_t tw_padding_word(tw_index value, tw_index size) {
  return size == 1 ? (uint8_t)value * 0x01010101u : size == 2 ? (uint16_t)value * 0x00010001u : value;
}

// The fewest steps that go at least so far.
TW_INLINE tw_index tw_steps_to(tw_index distance, tw_index step) { return tw_ceil_div(tw_max(distance, 0), step); }

// Those i of `range` for which start + i × step is an input.
TW_INLINE tw_range tw_on_input(tw_range range, tw_index start, tw_index step, tw_index inputs) {
  const tw_index first = tw_min(tw_max(tw_steps_to(-start, step), range.first), range.end);
  return (tw_range){first, tw_min(tw_max(tw_steps_to(inputs - start, step), first), range.end)};
}

// Neighbouring outputs, and the taps that fall on the input for each of them.
typedef struct {
  tw_range outputs, taps;
} tw_run_of_outputs;

// The longest such run at the start of `outputs`.
TW_INLINE tw_run_of_outputs tw_first_run(const tw_conv_axis *axis, tw_range outputs, tw_range taps) {
  const tw_range live = tw_on_input(taps, tw_input_of(axis, outputs.first, 0), axis->dilation, axis->inputs);
  // It ends where one more tap reaches the input, or where the last one leaves it.
  if (live.first > taps.first) {
    outputs.end = tw_min(outputs.end, tw_steps_to(-tw_input_of(axis, 0, live.first - 1), axis->stride));
  }
  if (live.end > taps.first) {
    outputs.end = tw_min(outputs.end, tw_steps_to(axis->inputs - tw_input_of(axis, 0, live.end - 1), axis->stride));
  }
  return (tw_run_of_outputs){outputs, live};
}

// The inputs in a copy of what so many outputs read with so many taps. One tap needs none of those that it steps over.
TW_INLINE tw_index tw_copied_inputs(const tw_conv_axis *axis, tw_index outputs, tw_index taps) {
  return taps == 1 ? outputs : (outputs - 1) * axis->stride + (taps - 1) * axis->dilation + 1;
}

// Whether `count` lines of a 1×1 layer follow each other evenly in both tensors, and if so makes one of them.
TW_INLINE bool tw_join_lines(tw_conv_axis *line, tw_index count, tw_index input_stride, tw_index out_stride) {
  if (count == 1) return true;
  if (line->outputs == 1) line->input_stride = input_stride, line->out_stride = out_stride;
  if (input_stride != line->outputs * line->input_stride) return false;
  if (out_stride != line->outputs * line->out_stride) return false;
  line->inputs = line->outputs *= count;
  return true;
}

// One tap has no use for a dilation, nor one output for a stride. At 1, they rule out no plan.
TW_INLINE void tw_drop_unused_steps(tw_conv_axis *axis) {
  if (axis->taps == 1) axis->dilation = 1;
  if (axis->outputs == 1) axis->stride = 1;
}

// Every front end does this before it plans. A 1×1 layer becomes a matmul, whose rows are the pixels of an image, or of
// all images if the epilogue does not tell them apart.
TW_INLINE void tw_simplify_layer(tw_conv_layer *layer, bool may_join_images) {
  tw_conv_axis *y = &layer->y, *x = &layer->x;
  tw_drop_unused_steps(y), tw_drop_unused_steps(x);
  if (y->taps > 1 || x->taps > 1 || tw_reads_padding(y) || tw_reads_padding(x)) return;
  x->input_stride *= x->stride, x->stride = 1, x->inputs = x->outputs;
  if (!tw_join_lines(x, y->outputs, y->stride * y->input_stride, y->out_stride)) return;
  y->inputs = y->outputs = y->stride = 1;
  if (may_join_images && tw_join_lines(x, layer->batch, layer->input_stride_batch, layer->out_stride_batch)) {
    layer->batch = 1;
  }
}

#endif
