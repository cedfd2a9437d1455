// A convolution and the plan for it, for any family of kernels. The package fills these structs in, so every member is
// one word. Strides count bytes.
#ifndef TW_CONV_PROBLEM_H
#define TW_CONV_PROBLEM_H

#include "plan.h"

// Down or across an image. Tap t of output o reads the input at o × stride + t × dilation - padding.
typedef struct {
  tw_index inputs, outputs, taps;
  tw_index stride, dilation, padding;
  tw_index input_stride, filter_stride, out_stride;
} tw_conv_axis;

// All but the addresses. The output has at least one element, and its channels are contiguous.
typedef struct {
  tw_index batch, groups;
  tw_index channels, filters;  // of the input and of the output, in one group
  tw_conv_axis y, x;
  tw_index input_stride_batch, input_stride_channel, out_stride_batch;
  tw_index filter_stride_channel, filter_stride_filter;
  tw_index filter_is_packed;  // in its family's layout, and then its strides are not read
  tw_index padding_value;     // 0, unless the input is of integers
} tw_conv_layer;

typedef struct {
  tw_conv_layer layer;
  tw_index threads, is_interruptible;  // as in tw_request
  tw_index most_scratch;               // bytes for each thread, up to TW_MOST_SCRATCH
} tw_conv_request;

// The part of a plan that is passed at run time.
typedef struct {
  // A work item is a band of rows×columns pixels in one image's output, in some groups and some of their filters.
  tw_index rows, columns, groups, filters;
  // It takes so many taps and KC channels at a time, and for those NC filters.
  tw_index tap_rows, tap_columns, kc, nc;
  // Offsets in scratch memory, which starts with the band of the input if that is copied.
  tw_index filter_offset, panel_offset, sums_offset;
} tw_conv_blocks;

typedef struct {
  tw_index kernel;
  tw_index variant;  // the kernel and all else that is compiled in
  tw_conv_blocks blocks;
  tw_index scratch;  // bytes for each thread, from a cache line. It does not depend on the threads
  tw_index items, threads, cycles;
  const char *reason;
} tw_conv_plan;

// Each family has one. In its facts, lhs is the input and rhs is the filter.
typedef void tw_conv_planner(tw_conv_plan *, const tw_conv_request *, const tw_facts *);

typedef struct {
  const char *input, *filter;
  char *out;
  tw_conv_layer layer;
  // Its operands are addressed as [image][pixel][channel], where a pixel is y × layer.x.outputs + x.
  tw_epilogue epilogue;
  tw_interrupt *interrupt;  // may be null
  tw_conv_blocks blocks;
} tw_conv_problem;

// Does the work items id, id + count, id + 2 count and so on. A compiled variant is such a function.
typedef void tw_conv_workgroup(const tw_conv_problem *, tw_index id, tw_index count, char *scratch);

// From `first` up to `end`.
typedef struct {
  tw_index first, end;
} tw_range;

typedef struct {
  tw_index image;
  tw_range y, x, groups, filters;
} tw_conv_item;

TW_INLINE tw_index tw_length(tw_range range) { return range.end - range.first; }

TW_INLINE tw_range tw_block_at(tw_index first, tw_index block, tw_index whole) {
  return (tw_range){first, first + tw_min(block, whole - first)};
}

TW_INLINE tw_index tw_conv_item_count(const tw_conv_layer *layer, const tw_conv_blocks *blocks) {
  return layer->batch * tw_ceil_div(layer->y.outputs, blocks->rows) * tw_ceil_div(layer->x.outputs, blocks->columns) *
         tw_ceil_div(layer->groups, blocks->groups) * tw_ceil_div(layer->filters, blocks->filters);
}

// Takes the last digit off `number`, which says which block of `whole` it is.
TW_INLINE tw_range tw_next_digit(uintptr_t *number, tw_index block, tw_index whole) {
  const uintptr_t count = tw_ceil_div(whole, block), digit = *number % count;
  *number /= count;
  return tw_block_at(digit * block, block, whole);
}

// False past the last one.
TW_INLINE bool tw_find_conv_item(tw_conv_item *item, const tw_conv_problem *p, uintptr_t number) {
  item->filters = tw_next_digit(&number, p->blocks.filters, p->layer.filters);
  item->groups = tw_next_digit(&number, p->blocks.groups, p->layer.groups);
  item->x = tw_next_digit(&number, p->blocks.columns, p->layer.x.outputs);
  item->y = tw_next_digit(&number, p->blocks.rows, p->layer.y.outputs);
  item->image = number;
  return number < (uintptr_t)p->layer.batch;
}

TW_INLINE bool tw_is_depthwise(const tw_conv_layer *layer) { return layer->channels == 1 && layer->filters == 1; }

#endif
