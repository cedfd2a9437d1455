// The planner of convolutions on dense tiles: the kernel, whether the input is copied, the blocks and the work items.
#include "conv/loops.h"
#include "dense/ranking.h"

// A copy that serves several taps also holds the inputs between them, which must not be many.
enum { MOST_COPIED_DILATION = 4 };
// A row of taps with this many steps of K is worth a tile's load and store of its sums.
enum { LONG_ROW_STEPS = 192 };
// A band with this many pixels is worth a pass over the whole filter.
enum { BAND_PIXELS = 1024 };
// The most scratch memory for each of its uses.
enum { MOST_PART_BYTES = TW_MOST_SCRATCH / 4 };

typedef struct {
  const tw_conv_layer *layer;
  const tw_facts *facts;
  const tw_core *core;
  const tw_kernel_facts *kernel;
  tw_block_sizes regime;
  bool copies_input;
  tw_index part_bytes;  // of scratch memory, for each of its uses
} subject;

TW_INLINE uint64_t kernel_cost(tw_index channels, tw_index filters, const tw_core *core,
                               const tw_kernel_facts *kernel) {
  // Tiles read the filter from L2, so a taller one wins a tie. So does one that need not widen it.
  enum { FILTER_BYTES_PER_CYCLE = 256, WIDENING_PART = 16 };
  const uint64_t bytes = (uint64_t)tw_ceil_div(TW_LARGE, kernel->m0) * filters * kernel->k0 * kernel->rhs_size;
  uint64_t ticks = tw_ticks_of_tiles(core, kernel, TW_LARGE, filters).step;
  if (kernel->rhs_size < kernel->lhs_size) ticks += ticks / WIDENING_PART;
  ticks += bytes * (TW_TICKS_PER_CYCLE / FILTER_BYTES_PER_CYCLE);
  if (kernel->converts_lhs) ticks += (uint64_t)TW_LARGE * kernel->k0 * tw_copying_ticks(core, kernel->lhs_size);
  return ticks * tw_ceil_div(channels, kernel->k0);
}

tw_index tw_conv_kernel(tw_index channels, tw_index filters, const tw_facts *facts) {
  if (facts->kernel_count == 1) return 0;
  channels = tw_min(channels, TW_LARGE), filters = tw_min(filters, TW_LARGE);
  tw_ranked best = {0, UINT64_MAX};
  TW_UNROLLED
  for (tw_index number = 0; number < facts->kernel_count; ++number) {
    const uint64_t cost = kernel_cost(channels, filters, facts->core, &facts->kernels[number]);
    if (cost < best.cost) best = (tw_ranked){number, cost};
  }
  return best.kernel;
}

// With few pixels, the tiles would wait for each block of a large filter.
TW_INLINE tw_block_sizes find_regime(subject s) {
  const tw_conv_layer *layer = s.layer;
  const bool is_far = layer->filter_is_packed && tw_group_bytes(s.kernel, layer) > tw_l2(s.core);
  if (is_far && layer->y.outputs * layer->x.outputs <= s.core->medium_rows) return s.core->blocks.far_filter;
  return s.core->blocks.filter;
}

TW_INLINE bool has_adjacent_taps(subject s) {
  return s.layer->x.dilation * s.layer->x.input_stride == s.layer->channels * s.facts->lhs_size;
}

// Null if the tiles should read the input where it lies.
TW_INLINE const char *reason_to_copy(subject s) {
  const tw_conv_layer *layer = s.layer;
  const tw_conv_axis *y = &layer->y, *x = &layer->x;
  if (!layer->channels) return NULL;
  if (s.kernel->converts_lhs) return "the tile reads a wider type";
  if (layer->channels > 1 && layer->input_stride_channel != s.facts->lhs_size) return "its channels are not contiguous";
  if ((uintptr_t)layer->channels % s.kernel->k0) return "its channels do not fill the tile's last step";
  if (layer->padding_value && (tw_reads_padding(y) || tw_reads_padding(x))) return "its padding is not zero";
  if (x->taps > 1 && x->dilation == 1 && !has_adjacent_taps(s) && layer->channels < TW_RUN_STEPS * s.kernel->k0) {
    return "a tap has few channels, and in a copy the taps of a row are contiguous";
  }
  // In place, each pixel near a corner has taps of its own, and so a tile to itself.
  const uint64_t corner_pixels = tw_reads_padding(y) && tw_reads_padding(x) ? tw_times(y->taps - 1, x->taps - 1) : 0;
  const bool wastes_tiles = tw_times(corner_pixels, s.kernel->m0) > 2 * tw_times(y->outputs, x->outputs);
  return wastes_tiles ? "most pixels are near an edge" : NULL;
}

TW_INLINE bool may_copy_taps_together(const tw_conv_axis *axis) {
  return axis->dilation <= MOST_COPIED_DILATION && axis->stride <= axis->taps;
}

// The taps and channels of a block. They set the order of the sums, so the threads have no say in them.
TW_INLINE void fit_depth(tw_conv_blocks *blocks, subject s) {
  const tw_conv_layer *layer = s.layer;
  const tw_kernel_facts *kernel = s.kernel;
  tw_index depth = tw_quotient(s.regime.kc_bytes, kernel->lhs_size);
  if (s.copies_input || kernel->needs_lhs_panels) {
    depth = tw_min(depth, tw_quotient(s.part_bytes, kernel->m0 * kernel->lhs_size));
  }
  if (!layer->filter_is_packed) depth = tw_min(depth, tw_quotient(s.part_bytes, kernel->n0 * kernel->rhs_size));
  const tw_index channels = tw_round_up(tw_max(layer->channels, 1), kernel->k0);
  // A term of the batch-reduce is a run of steps at least, and KC is whole cache lines if there is room.
  const tw_index shortest_term = tw_min(channels, TW_RUN_STEPS * kernel->k0);
  const tw_index line = tw_round_up(tw_quotient(TW_CACHE_LINE, kernel->lhs_size), kernel->k0);
  const bool joins_taps =
      s.copies_input ? layer->x.dilation == 1 && may_copy_taps_together(&layer->x) : has_adjacent_taps(s);
  // A long row of taps does best alone: its panels are one stream each, and fewer pixels are at an edge.
  const uint64_t row = tw_times(channels, joins_taps ? layer->x.taps : 1);
  const bool has_long_rows = row >= (uint64_t)LONG_ROW_STEPS * kernel->k0;
  blocks->tap_rows = blocks->tap_columns = 1;
  if (s.copies_input ? may_copy_taps_together(&layer->y) : !has_long_rows) {
    blocks->tap_rows = tw_even_block(layer->y.taps, tw_quotient(depth, shortest_term), 1);
  }
  const tw_index term = tw_quotient(depth, blocks->tap_rows);
  blocks->kc = channels <= term ? channels : tw_even_block(channels, term, term >= 4 * line ? line : kernel->k0);
  // Part of a row would make more rectangles than one tap does, so that is only for long rows.
  const tw_index most_taps = tw_quotient(term, channels);
  if (joins_taps && (most_taps >= layer->x.taps || most_taps > 2)) {
    blocks->tap_columns = tw_even_block(layer->x.taps, most_taps, 1);
  }
}

TW_INLINE tw_index depth_of(const tw_conv_blocks *blocks) {
  return blocks->tap_rows * blocks->tap_columns * blocks->kc;
}

TW_INLINE bool holds_sums(const tw_conv_blocks *blocks, subject s) {
  return s.facts->converts_sums && (blocks->kc < s.layer->channels || blocks->tap_rows < s.layer->y.taps ||
                                    blocks->tap_columns < s.layer->x.taps);
}

// The most outputs, and at least one, whose copy has no more than so many inputs.
TW_INLINE tw_index outputs_within(const tw_conv_axis *axis, tw_index taps, tw_index inputs) {
  if (taps == 1) return tw_max(inputs, 1);
  return tw_quotient(tw_max(inputs - tw_copied_inputs(axis, 1, taps), 0), axis->stride) + 1;
}

// NC, and the largest work item.
TW_INLINE void fit_band(tw_conv_blocks *blocks, subject s) {
  const tw_conv_layer *layer = s.layer;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index pixel_bytes = blocks->kc * kernel->lhs_size, sum_size = s.facts->sum_size;
  tw_index block_bytes = s.core->l2_kib * s.regime.l2_share;
  if (!layer->filter_is_packed) block_bytes = tw_min(block_bytes, s.part_bytes);
  tw_index nc = tw_quotient(block_bytes, depth_of(blocks) * kernel->rhs_size);
  // With a second panel, the input comes from L1 at least half of the time.
  if (layer->filter_is_packed) nc = tw_max(nc, 2 * kernel->n0);
  if (holds_sums(blocks, s)) nc = tw_min(nc, tw_quotient(s.part_bytes, kernel->m0 * sum_size));
  blocks->nc = tw_even_block(layer->filters, nc, kernel->n0);

  // Each band reads all of the filter. A copy should stay in L2 meanwhile, unless it would have too few pixels.
  tw_index pixels = BAND_PIXELS;
  if (s.copies_input) pixels = tw_max(tw_quotient(tw_l2(s.core) / 4, pixel_bytes), s.core->medium_rows);
  if (holds_sums(blocks, s)) pixels = tw_min(pixels, tw_max(tw_quotient(s.part_bytes, blocks->nc * sum_size), 1));
  tw_index columns = tw_min(pixels, layer->x.outputs);
  const tw_index copied_pixels = tw_quotient(s.part_bytes, pixel_bytes);
  if (s.copies_input) {
    const tw_index across = tw_quotient(copied_pixels, tw_copied_inputs(&layer->y, 1, blocks->tap_rows));
    columns = tw_min(columns, outputs_within(&layer->x, blocks->tap_columns, across));
  }
  if (columns < layer->x.outputs) {
    columns = tw_even_block(layer->x.outputs, columns, columns >= kernel->m0 ? kernel->m0 : 1);
  }
  tw_index rows = tw_quotient(pixels, columns);
  if (s.copies_input) {
    const tw_index down = tw_quotient(copied_pixels, tw_copied_inputs(&layer->x, columns, blocks->tap_columns));
    rows = tw_min(rows, outputs_within(&layer->y, blocks->tap_rows, down));
  }
  blocks->columns = columns, blocks->rows = tw_even_block(layer->y.outputs, rows, 1);
  blocks->groups = layer->groups, blocks->filters = tw_round_up(layer->filters, kernel->n0);
  if (holds_sums(blocks, s)) {
    const tw_index most = tw_quotient(s.part_bytes, blocks->rows * columns * sum_size);
    blocks->filters = tw_min(blocks->filters, tw_even_block(layer->filters, most, blocks->nc));
  }
}

// It is laid out before the split, so that it does not depend on the threads.
TW_INLINE tw_index lay_out_scratch(tw_conv_blocks *blocks, subject s) {
  const tw_kernel_facts *kernel = s.kernel;
  tw_index used = 0;
  if (s.copies_input) {
    used = tw_copied_inputs(&s.layer->y, blocks->rows, blocks->tap_rows) *
           tw_copied_inputs(&s.layer->x, blocks->columns, blocks->tap_columns) * blocks->kc * kernel->lhs_size;
  }
  blocks->filter_offset = used = tw_round_up(used, TW_CACHE_LINE);
  if (!s.layer->filter_is_packed) used += depth_of(blocks) * blocks->nc * kernel->rhs_size;
  blocks->panel_offset = used = tw_round_up(used, TW_CACHE_LINE);
  if (kernel->needs_lhs_panels) used += depth_of(blocks) * kernel->m0 * kernel->lhs_size;
  blocks->sums_offset = used = tw_round_up(used, TW_CACHE_LINE);
  return used + (holds_sums(blocks, s) ? blocks->rows * blocks->columns * blocks->filters * s.facts->sum_size : 0);
}

// Whether each thread should take a band of the one image, with all the filters. In the next layer it then reads
// what it wrote itself, which is worth more than reading only its part of a small filter.
TW_INLINE bool splits_by_pixels(const tw_request *product, tw_index threads, subject s) {
  enum { FEWEST_TILES = 6, FILTER_TO_IMAGES = 4 };
  const tw_conv_layer *layer = s.layer;
  const uint64_t pixel_bytes = tw_times(layer->channels, s.facts->lhs_size) + tw_times(product->n, s.facts->out_size);
  return threads > 1 && product->batch == 1 && tw_quotient(product->m, FEWEST_TILES * s.kernel->m0) >= threads &&
         (uint64_t)tw_group_bytes(s.kernel, layer) <= FILTER_TO_IMAGES * tw_times(product->m, pixel_bytes);
}

// The pixels are the rows of a product, and the images and groups are its batch.
TW_INLINE void split(tw_conv_plan *plan, const tw_conv_request *request, subject s) {
  // Copies, edges and cache misses make a thin layer this many times slower than its multiplies, at worst.
  enum { WORST_SLOWDOWN = 8 };
  const tw_conv_layer *layer = s.layer;
  tw_conv_blocks *blocks = &plan->blocks;
  const tw_request product = {.m = layer->y.outputs * layer->x.outputs, .n = layer->filters,
                              .batch = layer->batch * layer->groups, .threads = request->threads,
                              .is_interruptible = request->is_interruptible};
  const tw_tile_ticks tiles = tw_ticks_of_tiles(s.core, s.kernel, product.m, product.n);
  const uint64_t steps = tw_times(tw_times(layer->y.taps, layer->x.taps), tw_ceil_div(layer->channels, s.kernel->k0));
  const uint64_t ticks = tw_times(product.batch, tw_times(tiles.step, steps) + tiles.rest);
  tw_plan shared = {.cycles = tw_cycles_of(ticks)};
  const tw_index threads = tw_threads_for(s.core, shared.cycles, request->threads);
  const tw_index largest_band = blocks->rows * blocks->columns;
  tw_grain grain = {s.kernel->m0, s.kernel->n0, largest_band, blocks->nc, .row_cut_cost = 4};
  if (splits_by_pixels(&product, threads, s)) {
    grain.most_m = tw_ceil_div(product.m, tw_round_up(tw_ceil_div(product.m, largest_band), threads));
    grain.nc = TW_WHOLE;
  }
  tw_split(&shared, &product, s.core, grain, tw_cycles_of(tw_times(ticks, WORST_SLOWDOWN)));

  const tw_index bands = tw_ceil_div(product.m, shared.blocks.item_m);
  if (shared.blocks.item_m < largest_band) {
    blocks->rows = tw_min(blocks->rows, tw_ceil_div(layer->y.outputs, bands));
    const tw_index across = tw_ceil_div(bands, layer->y.outputs);
    blocks->columns = tw_min(blocks->columns, tw_round_up(tw_ceil_div(layer->x.outputs, across), s.kernel->m0));
  }
  blocks->groups = tw_min(blocks->groups, shared.blocks.item_batch);
  blocks->filters = tw_min(blocks->filters, tw_round_up(shared.blocks.item_n, s.kernel->n0));
  blocks->nc = tw_even_block(blocks->filters, blocks->nc, s.kernel->n0);
  plan->cycles = shared.cycles, plan->items = tw_conv_item_count(layer, blocks);
  plan->threads = tw_min(threads, plan->items);
}

TW_INLINE tw_index variant_of(const tw_conv_blocks *blocks, subject s) {
  tw_index variant = s.layer->filter_is_packed ? 0 : TW_PACKS_FILTER;
  if (s.copies_input) variant |= TW_COPIES_INPUT;
  if (s.regime.prefetches_rhs && s.layer->filter_is_packed) variant |= TW_PREFETCHES_FILTER;
  if (blocks->tap_rows == 1) variant |= TW_ONE_TAP_ROW;
  if (tw_may_prefetch_steps(s.core, s.kernel)) variant |= TW_PREFETCHES_FILTER_STEPS;
  return variant;
}

// For a front end that is not C.
void tw_simplified_layer(tw_conv_layer *result, const tw_conv_layer *given) {
  tw_conv_layer layer = *given;
  tw_simplify_layer(&layer, true);
  *result = layer;
}

void tw_plan_conv(tw_conv_plan *result, const tw_conv_request *request, const tw_facts *facts) {
  const tw_conv_layer *layer = &request->layer;
  tw_conv_plan plan = {.kernel = tw_conv_kernel(layer->channels, layer->filters, facts)};
  subject s = {layer, facts, facts->core, &facts->kernels[plan.kernel]};
  s.regime = find_regime(s);
  plan.reason = reason_to_copy(s);
  s.copies_input = plan.reason;
  const tw_index uses = s.copies_input + !layer->filter_is_packed + s.kernel->needs_lhs_panels + facts->converts_sums;
  s.part_bytes = tw_min(tw_quotient(request->most_scratch, tw_max(uses, 1)), MOST_PART_BYTES) & -TW_CACHE_LINE;
  fit_depth(&plan.blocks, s);
  fit_band(&plan.blocks, s);
  plan.scratch = lay_out_scratch(&plan.blocks, s);
  split(&plan, request, s);
  plan.variant = plan.kernel << TW_CONV_KERNEL_SHIFT | variant_of(&plan.blocks, s);
  *result = plan;
}
