// Plans a matmul, and runs all its batch axes as one job.
#include "product.h"

// A plan that was made lately. Planning takes as long as all the rest of a small call.
typedef struct {
  word serial;
  tw_request request;
  tw_blocks blocks;
  word variant, items, threads, cycles;
  workgroup *function;  // null until it is needed. With a list of steps, it also depends on their operands
} known_plan;

enum { MEMO_BITS = 6 };
_Static_assert(sizeof(known_plan) << MEMO_BITS <= MEMO_BYTES, "the memo must fit in a workspace");

static known_plan *plan_for(call *call, const product_record *record, const tw_request *request) {
  if (!tw_workspace(call)) return NULL;
  enum { WORDS = sizeof *request / sizeof(word) };
  const word *asked = (const word *)request;
  uint32_t hash = record->serial;
  for (word i = 0; i < WORDS; ++i) hash = hash * 31 + asked[i];
  known_plan *known = (known_plan *)call->workspace->memo + (hash * 0x9e3779b1u >> (32 - MEMO_BITS));
  word differs = known->serial ^ record->serial;
  for (word i = 0; i < WORDS; ++i) differs |= asked[i] ^ ((const word *)&known->request)[i];
  if (!differs) return known;

  tw_plan plan;
  record->planner(&plan, request, record->facts);
  known->serial = record->serial, known->request = *request, known->blocks = plan.blocks;
  known->items = plan.items, known->threads = plan.threads, known->cycles = plan.cycles;
  known->variant = plan.variant, known->function = NULL;
  return known;
}

// Makes one taller product of each batch axis that shares its rhs, if the rows of the others go on evenly along it.
static void fold_into_rows(operand *matrices, word count, word rank) {
  TW_ROLLED
  for (word axis = rank - 1; axis >= 0; --axis) {
    const word rows = matrices[RESULT].shape[rank], extent = matrices[RESULT].shape[axis];
    bool folds = !matrices[RHS].strides[axis];
    TW_ROLLED
    for (operand *x = matrices; folds && rows > 1 && x < matrices + count; ++x) {
      folds = x == &matrices[RHS] || x->strides[axis] == rows * x->strides[rank];
    }
    TW_ROLLED
    for (operand *x = matrices; folds && x < matrices + count; ++x) {
      x->shape[axis] = 1;
      if (x == &matrices[RHS]) continue;
      x->shape[rank] = rows * extent;
      if (rows == 1) x->strides[rank] = x->strides[axis];
    }
  }
}

// The workgroup of a variant takes one batch axis, the last. The plan is for all of them as one.
typedef struct {
  const product *product;
  word rank;
  workgroup *function;
} outer_axes;

static void run_outer_axes(const void *arguments, word id, word count, char *scratch) {
  const outer_axes *outer = arguments;
  const tw_problem *whole = &outer->product->problem;
  const operand *x = outer->product->matrices;
  const word rank = outer->rank, extent = x->shape[rank - 1];
  const word regions = tw_item_count(&whole->blocks, whole->m, whole->n, 1);
  tw_problem part;
  py.memcpy(&part, whole, sizeof part);
  tw_step steps[TW_MOST_STEPS];
  part.epilogue.steps = steps;
  tw_item item;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_item(&item, whole, number); number += count) {
    TW_ROLLED
    for (word index = item.first; index < item.end; index += part.batch) {
      part.batch = part.blocks.item_batch = tw_min(item.end - index, extent - (uintptr_t)index % extent);
      part.lhs = x[LHS].data + tw_offset(&x[LHS], rank, index);
      part.rhs = x[RHS].data + tw_offset(&x[RHS], rank, index);
      part.out = x[RESULT].data + tw_offset(&x[RESULT], rank, index);
      if (part.addend) part.addend = x[ADDEND].data + tw_offset(&x[ADDEND], rank, index);
      tw_move_steps(steps, &outer->product->epilogue, rank, index);
      outer->function(&part, number % regions, regions, scratch);
    }
  }
}

TW_INLINE word batch_stride(const operand *x, word rank) { return rank ? x->strides[rank - 1] : 0; }

static void fill_problem(tw_problem *p, const operand *x, word rank) {
  const word down = rank, across = rank + 1;
  p->lhs = x[LHS].data, p->rhs = x[RHS].data, p->addend = x[ADDEND].data, p->out = x[RESULT].data;
  p->m = x[LHS].shape[down], p->k = x[LHS].shape[across], p->n = x[RHS].shape[across];
  p->lhs_stride_m = x[LHS].strides[down], p->lhs_stride_k = x[LHS].strides[across];
  p->rhs_stride_k = x[RHS].strides[down], p->rhs_stride_n = x[RHS].strides[across];
  p->addend_stride_m = x[ADDEND].strides[down], p->out_stride_m = x[RESULT].strides[down];
  p->batch = tw_count(x->shape, rank);
  p->lhs_stride_batch = batch_stride(&x[LHS], rank), p->rhs_stride_batch = batch_stride(&x[RHS], rank);
  p->addend_stride_batch = batch_stride(&x[ADDEND], rank), p->out_stride_batch = batch_stride(&x[RESULT], rank);
  p->may_be_part = false;
  p->reduce_count = 1, p->lhs_stride_reduce = p->rhs_stride_reduce = 0;
}

bool tw_run_product(call *call, product *product) {
  const product_record *record = product->record;
  operand *x = product->matrices;
  word rank = x->rank - 2;
  if (rank) {
    fold_into_rows(x, matrix_count(product), rank);
    rank = tw_merge_axes(x, matrix_count(product), rank);
  }
  object *bound = tw_bind_epilogue(call, &product->epilogue);
  if (!bound) return false;
  tw_problem *p = &product->problem;
  fill_problem(p, x, rank);
  tw_request request = {
      .m = p->m, .n = p->n, .k = p->k, .batch = p->batch,
      .lhs_layout = tw_layout_of(p->m, p->k, p->lhs_stride_m, p->lhs_stride_k, x[LHS].size),
      .rhs_layout = tw_rhs_layout_of(p->k, p->n, p->rhs_stride_k, p->rhs_stride_n, x[RHS].size),
      .threads = product->threads ? product->threads : record->threads,
      .is_interruptible = true,
  };
  if (product->rhs_is_prepacked) request.rhs_layout = TW_PREPACKED;
  known_plan *plan = plan_for(call, record, &request);
  if (!plan) return false;
  if (!plan->function || bound != py.none) plan->function = tw_code_for(call, record->variants, plan->variant, bound);
  if (!plan->function) return false;

  job job = {.function = plan->function, .arguments = p, .items = plan->items, .threads = plan->threads,
             .cycles = plan->cycles, .must_finish = product->must_finish};
  p->blocks = plan->blocks, p->interrupt = &job.interrupt;
  const outer_axes outer = {product, rank, plan->function};
  if (rank > 1) job.function = run_outer_axes, job.arguments = &outer;
  return tw_run(call, &job, !product->threads && record->follows_limit);
}
