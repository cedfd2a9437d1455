// A dense product whose arguments have been checked: from its plan to its end.
#ifndef TW_GEMM_JOB_H
#define TW_GEMM_JOB_H

#include <tilewright/gemm.h>

#include "gemm_code.h"

// Its strides count bytes.
typedef struct {
  char *data;
  tw_index down, across, next;
} matrix;

// BLAS's out = alpha * sums + beta * out, for `count` elements that are `stride` bytes apart in `out`.
typedef struct scaling {
  void (*apply)(const struct scaling *, char *out, tw_index stride, const char *sums, tw_index count);
  double alpha, beta;
} scaling;

typedef struct {
  gemm_types types;
  matrix lhs, rhs, addend, out;
  tw_index weights_kernel;  // negative unless rhs is prepacked. Its `across` is then the bytes of a column
  const scaling *scaling;   // unless null, it replaces the epilogue
  tw_problem problem;       // the caller fills in its sizes and its epilogue, and leaves the rest zero

  // From tw_plan_gemm.
  const kernel_entry *kernel;
  shared_workgroup *function;
  tw_index variant, items, threads, cycles, scratch;
  tw_index stage_offset;  // in scratch memory, or negative if the kernels store to `out`
} gemm_job;

// The output has at least one element.
void tw_plan_gemm(gemm_job *, tw_index threads);

// A `workgroup` of the pool.
void tw_gemm_workgroup(const void *gemm_job, tw_index id, tw_index count, char *scratch);

// Plans it and runs it in the pool. False if there is no memory.
bool tw_run_gemm(gemm_job *, tw_index threads);

// Makes `weights` the job's rhs. Returns a status.
int32_t tw_read_weights(gemm_job *, const void *weights);

#endif
