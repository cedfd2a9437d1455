// Variants store to a row-major output, and have only the epilogues that were asked for at the export: a set for each
// would be a hundred times the code. Any other product stores its sums in a staging buffer in scratch memory, "the
// stage" below, one work item at a time. They are finished from there while they are in cache.
#include "gemm_job.h"

#include <string.h>

#include "threads.h"

enum { MOST_STAGE_BYTES = 1 << 20, LEAST_STAGE_BYTES = 16 << 10 };
_Static_assert(TW_GEMM_MAX_SCRATCH <= TW_MOST_SCRATCH, "the pool's threads have no more");

static tw_layout layout_of(matrix x, tw_index rows, tw_index columns, tw_index size) {
  return tw_layout_of(rows, columns, x.down, x.across, size);
}

static matrix transposed(matrix x) { return (matrix){x.data, x.across, x.down, x.next}; }

// Makes one taller product of a batch that shares its rhs, if the rows of the others go on evenly.
static void fold_into_rows(gemm_job *job) {
  tw_problem *p = &job->problem;
  matrix *const others[] = {&job->lhs, &job->addend, &job->out};
  if (p->batch == 1 || job->rhs.next || job->types.follows_rows) return;
  for (tw_index i = 0; p->m > 1 && i < TW_COUNT(others); ++i) {
    if (others[i]->next != p->m * others[i]->down) return;
  }
  for (tw_index i = 0; p->m == 1 && i < TW_COUNT(others); ++i) others[i]->down = others[i]->next;
  p->m *= p->batch, p->batch = 1;
}

// A bias is an addend whose rows are all the same, and any variant takes an addend.
static void add_bias_first(gemm_job *job) {
  if (!(job->types.flags & TW_BIAS) || job->addend.data) return;
  job->addend = (matrix){(char *)job->problem.epilogue.bias, .across = job->types.family->numbers.sum_size};
  job->types.flags &= ~TW_BIAS, job->types.column_steps &= ~TW_BIAS;
}

static void transpose_if_it_pays(gemm_job *job) {
  tw_problem *p = &job->problem;
  const family *family = job->types.family;
  const tw_layout lhs_layout = layout_of(job->lhs, p->m, p->k, family->numbers.lhs_size);
  // An operand for each column would become one for each row, which only an addend can be.
  const bool may_add_bias = job->types.column_steps == TW_BIAS && !job->addend.data &&
                            (p->n == 1 || (lhs_layout == TW_COLUMN_MAJOR && p->m >= p->n));
  if (!family->may_transpose || (job->types.column_steps && !may_add_bias) || job->weights_kernel >= 0) return;
  if (!tw_transposing_pays(p->m, p->n, p->k, lhs_layout, layout_of(job->out, p->m, p->n, job->types.out_size))) return;
  add_bias_first(job);
  const matrix lhs = job->lhs;
  const tw_index m = p->m;
  job->lhs = transposed(job->rhs), job->rhs = transposed(lhs), p->m = p->n, p->n = m;
  job->addend = transposed(job->addend), job->out = transposed(job->out);
}

static bool has_rows(matrix x, const tw_problem *p, tw_index size) {
  return layout_of(x, p->m, p->n, size) == TW_ROW_MAJOR;
}

static bool keeps_sums(const gemm_job *job) { return job->types.flags == TW_OUTPUT(job->types.family->sum_code); }

// Cuts the work items down to what the stage holds. They stay whole tiles, so no bit of the result changes.
static void add_stage(gemm_job *job, const gemm_code *code) {
  enum { FEWEST_TILES_DOWN = 4, SHORT_K = 128, ROWS_FOR_EACH_PACKING = 256 };
  tw_problem *p = &job->problem;
  tw_blocks *blocks = &p->blocks;
  const tw_index size = job->types.family->numbers.sum_size, m0 = code->facts->m0, n0 = code->facts->n0;
  // Each item reads or packs its columns of rhs again, which costs nothing if they are in cache.
  tw_index bytes = code->plan.choice.strategy == TW_BY_DIRECT ? LEAST_STAGE_BYTES : MOST_STAGE_BYTES;
  // With few multiplies for each sum, it matters more that the stage stays in L2.
  if (p->k <= SHORT_K) bytes = tw_min(bytes, tw_l2(job->types.family->set.facts.core) / 4);
  // A lhs that stays packed may leave less room.
  bytes = tw_min(bytes, TW_GEMM_MAX_SCRATCH - job->scratch - 3 * TW_CACHE_LINE);
  const tw_index most = bytes / size,
                 least_rows = code->plan.packs_rhs ? ROWS_FOR_EACH_PACKING : FEWEST_TILES_DOWN * m0;
  const tw_index widest = tw_max(most / (tw_min(p->m, least_rows) * n0), 1) * n0;
  blocks->item_n = tw_min(blocks->item_n, blocks->keeps_lhs ? widest : tw_min(blocks->nc, widest));
  const tw_index width = tw_min(blocks->item_n, p->n);
  if (blocks->item_m > most / width) blocks->item_m = tw_even_block(blocks->item_m, most / width, m0);
  const tw_index sums = tw_min(blocks->item_m, p->m) * width;
  blocks->item_batch = tw_min(blocks->item_batch, tw_max(most / sums, 1));
  p->out_stride_m = width * size, p->out_stride_batch = sums * size;
  job->items = tw_item_count(blocks, p->m, p->n, p->batch);
  job->stage_offset = tw_round_up(job->scratch, TW_CACHE_LINE);
  job->scratch = job->stage_offset + blocks->item_batch * sums * size;
}

void tw_plan_gemm(gemm_job *job, tw_index threads) {
  tw_problem *p = &job->problem;
  const tw_facts *sizes = &job->types.family->numbers;
  fold_into_rows(job);
  transpose_if_it_pays(job);
  const tw_layout rhs_layout = tw_rhs_layout_of(p->k, p->n, job->rhs.down, job->rhs.across, sizes->rhs_size);
  const tw_request request = {
      .m = p->m, .n = p->n, .k = p->k, .batch = p->batch,
      .lhs_layout = layout_of(job->lhs, p->m, p->k, sizes->lhs_size),
      .rhs_layout = job->weights_kernel >= 0 ? TW_PREPACKED : rhs_layout,
      .threads = tw_min(threads, MOST_THREADS),
  };
  const bool adds_rows = !job->addend.data || has_rows(job->addend, p, sizes->sum_size);
  const bool stores_directly = !job->scaling && adds_rows && has_rows(job->out, p, job->types.out_size);
  const gemm_code *code = tw_code_for(&job->types, stores_directly && !keeps_sums(job), &request, job->weights_kernel);
  if (!code->is_fused) add_bias_first(job);
  const tw_plan *plan = &code->plan;
  job->kernel = code->kernel, job->function = code->function, job->variant = plan->variant;
  job->items = plan->items, job->threads = plan->threads, job->cycles = plan->cycles, job->scratch = plan->scratch;
  p->blocks = plan->blocks, p->reduce_count = 1;
  p->lhs = job->lhs.data, p->rhs = job->rhs.data, p->addend = job->addend.data, p->out = job->out.data;
  p->lhs_stride_m = job->lhs.down, p->lhs_stride_k = job->lhs.across, p->lhs_stride_batch = job->lhs.next;
  p->rhs_stride_k = job->rhs.down, p->rhs_stride_n = job->rhs.across, p->rhs_stride_batch = job->rhs.next;
  p->addend_stride_m = job->addend.down, p->addend_stride_batch = job->addend.next;
  p->out_stride_m = job->out.down, p->out_stride_batch = job->out.next;
  job->stage_offset = -1;
  if (!stores_directly || !(keeps_sums(job) || code->is_fused)) add_stage(job, code);
}

static void multiply(const gemm_job *job, const tw_problem *p, tw_index id, tw_index count, char *scratch) {
  job->function(p, id, count, scratch, job->kernel->pack_lhs, job->kernel->pack_rhs,
                job->types.family->numbers.rhs_size, job->variant);
}

static matrix from(matrix x, tw_index index, tw_index row, tw_index column) {
  x.data = (char *)((uintptr_t)x.data + index * x.next + row * x.down + column * x.across);
  return x;
}

TW_INLINE void copy_elements(matrix to, matrix source, tw_index rows, tw_index columns, size_t size) {
  for (tw_index i = 0; i < rows; ++i) {
    for (tw_index j = 0; j < columns; ++j) memcpy(from(to, 0, i, j).data, from(source, 0, i, j).data, size);
  }
}

// It writes along memory.
static void copy(matrix to, matrix source, tw_index rows, tw_index columns, tw_index size) {
  if (__builtin_labs(to.down) < __builtin_labs(to.across)) {
    return copy(transposed(to), transposed(source), columns, rows, size);
  }
  if (size == 1) return copy_elements(to, source, rows, columns, 1);
  if (size == 2) return copy_elements(to, source, rows, columns, 2);
  if (size == 4) return copy_elements(to, source, rows, columns, 4);
  copy_elements(to, source, rows, columns, 8);
}

// `at` has the place of the sums in the product, and their size.
static void apply_epilogue(const gemm_job *job, matrix out, matrix sums, tw_item at) {
  const tw_output output = {.out = out.data, .out_stride = out.down, .epilogue = job->problem.epilogue,
                            .batch = at.first, .first_row = at.row, .first_column = at.column};
  job->types.family->finish(&output, job->types.flags, sums.data, sums.down / sums.across, at.rows, at.columns);
}

// Copies go by squares of this size, whose lines on both sides stay in L1.
enum { SQUARE = 32 };
#define FOR_EACH_SQUARE(item)                                                         \
  for (tw_index i = 0, rows; (rows = tw_min(item.rows - i, SQUARE)) > 0; i += SQUARE) \
    for (tw_index j = 0, columns; (columns = tw_min(item.columns - j, SQUARE)) > 0; j += SQUARE)

// Of the item's first product.
static void finish(const gemm_job *job, matrix out, matrix sums, tw_item item) {
  const tw_index size = job->types.out_size;
  if (job->scaling) {
    for (tw_index i = 0; i < item.rows; ++i) {
      job->scaling->apply(job->scaling, from(out, 0, i, 0).data, out.across, from(sums, 0, i, 0).data, item.columns);
    }
  } else if (has_rows(out, &job->problem, size)) {
    apply_epilogue(job, out, sums, item);
  } else {
    double room[SQUARE * SQUARE];
    const matrix results = {(char *)room, SQUARE * size, size};
    FOR_EACH_SQUARE(item) {
      const tw_item square = {item.first, item.end, item.row + i, item.column + j, rows, columns};
      if (!keeps_sums(job)) apply_epilogue(job, results, from(sums, 0, i, j), square);
      copy(from(out, 0, i, j), keeps_sums(job) ? from(sums, 0, i, j) : results, rows, columns, size);
    }
  }
}

static void multiply_staged(const gemm_job *job, tw_index id, tw_index count, char *scratch) {
  tw_problem p = job->problem;
  const matrix stage = {scratch + job->stage_offset, p.out_stride_m, job->types.family->numbers.sum_size,
                        p.out_stride_batch};
  const bool stages_addend = p.addend && !has_rows(job->addend, &p, stage.across);
  tw_item item;
  for (uintptr_t number = id; tw_find_item(&item, &p, number); number += count) {
    // The kernels see the whole product, with an output that puts this item on the stage.
    p.out = from(stage, -item.first, -item.row, -item.column).data;
    if (stages_addend) p.addend = p.out, p.addend_stride_m = stage.down, p.addend_stride_batch = stage.next;
    for (tw_index index = item.first; stages_addend && index < item.end; ++index) {
      FOR_EACH_SQUARE(item) {
        const matrix addend = from(job->addend, index, item.row + i, item.column + j);
        copy(from(stage, index - item.first, i, j), addend, rows, columns, stage.across);
      }
    }
    multiply(job, &p, number, job->items, scratch);
    for (tw_index index = 0; item.first < item.end; ++index, ++item.first) {
      finish(job, from(job->out, item.first, item.row, item.column), from(stage, index, 0, 0), item);
    }
  }
}

void tw_gemm_workgroup(const void *arguments, tw_index id, tw_index count, char *scratch) {
  const gemm_job *job = arguments;
  if (job->stage_offset >= 0) return multiply_staged(job, id, count, scratch);
  multiply(job, &job->problem, id, count, scratch);
}

bool tw_run_gemm(gemm_job *gemm, tw_index threads) {
  tw_plan_gemm(gemm, threads);
  if (gemm->threads == 1 && !gemm->scratch) return tw_gemm_workgroup(gemm, 0, 1, NULL), true;
  // One thread takes all items in one go, as it does a short job.
  job job = {.function = tw_gemm_workgroup, .arguments = gemm, .items = gemm->items, .threads = gemm->threads,
             .cycles = gemm->threads > 1 ? gemm->cycles : 0};
  return tw_run_in_pool(&job);
}
