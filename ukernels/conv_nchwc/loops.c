// A convolution of blocked channels, as products of matrices where they lie.
//
// Along a row of the filter, taps and channels follow each other in both the input and the filter. So they are the K
// of one product, whose rows are the pixels of one row of the output.
#include "conv_nchwc/tiles.h"

enum { SIZE = sizeof(float) };

// The other two axes of the sum: the blocks of channels, and the rows of the filter.
typedef struct {
  tw_index count, input_stride, filter_stride;
} summed_axis;

void tw_conv_nchwc(const void *input, tw_index input_offset, tw_index input_stride_image, tw_index input_stride_block,
                   tw_index input_stride_row, const void *filter, tw_index filter_offset,
                   tw_index filter_stride_out_block, tw_index filter_stride_block, tw_index filter_stride_row,
                   void *out, tw_index out_offset, tw_index out_stride_image, tw_index out_stride_block,
                   tw_index out_stride_row, tw_index N, tw_index out_blocks, tw_index OH, tw_index OW, tw_index blocks,
                   tw_index FH, tw_index FW, int32_t k0, int32_t c0, int32_t stride_y, int32_t stride_x, uint32_t flags,
                   const uint64_t *cpu_data) {
  const bool is_empty = blocks == 0 || FH == 0 || FW == 0 || c0 == 0;
  if (!tw_takes_nchwc(flags) || (is_empty && flags & TW_ACCUMULATE)) return;
  const uint64_t cpu = cpu_data[0];
  const summed_axis channels = {is_empty ? 1 : blocks, input_stride_block, filter_stride_block};
  const summed_axis rows = {is_empty ? 1 : FH, input_stride_row, filter_stride_row};
  // Sums stay in registers along the longer one, and pass through the output along the other.
  const summed_axis inner = blocks > FH ? channels : rows, outer = blocks > FH ? rows : channels;
  TW_ROLLED
  for (tw_index image = 0; image < N; ++image) {
    TW_ROLLED
    for (tw_index out_block = 0; out_block < out_blocks; ++out_block) {
      const tw_index weights = filter_offset + out_block * filter_stride_out_block;
      TW_ROLLED
      for (tw_index y = 0; y < OH; ++y) {
        const tw_index pixels = input_offset + image * input_stride_image + y * stride_y * input_stride_row;
        const tw_index sums = out_offset + image * out_stride_image + out_block * out_stride_block + y * out_stride_row;
        char *row = (char *)out + sums * SIZE;
        TW_ROLLED
        for (tw_index term = 0; term < outer.count; ++term) {
          tw_block block = {
              .rows = OW,
              .columns = k0,
              .depth = is_empty ? 0 : FW * c0,
              .lhs = (const char *)input + (pixels + term * outer.input_stride) * SIZE,
              .lhs_row_stride = (tw_index)stride_x * c0 * SIZE,
              .lhs_step_stride = SIZE,
              .rhs = (const char *)filter + (weights + term * outer.filter_stride) * SIZE,
              .rhs_column_stride = SIZE,
              .rhs_step_stride = k0 * SIZE,
              .short_k = true,
              .reduce_count = inner.count,
              .lhs_reduce_stride = inner.input_stride * SIZE,
              .rhs_reduce_stride = inner.filter_stride * SIZE,
              .output = {.addend = term || flags & TW_ACCUMULATE ? row : NULL, .addend_stride = k0 * SIZE,
                         .out = row, .out_stride = k0 * SIZE},
          };
          tw_cover_nchwc(&block, k0, cpu);
        }
      }
    }
  }
}
