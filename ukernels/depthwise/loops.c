// Walks a depthwise layer a row of the output at a time, and keeps the lines that its kernel reads the input through.
#include "depthwise/plan.h"

// In place of a column's offset: it lies in the padding.
#define OUTSIDE INTPTR_MIN

enum { ENTRIES_AT_ONCE = 32 / sizeof(char *) };

// A work item's channels, in one operand.
typedef struct {
  tw_index count, stride, size;
  tw_index readable;  // what a kernel may read: the count, or N0 if that is more
} channel_run;

TW_INLINE bool is_copied(channel_run run) { return run.count < run.readable || run.stride != run.size; }

TW_INLINE void copy_element(char *to, const char *from, tw_index size) {
  if (size == 1) __builtin_memcpy(to, from, 1);
  else if (size == 2) __builtin_memcpy(to, from, 2);
  else if (size == 4) __builtin_memcpy(to, from, 4);
  else __builtin_memcpy(to, from, 8);
}

TW_INLINE void copy_channels(char *to, const char *from, channel_run run) {
  TW_ROLLED
  for (tw_index channel = 0; channel < run.count; ++channel, from += run.stride) {
    copy_element(to + channel * run.size, from, run.size);
  }
}

// In whole vectors, so it may go on to the end of a cache line.
TW_INLINE void fill(char *to, tw_index bytes, uint32_t word) {
  TW_ROLLED
  for (tw_index at = 0; at < bytes; at += 32) TW_STORE(uint32_t, to + at, TW_SPLAT(uint32_t, 8, word));
}

TW_INLINE void find_columns(tw_index *columns, tw_index entries, const tw_conv_axis *x, tw_index first_pixel) {
  const tw_index step = tw_line_step(x);
  tw_index start = first_pixel * x->stride - x->padding, tap = 0;
  TW_ROLLED
  for (tw_index entry = 0; entry < entries; ++entry) {
    const tw_index column = start + tap * x->dilation;
    columns[entry] = (uintptr_t)column < (uintptr_t)x->inputs ? column * x->input_stride : OUTSIDE;
    if (++tap == step) tap = 0, start += x->stride;
  }
}

// The tables have room for whole vectors. A `row` of null lies in the padding.
TW_INLINE void point_at_row(const char **line, const tw_index *columns, tw_index entries, const char *row,
                            const char *padding) {
  const __auto_type is_padding = TW_SPLAT(tw_index, ENTRIES_AT_ONCE, row ? 0 : -1);
  TW_ROLLED
  for (tw_index entry = 0; entry < entries; entry += ENTRIES_AT_ONCE) {
    const __auto_type offsets = TW_LOAD(tw_index, ENTRIES_AT_ONCE, columns + entry);
    TW_STORE(tw_index, line + entry, (offsets == OUTSIDE) | is_padding ? (tw_index)padding : offsets + (tw_index)row);
  }
}

TW_INLINE void point_at_copy(const char **line, tw_index entries, const char *padding, channel_run run, char *copy,
                             tw_index pixel_size) {
  TW_ROLLED
  for (tw_index entry = 0; entry < entries; ++entry, copy += pixel_size) {
    if (line[entry] == padding) continue;
    copy_channels(copy, line[entry], run);
    line[entry] = copy;
  }
}

TW_INLINE void copy_filter(char *to, const char *filter, const tw_conv_layer *layer, channel_run run) {
  TW_ROLLED
  for (tw_index y = 0; y < layer->y.taps; ++y) {
    TW_ROLLED
    for (tw_index x = 0; x < layer->x.taps; ++x, to += run.readable * run.size) {
      copy_channels(to, filter + y * layer->y.filter_stride + x * layer->x.filter_stride, run);
    }
  }
}

void tw_pack_depthwise_filter(char *to, const char *filter, const tw_conv_layer *layer, tw_index element_size) {
  const channel_run all = {layer->groups, layer->filter_stride_filter, element_size, layer->groups};
  copy_filter(to, filter, layer, all);
}

TW_INLINE void use_filter(tw_depthwise_row *row, const tw_conv_problem *p, tw_index first_channel, channel_run run,
                          char *copy) {
  row->filter = p->filter + first_channel * run.stride;
  row->filter_stride_y = p->layer.y.filter_stride, row->filter_stride_x = p->layer.x.filter_stride;
  if (!is_copied(run)) return;
  copy_filter(copy, row->filter, &p->layer, run);
  row->filter = copy, row->filter_stride_x = run.readable * run.size;
  row->filter_stride_y = row->taps_x * row->filter_stride_x;
}

// How many lines the next row of the output does not share with this one.
TW_INLINE tw_index new_lines_in_each_row(const tw_conv_axis *y) {
  const tw_index passed = tw_quotient(y->stride, y->dilation);
  return passed * y->dilation == y->stride ? tw_min(passed, y->taps) : y->taps;
}

// Where the variant is known only at run time, the commonest two have code of their own.
TW_INLINE void run_kernel(tw_depthwise_kernel *kernel, const tw_depthwise_row *row, uint32_t flags, tw_index variant) {
  const tw_index unrolling = variant >> TW_TAPS_Y_SHIFT << TW_TAPS_Y_SHIFT;
  if (__builtin_constant_p(variant)) {
    tw_run_unrolled(kernel, row, flags, variant);
  } else if (unrolling == tw_unrolling(3, 3, 1)) {
    kernel(row, flags, 3, 3, 1);
  } else if (unrolling == tw_unrolling(3, 3, 2)) {
    kernel(row, flags, 3, 3, 2);
  } else {
    kernel(row, flags, 0, 0, 0);
  }
}

void tw_depthwise_items(const tw_conv_problem *p, tw_index id, tw_index count, char *scratch,
                        tw_depthwise_kernel *kernel, tw_index m0, tw_index n0, tw_index input_size,
                        tw_index filter_size, tw_index out_size, uint32_t flags, tw_index variant) {
  const tw_conv_layer *layer = &p->layer;
  const tw_depthwise_scratch at = tw_lay_out_depthwise(layer, &p->blocks, n0, input_size, filter_size);
  const tw_index height = layer->y.taps, new_lines = new_lines_in_each_row(&layer->y);
  tw_line *lines = (tw_line *)scratch;
  tw_index *columns = (tw_index *)(scratch + at.columns);
  char *padding = scratch + at.padding;
  fill(padding, at.filter - at.padding, tw_padding_word(layer->padding_value, input_size));
  // The lanes past the last channel are never stored, but whatever lay there could be subnormal, and so slow.
  if (layer->groups < n0) fill(scratch + at.filter, at.size - at.filter, 0);

  tw_conv_item item;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_conv_item(&item, p, number); number += count) {
    const tw_index first = item.groups.first, channels = tw_length(item.groups), readable = tw_max(channels, n0);
    const channel_run input = {channels, layer->input_stride_channel, input_size, readable};
    const channel_run filter = {channels, layer->filter_stride_filter, filter_size, readable};
    const char *image = p->input + item.image * layer->input_stride_batch + first * input.stride;
    tw_depthwise_row row = {
        .lines = lines,
        .taps_y = height,
        .taps_x = layer->x.taps,
        .step = tw_line_step(&layer->x),
        .pixels = tw_length(item.x),
        .channels = channels,
        .output = {.out_stride = layer->x.out_stride, .epilogue = p->epilogue, .batch = item.image,
                   .first_column = first},
    };
    use_filter(&row, p, first, filter, scratch + at.filter);
    const tw_index entries = tw_line_entries(&layer->x, tw_round_up(row.pixels, m0));
    find_columns(columns, entries, &layer->x, item.x.first);

    tw_index oldest = 0;
    TW_ROLLED
    for (tw_index y = item.y.first, kept = 0; y < item.y.end; ++y, kept = height - new_lines) {
      TW_ROLLED
      for (tw_index tap = 0; tap < height; ++tap) {
        if (tap < kept) {
          lines[tap] = lines[tap + new_lines];
          continue;
        }
        const char **line = (const char **)(scratch + at.lines + oldest * at.line_size);
        const tw_index from = tw_input_of(&layer->y, y, tap);
        const bool is_inside = (uintptr_t)from < (uintptr_t)layer->y.inputs;
        point_at_row(line, columns, entries, is_inside ? image + from * layer->y.input_stride : NULL, padding);
        if (is_copied(input)) {
          char *copy = scratch + at.input + oldest * entries * at.pixel_size;
          point_at_copy(line, entries, padding, input, copy, at.pixel_size);
        }
        lines[tap] = line;
        oldest = oldest + 1 < height ? oldest + 1 : 0;
      }
      row.output.first_row = y * layer->x.outputs + item.x.first;
      row.output.out = p->out + item.image * layer->out_stride_batch + y * layer->y.out_stride +
                       item.x.first * layer->x.out_stride + first * out_size;
      run_kernel(kernel, &row, flags, variant);
    }
  }
}
