// The entry points of tilewright/gemm.h that multiply.
#include "gemm_arguments.h"

// Unless each axis steps past all that the shorter steps cover, two elements may have one address.
static bool may_overlap_itself(matrix x, const tw_problem *p, tw_index size) {
  const uint64_t steps[] = {magnitude(x.across), magnitude(x.down), magnitude(x.next)};
  const tw_index extents[] = {p->n, p->m, p->batch};
  for (int axis = 0; axis < 3; ++axis) {
    uint64_t covered = size;
    for (int other = 0; other < 3; ++other) {
      if (other != axis && steps[other] <= steps[axis]) covered += steps[other] * (extents[other] - 1);
    }
    if (extents[axis] > 1 && steps[axis] < covered) return true;
  }
  return false;
}

// Views of one array may interleave, so this finds only those that start together.
static bool overwrites_input(const gemm_job *job) {
  const tw_problem *p = &job->problem;
  const matrix out = job->out, addend = job->addend;
  if (p->k && (out.data == job->lhs.data || out.data == job->rhs.data)) return true;
  const bool is_same_view = job->types.out_size == job->types.family->numbers.sum_size &&
                            (p->m == 1 || out.down == addend.down) && (p->n == 1 || out.across == addend.across) &&
                            (p->batch == 1 || out.next == addend.next);
  return out.data == addend.data && !is_same_view;
}

static bool is_empty(const gemm_job *job) { return !job->problem.m || !job->problem.n || !job->problem.batch; }

static int32_t read_arguments(gemm_job *job, const tw_gemm_args *args) {
  if (!args || args->threads < 0) return TW_BAD_ARGUMENT;
  const tw_gemm_batch batch = args->batch ? *args->batch : (tw_gemm_batch){.count = 1};
  const tw_index m = args->m, n = args->n, k = args->k, count = batch.count;
  job->problem = (tw_problem){.m = m, .n = n, .k = k, .batch = count};
  job->addend = (matrix){0}, job->weights_kernel = -1, job->scaling = NULL;
  TRY(tw_find_types(&job->types, args->flags, args->epilogue));
  const tw_facts *sizes = &job->types.family->numbers;
  const tw_gemm_input out = {args->out.data, args->out.row_stride, args->out.column_stride};
  TRY(read_matrix(&job->lhs, args->lhs, batch.lhs_stride, m, k, count, sizes->lhs_size));
  TRY(read_matrix(&job->out, out, batch.out_stride, m, n, count, job->types.out_size));
  TRY(args->weights ? tw_read_weights(job, args->weights)
                    : read_matrix(&job->rhs, args->rhs, batch.rhs_stride, k, n, count, sizes->rhs_size));
  if (args->addend.data) {
    TRY(read_matrix(&job->addend, args->addend, batch.addend_stride, m, n, count, sizes->sum_size));
  }
  if (k > job->types.most_depth) return TW_BAD_SIZE;
  if (is_empty(job)) return TW_DONE;
  TRY(tw_copy_steps(&job->problem.epilogue, args->epilogue, args->flags, job->out.data));
  const bool overlaps = may_overlap_itself(job->out, &job->problem, job->types.out_size) || overwrites_input(job);
  return overlaps ? TW_BAD_ARGUMENT : TW_DONE;
}

TW_PUBLIC int32_t tw_gemm(const tw_gemm_args *args) {
  gemm_job job;
  TRY(read_arguments(&job, args));
  return is_empty(&job) || tw_run_gemm(&job, args->threads ?: tw_threads()) ? TW_DONE : TW_NO_SCRATCH;
}

static tw_index unaligned_scratch(const gemm_job *job) { return job->scratch ? job->scratch + TW_CACHE_LINE : 0; }

TW_PUBLIC int32_t tw_gemm_part(const tw_gemm_args *args, tw_index id, tw_index count, void *scratch,
                               tw_index scratch_size) {
  gemm_job job;
  TRY(read_arguments(&job, args));
  if (id < 0 || id >= count) return TW_BAD_ARGUMENT;
  if (is_empty(&job)) return TW_DONE;
  tw_plan_gemm(&job, count);
  if (job.scratch && (!scratch || scratch_size < unaligned_scratch(&job))) return TW_NO_SCRATCH;
  tw_gemm_workgroup(&job, id, count, (char *)tw_round_up((tw_index)scratch, TW_CACHE_LINE));
  return TW_DONE;
}

TW_PUBLIC tw_index tw_gemm_scratch_size(const tw_gemm_args *args, tw_index count) {
  gemm_job job;
  if (read_arguments(&job, args) || is_empty(&job) || count < 1) return 0;
  tw_plan_gemm(&job, count);
  return unaligned_scratch(&job);
}

TW_PUBLIC const char *tw_gemm_tile(const tw_gemm_args *args) {
  gemm_job job;
  if (read_arguments(&job, args) || is_empty(&job)) return NULL;
  tw_plan_gemm(&job, args->threads ?: tw_threads());
  return job.kernel->name;
}
