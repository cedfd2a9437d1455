// out = epilogue(lhs @ rhs + addend), blocked for the caches. Strides count elements, and may be negative or zero.
#ifndef TILEWRIGHT_GEMM_H
#define TILEWRIGHT_GEMM_H

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// Element (i, j) is at data + i * row_stride + j * column_stride.
typedef struct {
  const void *data;
  tw_index row_stride, column_stride;
} tw_gemm_input;

typedef struct {
  void *data;
  tw_index row_stride, column_stride;
} tw_gemm_output;

typedef struct {
  tw_index count, lhs_stride, rhs_stride, addend_stride, out_stride;
} tw_gemm_batch;

// Leave at zero what you do not use.
typedef struct {
  // A product such as TW_F32F32F32, the epilogue's steps, and TW_OUTPUT to store another type.
  uint32_t flags;
  tw_index m, n, k;
  tw_gemm_input lhs, rhs;
  tw_gemm_output out;    // it overlaps no input, except that it may be the addend
  tw_gemm_input addend;  // of the type of the sums
  const void *weights;   // from tw_gemm_pack_weights, in place of rhs. A whole batch shares them
  const tw_epilogue *epilogue;
  const tw_gemm_batch *batch;
  tw_index threads;  // the most that tw_gemm uses, in place of tw_threads()
} tw_gemm_args;

// With the library's threads and scratch memory.
int32_t tw_gemm(const tw_gemm_args *args);

// With yours: part `id` of `count`, from 0. The parts can run at once, each with `scratch` of its own.
int32_t tw_gemm_part(const tw_gemm_args *args, tw_index id, tw_index count, void *scratch, tw_index scratch_size);

// Bytes for each of `count` parts, at any alignment, and never more than TW_GEMM_MAX_SCRATCH. It is 0 if they need
// none, or would be refused.
tw_index tw_gemm_scratch_size(const tw_gemm_args *args, tw_index count);
#define TW_GEMM_MAX_SCRATCH (4 << 20)

// The name of the tile that tw_gemm would run, or null if it would run none.
const char *tw_gemm_tile(const tw_gemm_args *args);

// Bytes of a packed k×n rhs, at any alignment, or 0 if packing would be refused. The layout belongs to this build of
// the library and this kind of CPU.
tw_index tw_gemm_weights_size(uint32_t flags, tw_index n, tw_index k);
int32_t tw_gemm_pack_weights(uint32_t flags, tw_index n, tw_index k, const tw_gemm_input *rhs, void *weights,
                             tw_index weights_size);

#ifdef __cplusplus
}
#endif

#endif
