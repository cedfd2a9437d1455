// out = epilogue(lhs @ weights), for float lhs and out and block-quantised weights. Strides of floats count elements.
#ifndef TILEWRIGHT_QUANTIZED_H
#define TILEWRIGHT_QUANTIZED_H

#include "gemm.h"

#ifdef __cplusplus
extern "C" {
#endif

// In all of these, `format` is a TW_FORMAT_ value from kernels.h. Weights start on a multiple of 4 bytes, and are read
// fastest from one of 64. They are the same on every CPU.

// Bytes of k×n weights, or -1 if they would be refused. `block` is ignored by a format that has its own.
tw_index tw_qgemm_weights_size(uint32_t format, tw_index n, tw_index k, tw_index block);

// From and to n rows of a GGUF tensor, which are `row_bytes` apart. Bits only move.
int32_t tw_qgemm_import(uint32_t format, tw_index n, tw_index k, const void *rows, tw_index row_bytes, void *weights,
                        tw_index weights_size);
int32_t tw_qgemm_export(uint32_t format, tw_index n, tw_index k, const void *weights, void *rows, tw_index row_bytes);

// For a format with no block of its own: from k×n codes of a byte each, with n scales and n zero points for each
// block. `zero_points` may be null. If the format cannot hold them exactly, the result is TW_BAD_WEIGHTS and `weights`
// is junk.
int32_t tw_qgemm_import_codes(uint32_t format, tw_index n, tw_index k, tw_index block, const tw_gemm_input *codes,
                              const float *scales, const float *zero_points, void *weights, tw_index weights_size);

// Leave at zero what you do not use.
typedef struct {
  // A format, what lhs is multiplied as (TW_S8 or TW_F32), and the epilogue's flags.
  uint32_t flags;
  tw_index m, n, k;
  tw_gemm_input lhs;
  const void *weights;
  tw_index block;
  float *out;  // it overlaps no input
  tw_index out_stride;
  tw_index threads;  // the most that tw_qgemm uses, in place of tw_threads()
  const tw_epilogue *epilogue;
} tw_qgemm_args;

// With the library's threads and scratch memory.
int32_t tw_qgemm(const tw_qgemm_args *args);

// With yours: part `id` of `count`, from 0. The parts can run at once, each with TW_QGEMM_SCRATCH bytes of its own.
int32_t tw_qgemm_part(const tw_qgemm_args *args, tw_index id, tw_index count, void *scratch, tw_index scratch_size);
#define TW_QGEMM_SCRATCH ((4 << 20) + 64)

// The name of the tile that tw_qgemm would run, or null if it would run none.
const char *tw_qgemm_tile(const tw_qgemm_args *args);

#ifdef __cplusplus
}
#endif

#endif
