// What the quantised entry points and their kernels agree on. Strides count bytes.
#ifndef TW_QUANTIZED_H
#define TW_QUANTIZED_H

#include "problem.h"

// A long sum is made of segments of this depth, each summed from zero. A single float32 sum would stop growing
// at 2^24 times its terms.
enum { TW_SEGMENT = 4096 };

typedef struct {
  tw_index rows, columns, depth;
  // The part of the depth to sum now. Only a region of one tile may take several calls, in order, with the same
  // scratch memory, and split at multiples of TW_SEGMENT. The last one writes the output.
  tw_index depth_start, depth_end;
  const char *lhs;
  tw_index lhs_row_stride, lhs_depth_stride;
  const char *rhs;  // the first of the panels
  tw_output output;
  char *scratch;
  tw_index scratch_size;  // TW_QUANTIZED_LEAST_SCRATCH or more
} tw_quantized_region;

// `flags` is as for a tw_kernel. It and `block` are scalars so that the linker can fold them.
typedef void tw_quantized_kernel(const tw_quantized_region *region, tw_index block, uint32_t flags);

// The kernel for a product with this many rows, or null if `types` is no quantised product.
tw_quantized_kernel *tw_select_quantized(uint32_t types, tw_index rows, uint64_t cpu);

// The bits of a weight's code, or 0 if `types` is no quantised product.
int tw_quantized_bits(uint32_t types);

// Work items id, id + count and so on, each block_m × block_n × block_k of one product in the batch.
// With block_k below k, one thread must take all items in order. `rhs_stride_n` is from panel to panel.
void tw_quantized_workgroup(const tw_problem *problem, tw_index id, tw_index count, char *scratch,
                            tw_index scratch_size, tw_quantized_kernel *kernel, tw_index block, uint32_t flags);

#endif
