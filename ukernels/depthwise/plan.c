// The planner of depthwise layers.
#include "depthwise/plan.h"

enum {
  // A filter is left to the dense tiles if its scratch memory would be too large. Past this, that size could overflow.
  MOST_TAPS = 1 << 16,
  // More would save little of what it costs to start a row.
  MOST_PIXELS = 256,
  MOST_PIXEL_BYTES = 4096,
  // Every tile of a row reads the weights again.
  MOST_FILTER_BYTES = 64 << 10,
  // Each strided channel is a stream of its own.
  MOST_STRIDED_CHANNELS = 32,
  LOAD_TICKS = TW_TICKS_PER_CYCLE / 3,
  // About what copying a pixel's channels costs, as a multiple of the arithmetic on them.
  COPYING_FACTOR = 3,
  // The most by which memory, copies and the epilogue may stretch an estimate.
  SLOWEST_FACTOR = 16,
};

// For one row of the output. Each input and weight of a tile takes a load for its address, and one for each vector.
TW_INLINE uint64_t ticks_of_row(const tw_conv_layer *layer, const tw_kernel_facts *kernel) {
  const tw_index taps = layer->y.taps * layer->x.taps, sums = kernel->m0 * kernel->n0 / kernel->atom_n;
  const tw_index addresses = layer->y.taps * tw_line_entries(&layer->x, kernel->m0) + taps;
  const tw_index loads = addresses * (1 + kernel->n0 / (kernel->atom_n * kernel->k0));
  const uint64_t each =
      tw_times(tw_ceil_div(taps, kernel->k0) * sums, kernel->atom_ticks) + tw_times(loads, LOAD_TICKS);
  const uint64_t tiles = tw_times(tw_ceil_div(layer->x.outputs, kernel->m0), tw_ceil_div(layer->groups, kernel->n0));
  return tw_times(tiles, each * (layer->groups < kernel->n0 ? COPYING_FACTOR : 1));
}

// The input rows under a block stay in L2 until the last row of the filter has passed over them.
TW_INLINE tw_conv_blocks blocks_of(const tw_conv_request *request, const tw_facts *facts, tw_index m0, tw_index n0) {
  const tw_conv_layer *layer = &request->layer;
  const tw_index room = tw_min(tw_l2(facts->core), request->most_scratch) / 2;
  const tw_index channel_bytes = layer->y.taps * layer->x.taps * facts->rhs_size;
  const tw_index most_groups = tw_has_strided_channels(layer, facts->lhs_size)
                                   ? MOST_STRIDED_CHANNELS
                                   : tw_quotient(MOST_PIXEL_BYTES, facts->lhs_size);
  const tw_index fitting_groups = tw_quotient(tw_min(MOST_FILTER_BYTES, room / 4), channel_bytes);
  const tw_index groups = tw_even_block(layer->groups, tw_min(most_groups, fitting_groups), n0);
  const tw_index pixel_bytes = layer->y.taps * tw_line_step(&layer->x) * (groups * facts->lhs_size + sizeof(char *));
  const tw_index columns = tw_even_block(layer->x.outputs, tw_min(MOST_PIXELS, tw_quotient(room, pixel_bytes)), m0);
  return (tw_conv_blocks){.rows = layer->y.outputs, .columns = columns, .groups = groups, .filters = 1};
}

void tw_plan_depthwise(tw_conv_plan *plan, const tw_conv_request *request, const tw_facts *facts) {
  const tw_conv_layer *layer = &request->layer;
  plan->items = 0;
  if (tw_times(layer->y.taps, layer->x.taps) > MOST_TAPS) return;
  uint64_t least = ticks_of_row(layer, facts->kernels);
  tw_index best = 0;
  TW_UNROLLED
  for (tw_index number = 1; number < facts->kernel_count; ++number) {
    const uint64_t ticks = ticks_of_row(layer, &facts->kernels[number]);
    if (ticks < least) least = ticks, best = number;
  }
  const tw_index m0 = facts->kernels[best].m0, n0 = facts->kernels[best].n0;
  const bool copies = layer->groups < n0 || tw_has_strided_channels(layer, facts->lhs_size);
  plan->kernel = best;
  plan->variant = best | tw_unrolling_for(layer);
  plan->reason = copies ? "copied a row at a time, because its channels are strided or fewer than N0"
                        : "read in place";
  plan->blocks = blocks_of(request, facts, m0, n0);
  plan->scratch = tw_lay_out_depthwise(layer, &plan->blocks, n0, facts->lhs_size, facts->rhs_size).size;
  if (plan->scratch > request->most_scratch) return;
  plan->cycles = tw_cycles_of(tw_times(tw_times(least, layer->y.outputs), layer->batch));

  const tw_index threads = tw_threads_for(facts->core, plan->cycles, request->threads);
  const tw_index for_interrupts =
      request->is_interruptible ? tw_ceil_div(plan->cycles, TW_MOST_ITEM_CYCLES / SLOWEST_FACTOR) : 1;
  const tw_index blocks = tw_conv_item_count(layer, &plan->blocks);
  // Other counts of blocks need more items to come out even.
  const tw_index each = blocks == 1 ? tw_items_per_thread(facts->core, plan->cycles, threads) : TW_ITEMS_PER_THREAD;
  const tw_index bands = tw_ceil_div(tw_max(threads > 1 ? each * threads : 1, for_interrupts), blocks);
  plan->blocks.rows = tw_ceil_div(layer->y.outputs, bands);
  plan->items = tw_conv_item_count(layer, &plan->blocks);
  plan->threads = tw_min(threads, plan->items);
}
