// The loops around a dense kernel that make a convolution of it. A line of pixels is the rows of a block of lhs, the
// taps of a filter's row lie end to end in its depth, and the filter's rows are the terms of a batch-reduce.
#include "conv/loops.h"

// What is compiled in.
typedef struct {
  const tw_facts *facts;
  const tw_kernel_facts *kernel;
  const tw_conv_code *code;
  tw_index bits;
  uint32_t flags;
} variant;

// A block of the filter, in one group.
typedef struct {
  tw_index group;
  tw_range rows, columns, channels, filters;
} filter_block;

// The input where it lies, or a copy of a band. `origin` is at the block's first channel.
typedef struct {
  const char *origin;
  tw_conv_axis y, x;
} source;

// `start` is at the block's first tap, channel and filter.
typedef struct {
  const char *start;
  tw_index panel_stride, row_stride, column_stride;
} weights;

// Sums or results. `start` is at the band's first pixel and the block's first filter.
typedef struct {
  char *start;
  tw_index row_stride, column_stride;
} image;

// One block of the filter passes over one band.
typedef struct {
  const tw_conv_item *band;
  filter_block block;
  source input;
  weights filter;
  image sums, out;
  bool is_first, is_last;  // of the blocks that add to these sums
  char *panels;
} pass;

// With elements of `size` bytes, and no further than `bytes`.
TW_INLINE void fill(char *to, tw_index bytes, tw_index value, tw_index size) {
  const uint32_t word = tw_padding_word(value, size);
  tw_index done = 0;
  const TW_VECTOR(uint32_t, 4) words = TW_SPLAT(uint32_t, 4, word);
  TW_ROLLED for (; done + 16 <= bytes; done += 16) TW_STORE(uint8_t, to + done, (TW_VECTOR(uint8_t, 16))words);
  TW_ROLLED for (; done < bytes; ++done) to[done] = ((const char *)&word)[done % 4];
}

// The axis of a copy, in which no tap of these outputs falls outside.
TW_INLINE tw_conv_axis copied_axis(tw_conv_axis axis, tw_range outputs, tw_range taps, tw_index input_stride) {
  axis.inputs = tw_copied_inputs(&axis, tw_length(outputs), tw_length(taps));
  if (tw_length(taps) == 1) axis.stride = axis.dilation = 1;
  axis.padding = outputs.first * axis.stride + taps.first * axis.dilation, axis.input_stride = input_stride;
  return axis;
}

// Copies what the block reads for the band, with its padding, as the type that the kernel reads.
TW_INLINE source copy_band(const tw_conv_layer *layer, variant v, const char *origin, const tw_conv_item *band,
                           filter_block block, char *scratch) {
  const tw_conv_axis *y = &layer->y, *x = &layer->x;
  const tw_index channels = tw_length(block.channels), pitch = tw_round_up(channels, v.kernel->k0);
  const tw_index size = v.kernel->lhs_size, pixel = pitch * size;
  source copy = {scratch, .x = copied_axis(*x, band->x, block.columns, pixel)};
  copy.y = copied_axis(*y, band->y, block.rows, copy.x.inputs * pixel);
  const tw_index top = tw_input_of(y, band->y.first, block.rows.first);
  const tw_index down = tw_length(block.rows) > 1 ? 1 : y->stride;
  const tw_index left = tw_input_of(x, band->x.first, block.columns.first);
  const tw_index across = tw_length(block.columns) > 1 ? 1 : x->stride, pixel_stride = across * x->input_stride;
  const tw_range inside = tw_on_input((tw_range){0, copy.x.inputs}, left, across, x->inputs);
  // To the packer, the pixels of a row are the steps of one panel, or else all of the row is one line.
  const bool is_dense = pitch == channels && layer->input_stride_channel == v.facts->lhs_size &&
                        pixel_stride == channels * v.facts->lhs_size;
  TW_ROLLED
  for (tw_index i = 0; i < copy.y.inputs; ++i, scratch += copy.y.input_stride) {
    const tw_index row = top + i * down;
    const tw_range copied = row >= 0 && row < y->inputs ? inside : (tw_range){0, 0};
    fill(scratch, copied.first * pixel, layer->padding_value, size);
    fill(scratch + copied.end * pixel, (copy.x.inputs - copied.end) * pixel, layer->padding_value, size);
    if (!tw_length(copied)) continue;
    const char *from = origin + row * y->input_stride + (left + copied.first * across) * x->input_stride;
    v.code->copy_input(scratch + copied.first * pixel, 0, from, layer->input_stride_channel,
                       is_dense ? v.facts->lhs_size : pixel_stride, is_dense ? 1 : channels,
                       tw_length(copied) * (is_dense ? channels : 1), is_dense ? 1 : pitch, 1);
  }
  return copy;
}

TW_INLINE weights lay_out_taps(const char *start, variant v, tw_index rows, tw_index columns, tw_index channels) {
  const tw_index tap = tw_tap_bytes(v.kernel, channels);
  return (weights){start, rows * columns * tap, columns * tap, tap};
}

TW_INLINE weights pack_block(char *to, const char *filter, const tw_conv_layer *layer, variant v, filter_block block) {
  const tw_index channels = tw_length(block.channels);
  const weights packed = lay_out_taps(to, v, tw_length(block.rows), tw_length(block.columns), channels);
  if (!channels) return packed;
  filter += block.channels.first * layer->filter_stride_channel +
            (block.group * layer->filters + block.filters.first) * layer->filter_stride_filter;
  TW_ROLLED
  for (tw_index row = block.rows.first; row < block.rows.end; ++row) {
    TW_ROLLED
    for (tw_index column = block.columns.first; column < block.columns.end; ++column, to += packed.column_stride) {
      const char *tap = filter + row * layer->y.filter_stride + column * layer->x.filter_stride;
      v.code->pack_filter(to, packed.panel_stride, tap, layer->filter_stride_filter, layer->filter_stride_channel,
                          tw_length(block.filters), channels, v.kernel->n0, v.kernel->k0);
    }
  }
  return packed;
}

TW_INLINE weights find_block(const char *filter, const tw_conv_layer *layer, variant v, filter_block block) {
  weights found = lay_out_taps(filter, v, layer->y.taps, layer->x.taps, layer->channels);
  found.start += block.group * tw_group_bytes(v.kernel, layer) +
                 tw_quotient(block.filters.first, v.kernel->n0) * found.panel_stride +
                 block.rows.first * found.row_stride + block.columns.first * found.column_stride +
                 tw_tap_bytes(v.kernel, block.channels.first);
  return found;
}

TW_INLINE char *pixel_of(image image, const tw_conv_item *band, tw_index y, tw_index x) {
  return image.start + (y - band->y.first) * image.row_stride + (x - band->x.first) * image.column_stride;
}

// `count` pixels from (y, x), to the right or else down.
typedef struct {
  tw_index y, x, count;
  bool goes_down;
} line;

// `rows` and `columns` are the taps that these pixels use.
TW_INLINE void multiply_line(const tw_conv_problem *p, variant v, const pass *pass, line line, tw_range rows,
                             tw_range columns, tw_prefetch_state *prefetch) {
  const tw_kernel_facts *kernel = v.kernel;
  const tw_conv_axis *y = &pass->input.y, *x = &pass->input.x;
  const tw_index tap_depth = tw_round_up(tw_length(pass->block.channels), kernel->k0);
  const tw_index depth = tw_length(rows) ? tw_length(columns) * tap_depth : 0;
  const tw_index pixel_stride = line.goes_down ? y->stride * y->input_stride : x->stride * x->input_stride;
  const tw_index sums_stride = line.goes_down ? pass->sums.row_stride : pass->sums.column_stride;
  const tw_index rhs_column_stride = kernel->k0 * kernel->rhs_size;
  char *sums = pixel_of(pass->sums, pass->band, line.y, line.x);
  tw_block block = {
      .rows = line.count,
      .columns = tw_length(pass->block.filters),
      .depth = depth,
      .lhs = pass->input.origin,
      .lhs_row_stride = pixel_stride,
      .lhs_step_stride = kernel->k0 * kernel->lhs_size,
      .lhs_panel_stride = kernel->m0 * pixel_stride,
      .rhs = pass->filter.start,
      .rhs_column_stride = rhs_column_stride,
      .rhs_step_stride = kernel->n0 * rhs_column_stride,
      .rhs_panel_stride = pass->filter.panel_stride,
      .rhs_padded = true,
      .may_widen = true,
      .prefetch = prefetch,
      .reduce_count = depth && !(v.bits & TW_ONE_TAP_ROW) ? tw_length(rows) : 1,
      .lhs_reduce_stride = y->dilation * y->input_stride,
      .rhs_reduce_stride = pass->filter.row_stride,
      .output = {.addend = pass->is_first ? NULL : sums, .addend_stride = sums_stride,
                 .partial = pass->is_last ? NULL : sums, .partial_stride = sums_stride,
                 .out = pixel_of(pass->out, pass->band, line.y, line.x),
                 .out_stride = line.goes_down ? pass->out.row_stride : pass->out.column_stride,
                 .epilogue = p->epilogue,
                 .batch = pass->band->image, .first_row = line.y * p->layer.x.outputs + line.x,
                 .skipped_rows = line.goes_down ? p->layer.x.outputs - 1 : 0,
                 .first_column = pass->block.group * p->layer.filters + pass->block.filters.first},
  };
  if (depth) {
    block.lhs += tw_input_of(y, line.y, rows.first) * y->input_stride +
                 tw_input_of(x, line.x, columns.first) * x->input_stride;
    block.rhs += (rows.first - pass->block.rows.first) * pass->filter.row_stride +
                 (columns.first - pass->block.columns.first) * pass->filter.column_stride;
  }
  if (kernel->needs_lhs_panels) {
    const tw_index panel = kernel->m0 * depth * kernel->lhs_size;
    TW_ROLLED
    for (tw_index term = 0; term < block.reduce_count; ++term) {
      v.code->pack_panels(pass->panels + term * panel, panel, block.lhs + term * block.lhs_reduce_stride, pixel_stride,
                          kernel->lhs_size, line.count, depth, kernel->m0, kernel->k0);
    }
    block.lhs = pass->panels, block.lhs_row_stride = block.lhs_step_stride, block.lhs_step_stride *= kernel->m0;
    block.lhs_panel_stride = block.lhs_reduce_stride = panel;
  }
  v.code->kernel(&block, v.flags);
}

// The time of a line, in rows of a whole tile. The last tile is a power of two high, and slow if it is thin.
TW_INLINE tw_index line_cost(tw_index pixels, tw_index m0) {
  const tw_index left = (uintptr_t)pixels % m0;
  return pixels - left + (left ? tw_min(tw_power_of_two_from(left) + (left <= 2), m0) : 0);
}

// A rectangle of pixels that all use the same taps. Whole tiles take it row by row, and what is left of the rows goes
// column by column if that wastes less.
TW_INLINE void multiply_rectangle(const tw_conv_problem *p, variant v, const pass *pass, tw_run_of_outputs y,
                                  tw_run_of_outputs x, tw_prefetch_state *prefetch) {
  const tw_conv_axis *down = &pass->input.y, *across = &pass->input.x;
  const tw_index m0 = v.kernel->m0;
  tw_index height = tw_length(y.outputs), width = tw_length(x.outputs);
  const bool rows_run_on = width == p->layer.x.outputs && pass->out.row_stride == width * pass->out.column_stride &&
                           down->stride * down->input_stride == width * across->stride * across->input_stride;
  if (rows_run_on) width *= height, height = 1;
  const tw_index left = (uintptr_t)width % m0;
  const tw_index columns = left * line_cost(height, m0) < height * line_cost(left, m0) ? left : 0;
  TW_ROLLED
  for (tw_index number = columns == width ? height : 0, done = 0; number < height + columns;) {
    const bool goes_down = number >= height;
    const tw_index count = (goes_down ? height : width - columns) - done;
    const line line = {y.outputs.first + (goes_down ? done : number),
                       x.outputs.first + (goes_down ? width - columns + number - height : done),
                       v.kernel->needs_lhs_panels ? tw_min(count, m0) : count, goes_down};
    multiply_line(p, v, pass, line, y.taps, x.taps, prefetch);
    done = line.count < count ? done + line.count : 0;
    number += line.count == count;
  }
}

// Taps that fall on padding are left out, so the band has a rectangle for each of its edges and corners.
TW_INLINE void multiply_band(const tw_conv_problem *p, variant v, const pass *pass, tw_prefetch_state *prefetch) {
  TW_ROLLED
  for (tw_range rows = pass->band->y; rows.first < rows.end;) {
    const tw_run_of_outputs y = tw_first_run(&pass->input.y, rows, pass->block.rows);
    TW_ROLLED
    for (tw_range columns = pass->band->x; columns.first < columns.end;) {
      const tw_run_of_outputs x = tw_first_run(&pass->input.x, columns, pass->block.columns);
      multiply_rectangle(p, v, pass, y, x, prefetch);
      columns.first = x.outputs.end;
    }
    rows.first = y.outputs.end;
  }
}

// Moves on to the next block, or else back to the first one.
TW_INLINE bool advance(tw_range *range, tw_index block, tw_index whole) {
  const bool goes_on = range->end < whole;
  *range = tw_block_at(goes_on ? range->end : 0, block, whole);
  return goes_on;
}

// The same filters, further on in the depth.
TW_INLINE filter_block deeper(const tw_conv_problem *p, filter_block block) {
  if (!advance(&block.columns, p->blocks.tap_columns, p->layer.x.taps) &&
      !advance(&block.rows, p->blocks.tap_rows, p->layer.y.taps)) {
    advance(&block.channels, p->blocks.kc, p->layer.channels);
  }
  return block;
}

// The block of a packed filter that follows this pass's, at a rate that has it in L2 before the pass ends.
TW_INLINE tw_prefetch_cursor next_weights(const tw_conv_problem *p, variant v, const pass *pass) {
  const tw_conv_item *band = pass->band;
  const bool goes_deeper = pass->block.filters.end == band->filters.end;
  filter_block block = goes_deeper ? deeper(p, pass->block) : pass->block;
  block.filters = tw_block_at(goes_deeper ? band->filters.first : block.filters.end, p->blocks.nc, band->filters.end);
  const weights next = find_block(p->filter, &p->layer, v, block);
  // The rows of all panels lie evenly apart if the block has them all. They take turns, as several streams.
  const bool has_all_rows = tw_length(block.rows) == p->layer.y.taps;
  const tw_index streams = tw_ceil_div(tw_length(block.filters), v.kernel->n0) * (has_all_rows ? p->layer.y.taps : 1);
  const tw_index step = has_all_rows ? next.row_stride : next.panel_stride;
  const tw_index bytes = tw_length(block.columns) * tw_tap_bytes(v.kernel, tw_length(block.channels));
  // Each run of K steps reads this many bursts of its own block, and so does each tile of the band.
  const tw_index bursts = tw_ceil_div(tw_tap_bytes(v.kernel, TW_RUN_STEPS * v.kernel->k0), TW_PREFETCH_BURST);
  const tw_index tiles = tw_ceil_div(tw_length(band->y) * tw_length(band->x), v.kernel->m0);
  return (tw_prefetch_cursor){.row = next.start, .step = step, .length = streams * step, .stride = TW_PREFETCH_BURST,
                              .rows = tw_ceil_div(bytes, TW_PREFETCH_BURST),
                              .rate = tw_min(tw_ceil_div(bursts, tiles), TW_MOST_BURSTS_AT_ONCE)};
}

// False if it was interrupted.
TW_INLINE bool multiply_group(const tw_conv_problem *p, variant v, const tw_conv_item *band, tw_index group,
                              char *scratch) {
  const tw_conv_layer *layer = &p->layer;
  const tw_conv_blocks *blocks = &p->blocks;
  const tw_index out_size = v.facts->out_size, sum_size = v.facts->sum_size;
  const char *input = p->input + band->image * layer->input_stride_batch;
  char *out = p->out + band->image * layer->out_stride_batch + band->y.first * layer->y.out_stride +
              band->x.first * layer->x.out_stride + group * layer->filters * out_size;
  pass pass = {
      .band = band,
      .block = {group, tw_block_at(0, blocks->tap_rows, layer->y.taps),
                tw_block_at(0, blocks->tap_columns, layer->x.taps), tw_block_at(0, blocks->kc, layer->channels)},
      .is_first = true,
      .panels = scratch + blocks->panel_offset,
  };
  filter_block *block = &pass.block;
  TW_ROLLED
  for (uintptr_t depth = 0;; pass.is_first = false) {
    pass.is_last = block->rows.end == layer->y.taps && block->columns.end == layer->x.taps &&
                   block->channels.end == layer->channels;
    const char *origin = input + (group * layer->channels + block->channels.first) * layer->input_stride_channel;
    pass.input = v.bits & TW_COPIES_INPUT ? copy_band(layer, v, origin, band, *block, scratch)
                                          : (source){origin, layer->y, layer->x};
    TW_ROLLED
    for (tw_index first = band->filters.first; first < band->filters.end; first = block->filters.end) {
      block->filters = tw_block_at(first, blocks->nc, band->filters.end);
      pass.filter = v.bits & TW_PACKS_FILTER ? pack_block(scratch + blocks->filter_offset, p->filter, layer, v, *block)
                                             : find_block(p->filter, layer, v, *block);
      pass.sums = pass.out = (image){out + first * out_size, layer->y.out_stride, layer->x.out_stride};
      if (v.facts->converts_sums && !(pass.is_first && pass.is_last)) {
        const tw_index pixel = tw_length(band->filters) * sum_size;
        pass.sums = (image){scratch + blocks->sums_offset + (first - band->filters.first) * sum_size,
                            tw_length(band->x) * pixel, pixel};
      }
      tw_prefetch_state prefetch = {.next_blocks = v.bits & TW_PREFETCHES_FILTER,
                                    .fills_l1 = v.bits & TW_PREFETCHES_FILTER_STEPS, .distance = TW_PANEL_AHEAD};
      if (prefetch.next_blocks) prefetch.rhs = next_weights(p, v, &pass);
      multiply_band(p, v, &pass, &prefetch);
    }
    if (pass.is_last) return true;
    const uintptr_t before = depth;
    depth += tw_length(block->rows) * tw_length(block->columns) * tw_length(block->channels);
    if (tw_interrupted(p->interrupt, before, depth, scratch)) return false;
    *block = deeper(p, *block);
  }
}

void tw_pack_conv_filter(char *packed, const char *filter, const tw_conv_layer *layer, const tw_facts *facts,
                         const tw_conv_code *code) {
  const variant v = {facts, facts->kernels, code};
  filter_block block = {0, {0, layer->y.taps}, {0, layer->x.taps}, {0, layer->channels}, {0, layer->filters}};
  TW_ROLLED
  for (; block.group < layer->groups; ++block.group) {
    pack_block(packed + block.group * tw_group_bytes(v.kernel, layer), filter, layer, v, block);
  }
}

void tw_dense_conv_workgroup(const tw_conv_problem *problem, tw_index id, tw_index count, char *scratch,
                             const tw_facts *facts, const tw_conv_code *code, tw_index bits, uint32_t flags) {
  const tw_conv_problem p = *problem;
  const variant v = {facts, facts->kernels, code, bits, flags};
  tw_conv_item band;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_conv_item(&band, &p, number); number += count) {
    TW_ROLLED
    for (tw_index group = band.groups.first; group < band.groups.end; ++group) {
      if (!multiply_group(&p, v, &band, group, scratch)) return;
    }
  }
}
