// `tw.attention`: PyTorch's rules in front of the planner. No Python runs between here and the kernels.
#include "attention.h"

enum { Q, K, V, OUT, MASK, OPERANDS, CAUSAL = OPERANDS, SCALE, THREADS, ARGUMENTS };
// The axes that follow those of the batch.
enum { HEADS, TOKENS, DEPTH, OWN_AXES };

typedef struct {
  operand operands[OPERANDS];
  word count;                   // of those: the mask may be absent
  word rank, shape[MOST_AXES];  // of the result
  word threads;                 // 0 for the default
  float scale;
  tw_attention_problem problem;
} attention;

// Finds the sizes and the result's shape, and gives the inputs the same batch axes.
static bool match_shapes(attention *self) {
  operand *x = self->operands;
  word *shape = self->shape;
  if (tw_min(tw_min(x[Q].rank, x[K].rank), x[V].rank) < OWN_AXES) return false;
  self->rank = tw_max(tw_max(x[Q].rank, x[K].rank), x[V].rank);
  const word batch_rank = self->rank - OWN_AXES;
  TW_ROLLED
  for (word axis = 0; axis < batch_rank; ++axis) shape[axis] = 1;
  TW_ROLLED
  for (word i = Q; i <= V; ++i) {
    if (!tw_broadcast_shape(shape, batch_rank, &x[i], x[i].rank - OWN_AXES)) return false;
  }
  TW_ROLLED
  for (word i = Q; i <= V; ++i) tw_broadcast(&x[i], shape, batch_rank, OWN_AXES);

  const word *q = x[Q].shape + batch_rank, *k = x[K].shape + batch_rank, *v = x[V].shape + batch_rank;
  if (q[DEPTH] != k[DEPTH] || k[TOKENS] != v[TOKENS]) return false;
  if (!tw_divides_heads(k[HEADS], q[HEADS]) || !tw_divides_heads(v[HEADS], q[HEADS])) return false;
  self->problem.sizes = (tw_attention_sizes){
      tw_count(shape, batch_rank), q[HEADS], k[HEADS], v[HEADS], q[TOKENS], k[TOKENS], q[DEPTH], v[DEPTH]};
  shape += batch_rank;
  shape[HEADS] = q[HEADS], shape[TOKENS] = q[TOKENS], shape[DEPTH] = k[TOKENS];
  if (self->count > MASK && !tw_broadcast(&x[MASK], self->shape, self->rank, 0)) return false;
  shape[DEPTH] = v[DEPTH];
  return true;
}

static bool read_options(call *call, attention *self, object *const *given) {
  number number;
  if (given[CAUSAL] != py.yes && given[CAUSAL] != py.no) return false;
  self->problem.is_causal = given[CAUSAL] == py.yes;
  if (given[SCALE] == py.none) {
    self->scale = 1 / __builtin_sqrt(tw_max(self->problem.sizes.depth, 1));
  } else if (!tw_read_number(&number, given[SCALE]) || !__builtin_isfinite(self->scale = number.value)) {
    return false;
  }
  return tw_read_threads(call, &self->threads, given[THREADS]);
}

// The types are checked once for each set of them, by Python.
static const attention_record *find_record(call *call, const attention *self, const attention_context *context,
                                           object *out_dtype) {
  const operand *x = self->operands;
  object *mask_dtype = self->count > MASK ? x[MASK].dtype : py.none;
  object *key = hold(call, py.PyTuple_Pack(5, x[Q].dtype, x[K].dtype, x[V].dtype, out_dtype, mask_dtype));
  object *found = key ? hold(call, py.look_up(context->records, key)) : NULL;
  return found ? members_of(found) : NULL;
}

TW_INLINE tw_attention_operand for_kernels(const operand *x) { return (tw_attention_operand){x->data, x->strides}; }

static bool run(call *call, attention *self, const attention_record *record) {
  const operand *x = self->operands;
  tw_attention_problem *p = &self->problem;
  tw_attention_plan plan;
  tw_plan_attention(&plan, &p->sizes, p->is_causal, self->threads ? self->threads : record->threads, record->facts);
  object *tile = hold(call, py.PyLong_FromSsize_t(plan.tile));
  object *address = tile ? hold(call, py.look_up(record->workgroups, tile)) : NULL;
  if (!address) return false;

  job job = {.function = (workgroup *)py.PyLong_AsSsize_t(address), .arguments = p, .items = plan.items,
             .threads = plan.threads, .cycles = plan.cycles};
  p->blocks = plan.blocks, p->batch_rank = self->rank - OWN_AXES, p->batch_shape = self->shape;
  p->q = for_kernels(&x[Q]), p->k = for_kernels(&x[K]), p->v = for_kernels(&x[V]), p->out = for_kernels(&x[OUT]);
  if (self->count > MASK) p->mask = for_kernels(&x[MASK]);
  p->scale = &self->scale, p->interrupt = &job.interrupt;
  return tw_run(call, &job, !self->threads && record->follows_limit);
}

static bool may_store_to_out(const attention *self) {
  const operand *x = self->operands, *out = &x[OUT];
  TW_ROLLED
  for (word i = 0; i < self->count; ++i) {
    if (i != OUT && tw_may_overlap(out, &x[i])) return false;
  }
  const word last = out->rank - 1;
  return (out->strides[last] == out->size || out->shape[last] == 1) && !tw_may_overlap_itself(out);
}

static bool attend(call *call, attention *self, const attention_record *record, bool is_new) {
  operand *x = self->operands, out;
  if (!tw_count(self->shape, self->rank)) return true;
  if (!tw_require_rows(call, &x[Q]) || !tw_require_rows(call, &x[K]) || !tw_require_rows(call, &x[V])) return false;
  if (is_new || may_store_to_out(self)) return run(call, self, record);
  tw_assign(&out, &x[OUT]);
  if (!tw_allocate_temporary(call, &x[OUT], out.dtype, out.shape, out.rank) || !run(call, self, record)) return false;
  tw_copy(&out, &x[OUT]);
  return true;
}

static object *call_attention(call *call, const attention_context *context, object *const *given) {
  attention self;
  operand *x = self.operands, *out = &x[OUT];
  object *result = given[OUT];
  const bool is_new = result == py.none;
  self.count = given[MASK] == py.none ? MASK : OPERANDS;
  TW_ROLLED
  for (word i = 0; i < self.count; ++i) {
    if (!(i == OUT && is_new) && !tw_read_operand(call, &x[i], given[i])) return NULL;
  }
  if (!match_shapes(&self) || !read_options(call, &self, given)) return NULL;
  if (!is_new && (!out->is_writeable || !tw_has_shape(out, self.shape, self.rank))) return NULL;
  const attention_record *record = find_record(call, &self, context, x[is_new ? Q : OUT].dtype);
  if (!record) return NULL;
  if (is_new ? !(result = tw_allocate(call, out, x[Q].dtype, self.shape, self.rank)) : !tw_note_write(call, out)) {
    return NULL;
  }
  return attend(call, &self, record, is_new) ? result : NULL;
}

// A builtin that is bound to an attention_context.
object *tw_attention_call(object *context, object *const *given, word count) {
  call call;
  begin_call(&call);
  return tw_end_call(&call, count == ARGUMENTS ? call_attention(&call, members_of(context), given) : NULL);
}
