// A convolution on the tiles of dense products. docs/convolution.md draws the loops.
#ifndef TW_CONV_LOOPS_H
#define TW_CONV_LOOPS_H

#include "conv/window.h"

// The bits of a plan's `variant`. Above them is the kernel's number.
enum {
  TW_COPIES_INPUT = 1 << 0,
  TW_PACKS_FILTER = 1 << 1,
  TW_PREFETCHES_FILTER = 1 << 2,
  TW_ONE_TAP_ROW = 1 << 3,
  TW_PREFETCHES_FILTER_STEPS = 1 << 4,
  TW_CONV_KERNEL_SHIFT = 5,
};

// The first two packers widen to the types that the kernel reads.
typedef struct {
  tw_kernel *kernel;
  tw_packer *copy_input, *pack_filter, *pack_panels;
} tw_conv_code;

tw_conv_planner tw_plan_conv;

// The number of the kernel for groups of this size. No image has a say, so a filter can be packed in advance.
tw_index tw_conv_kernel(tw_index channels, tw_index filters, const tw_facts *);

// A packed filter is [group][filters / N0][tap row][tap column][channels / K0][N0][K0], padded with zeros.
TW_INLINE tw_index tw_tap_bytes(const tw_kernel_facts *kernel, tw_index channels) {
  return tw_round_up(channels, kernel->k0) * kernel->n0 * kernel->rhs_size;
}

TW_INLINE tw_index tw_group_bytes(const tw_kernel_facts *kernel, const tw_conv_layer *layer) {
  const tw_index panel = layer->y.taps * layer->x.taps * tw_tap_bytes(kernel, layer->channels);
  return tw_ceil_div(layer->filters, kernel->n0) * panel;
}

// Packs the whole of a plain filter for the first kernel.
void tw_pack_conv_filter(char *packed, const char *filter, const tw_conv_layer *, const tw_facts *,
                         const tw_conv_code *);

// A tw_conv_workgroup for the first kernel, once its last four arguments are constants.
void tw_dense_conv_workgroup(const tw_conv_problem *, tw_index id, tw_index count, char *scratch, const tw_facts *,
                             const tw_conv_code *, tw_index variant, uint32_t flags);

#endif
