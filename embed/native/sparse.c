// Runs a sparse kernel over the leading axes of contiguous operands.
#include "sparse.h"

#include "plan.h"

enum { X, OUT, VALUES, OUT_IS_A_COPY, ARGUMENTS };
enum { TENSOR_RANK = sizeof(sparse_shape) / sizeof(word) };

// The step is 0 if all tensors share it.
typedef struct {
  char *data;
  word step;
} sequence;

typedef struct {
  const sparse_record *record;
  sequence x, y, values;
  word tensors, share;  // a work item is `share` tensors, or one slice of a tensor
} sparse_problem;

static void run_kernel(const sparse_record *record, char *x, char *y, char *values, int64_t slice) {
  if (record->slices > 1 && values) {
    return ((void (*)(char *, char *, char *, int64_t))record->function)(x, y, values, slice);
  }
  if (record->slices > 1) return ((void (*)(char *, char *, int64_t))record->function)(x, y, slice);
  if (values) return ((void (*)(char *, char *, char *))record->function)(x, y, values);
  ((void (*)(char *, char *))record->function)(x, y);
}

TW_INLINE char *element(sequence sequence, word index) { return sequence.data + index * sequence.step; }

static void run_items(const void *arguments, word id, word count, char *scratch) {
  const sparse_problem *p = arguments;
  const word slices = p->record->slices;
  TW_ROLLED
  for (word first; (first = tw_quotient(id, slices) * p->share) < p->tensors; id += count) {
    TW_ROLLED
    for (word i = first; i < tw_min(first + p->share, p->tensors); ++i) {
      run_kernel(p->record, element(p->x, i), element(p->y, i), p->values.data ? element(p->values, i) : NULL,
                 id % slices);
    }
  }
}

// Its last `rank` axes must have this shape.
static bool read_contiguous(call *call, operand *x, object *given, object *dtype, const word *shape, word rank) {
  if (!tw_read_operand(call, x, given) || !tw_has_type(x, dtype) || x->rank < rank || !tw_is_contiguous(x)) {
    return false;
  }
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) {
    if (x->shape[x->rank - rank + axis] != shape[axis]) return false;
  }
  return true;
}

// An operand has one element for all the tensors, or one for each.
static bool as_sequence(sequence *found, const operand *x, word own_rank, word tensors) {
  const word leading = x->rank - own_rank, count = tw_count(x->shape, leading);
  *found = (sequence){x->data, count == 1 ? 0 : tw_count(x->shape + leading, own_rank) * x->size};
  return count == 1 || count == tensors;
}

static bool run(call *call, sparse_problem *p, bool must_finish) {
  const sparse_record *record = p->record;
  const tw_core core = {.thread_cycles = record->thread_cycles};
  const word cycles = tw_at_most(tw_times(p->tensors, record->cycles), INTPTR_MAX);
  p->share = record->slices > 1 ? 1 : tw_ceil_div(core.thread_cycles, record->cycles);
  const word items = tw_ceil_div(p->tensors, p->share) * record->slices;
  job job = {.function = run_items, .arguments = p, .items = items, .cycles = cycles, .must_finish = must_finish,
             .threads = tw_threads_for(&core, cycles, tw_min(items, record->threads))};
  return tw_run(call, &job, record->follows_limit);
}

static object *call_kernel(call *call, const sparse_record *record, object *const *given) {
  operand x, y, values;
  const word *y_shape = &record->y.first;
  const bool has_values = given[VALUES] != py.none;
  if (!read_contiguous(call, &x, given[X], record->dtype, &record->x.first, TENSOR_RANK)) return NULL;
  if (has_values && !read_contiguous(call, &values, given[VALUES], record->dtype, &record->value_count, 1)) return NULL;

  const word leading = tw_max(x.rank - TENSOR_RANK, has_values ? values.rank - 1 : 0), rank = leading + TENSOR_RANK;
  word shape[MOST_AXES];
  if (rank > MOST_AXES) return NULL;
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) shape[axis] = axis < leading ? 1 : y_shape[axis - leading];
  tw_broadcast_shape(shape, leading, &x, x.rank - TENSOR_RANK);
  if (has_values && !tw_broadcast_shape(shape, leading, &values, values.rank - 1)) return NULL;
  sparse_problem p = {.record = record, .tensors = tw_count(shape, leading)};
  if (!as_sequence(&p.x, &x, TENSOR_RANK, p.tensors)) return NULL;
  if (has_values && !as_sequence(&p.values, &values, 1, p.tensors)) return NULL;

  object *out = given[OUT];
  const bool must_finish = record->accumulates && given[OUT_IS_A_COPY] != py.yes;
  if (out == py.none) {
    if (!record->writes_all || !(out = tw_allocate(call, &y, record->dtype, shape, rank))) return NULL;
  } else {
    if (!read_contiguous(call, &y, out, record->dtype, shape, rank) || y.rank != rank || !y.is_writeable) return NULL;
    if (tw_may_overlap(&y, &x) || (has_values && tw_may_overlap(&y, &values))) return NULL;
    if (must_finish && !tw_may_update_in_place(record->m, record->n, record->k, p.tensors)) return NULL;
    if (!tw_note_write(call, &y)) return NULL;
  }
  as_sequence(&p.y, &y, TENSOR_RANK, p.tensors);
  return !tw_count(shape, rank) || run(call, &p, must_finish) ? out : NULL;
}

// A builtin that is bound to a sparse_record.
object *tw_sparse_call(object *record, object *const *given, word count) {
  call call;
  begin_call(&call);
  return tw_end_call(&call, count == ARGUMENTS ? call_kernel(&call, members_of(record), given) : NULL);
}
