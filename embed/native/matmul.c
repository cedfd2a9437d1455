// `tw.matmul`: NumPy's rules in front of a product. No Python runs between here and the kernels.
#include "matmul.h"

#include "dense/loops.h"

enum { A, B, ACC, OUT, OUT_DTYPE, THREADS, IS_IN_RANGE, FIRST_STEP, ARGUMENTS = FIRST_STEP + EPILOGUE_ARGUMENTS };

typedef struct {
  product product;
  word rank, shape[MOST_AXES];  // of the result
  bool has_rows, has_columns;   // a vector has only one of them
  operand given_out;            // with its data null unless the call has an `out`
  bool out_overlaps;            // it may share memory with an input, other than by being acc
  operand matrices[MATRICES];   // unless the epilogue has room for them
} matmul;

static bool read_rhs(call *call, product *product, const matmul_context *context, object *b) {
  operand *rhs = &product->matrices[RHS];
  product->rhs_is_prepacked = false;
  if (type_of(b) == py.array_type || !py.PyType_IsSubtype(type_of(b), context->weights_type)) {
    return tw_read_operand(call, rhs, b);
  }
  object *found = hold(call, py.PyObject_GetAttr(b, context->panels_name));
  if (!found) return false;
  const weight_panels *panels = members_of(found);
  product->rhs_is_prepacked = !panels->size;
  rhs->data = panels->data, rhs->dtype = panels->form, rhs->size = panels->size, rhs->rank = 2;
  rhs->shape[0] = panels->k, rhs->shape[1] = panels->n;
  rhs->strides[0] = panels->stride_k, rhs->strides[1] = panels->stride_n;
  return true;
}

// Finds the result's shape, and makes matrices with the same batch axes of both sides.
static bool match_shapes(matmul *self) {
  operand *lhs = &self->product.matrices[LHS], *rhs = &self->product.matrices[RHS];
  if (!lhs->rank || !rhs->rank) return false;
  self->has_rows = lhs->rank > 1, self->has_columns = rhs->rank > 1;
  if (!self->has_rows) tw_insert_axis(lhs, 0);
  if (!self->has_columns) tw_insert_axis(rhs, 1);
  if (lhs->shape[lhs->rank - 1] != rhs->shape[rhs->rank - 2]) return false;
  const word batch_rank = self->rank = tw_max(lhs->rank, rhs->rank) - 2;
  TW_ROLLED
  for (word axis = 0; axis < batch_rank; ++axis) self->shape[axis] = 1;
  TW_ROLLED
  for (operand *x = lhs; batch_rank && x <= rhs; ++x) {
    if (!tw_broadcast_shape(self->shape, batch_rank, x, x->rank - 2)) return false;
  }
  TW_ROLLED
  for (operand *x = lhs; batch_rank && x <= rhs; ++x) tw_broadcast(x, self->shape, batch_rank, 2);
  if (self->has_rows) self->shape[self->rank++] = lhs->shape[batch_rank];
  if (self->has_columns) self->shape[self->rank++] = rhs->shape[batch_rank + 1];
  return true;
}

// Of an operand with the result's shape.
static void as_matrices(const matmul *self, operand *x) {
  if (!self->has_columns) tw_insert_axis(x, x->rank);
  if (!self->has_rows) tw_insert_axis(x, x->rank - 1);
}

static bool find_record(call *call, product *product, const matmul_context *context, object *out_dtype, bool has_acc,
                        object *steps) {
  const operand *x = product->matrices;
  object *key = hold(call, py.PyTuple_Pack(5, x[LHS].dtype, x[RHS].dtype, out_dtype, has_acc ? py.yes : py.no, steps));
  object *found = key ? hold(call, py.look_up(context->records, key)) : NULL;
  return found && (product->record = members_of(found));
}

static void note_input(matmul *self, const operand *x) {
  if (self->given_out.data && tw_may_overlap(&self->given_out, x)) self->out_overlaps = true;
}

static bool read_steps(call *call, matmul *self) {
  product *product = &self->product;
  epilogue_call *epilogue = &product->epilogue;
  const operand *rhs = &product->matrices[RHS];
  if (!tw_read_epilogue(call, epilogue, &product->record->epilogue, &product->problem.epilogue, self->shape, self->rank,
                        rhs->shape[rhs->rank - 1], &self->given_out)) {
    return false;
  }
  self->out_overlaps = epilogue->overlaps_out;
  TW_ROLLED
  for (word i = 0; i < epilogue->array_count; ++i) as_matrices(self, &epilogue->arrays[i]);
  return true;
}

static bool read_acc(call *call, matmul *self, object *acc) {
  operand *x = &self->product.matrices[ADDEND];
  if (acc == py.none) {
    x->data = NULL, x->size = x->rank = 0;
  } else if (!tw_read_as(call, x, acc, self->product.record->epilogue.sum_dtype, false)) {
    return false;
  }
  if (!tw_broadcast(x, self->shape, self->rank, 0)) return false;
  as_matrices(self, x);
  return true;
}

TW_INLINE tw_layout layout_of(const operand *x) {
  const word down = x->rank - 2, across = x->rank - 1;
  return tw_layout_of(x->shape[down], x->shape[across], x->strides[down], x->strides[across], x->size);
}

// Transposed, an operand with a value for each element would have to be copied, unless it is column-major.
static bool has_row_major_step(const epilogue_call *epilogue) {
  TW_ROLLED
  for (const operand *x = epilogue->arrays; x < epilogue->arrays + epilogue->array_count; ++x) {
    const word down = x->rank - 2, across = x->rank - 1;
    if (x->shape[across] > 1 && x->strides[down] && x->strides[across] == x->size) return true;
  }
  return false;
}

// Transposed, a bias or a scale would have one value for each row, which the kernels cannot apply. But the value of a
// single column can be repeated, and a bias can become the addend.
static bool is_better_transposed(const product *product, const operand *out) {
  const product_record *record = product->record;
  const operand *lhs = &product->matrices[LHS];
  const word m = out->shape[out->rank - 2], n = out->shape[out->rank - 1], k = lhs->shape[lhs->rank - 1];
  const bool may_add_bias = record->epilogue.column_steps == 1 << BIAS && !product->matrices[ADDEND].data &&
                            layout_of(lhs) == TW_COLUMN_MAJOR && m >= n;
  if (record->epilogue.column_steps && n > 1 && !may_add_bias) return false;
  if (has_row_major_step(&product->epilogue)) return false;
  return record->may_transpose && tw_transposing_pays(m, n, k, layout_of(lhs), layout_of(out));
}

// It leaves a bias of zero.
static void move_bias_to_addend(matmul *self) {
  operand *x = &self->product.matrices[ADDEND];
  const void **bias = &self->product.problem.epilogue.bias;
  x->data = (char *)*bias, x->dtype = self->product.record->epilogue.sum_dtype;
  x->size = x->strides[x->rank - 1] = facts_of(x->dtype)->size;
  double *zero = &self->product.epilogue.constants[BIAS];
  *zero = 0, *bias = zero;
}

// Gives the value of the one column to each of `columns`.
static bool repeat_column_steps(call *call, product *product, word columns) {
  const product_record *record = product->record;
  const void **operands = (const void **)&product->problem.epilogue;
  TW_ROLLED
  for (word step = 0; step < FLAGGED; ++step) {
    if (!(record->epilogue.column_steps >> step & 1)) continue;
    operand x;
    x.data = (char *)operands[step], x.dtype = dtype_of_step(&record->epilogue, step), x.size = facts_of(x.dtype)->size;
    x.rank = 2, x.shape[0] = 1, x.shape[1] = columns, x.strides[0] = x.strides[1] = 0;
    if (!tw_require_rows(call, &x)) return false;
    operands[step] = x.data;
  }
  return true;
}

static void transpose_product(product *product, operand *out) {
  operand lhs, *x = product->matrices;
  tw_assign(&lhs, &x[LHS]), tw_assign(&x[LHS], &x[RHS]), tw_assign(&x[RHS], &lhs);
  tw_transpose(&x[LHS]), tw_transpose(&x[RHS]), tw_transpose(&x[ADDEND]), tw_transpose(out);
  TW_ROLLED
  for (word i = MATRICES; i < matrix_count(product); ++i) tw_transpose(&x[i]);
}

// Whether the kernels may store to the caller's `out`. Ctrl-C must leave an input untouched or complete.
static bool may_store_to_out(matmul *self) {
  const operand *x = self->product.matrices, *out = &self->given_out;
  const word rank = out->rank - 2;
  note_input(self, &x[LHS]), note_input(self, &x[RHS]);
  if (x[ADDEND].data && tw_is_same_view(out, &x[ADDEND])) {
    const word m = out->shape[rank], n = out->shape[rank + 1], k = x[LHS].shape[rank + 1];
    if (!tw_may_update_in_place(m, n, k, tw_count(out->shape, rank))) return false;
    self->product.must_finish = true;
  } else if (x[ADDEND].data) {
    note_input(self, &x[ADDEND]);
  }
  return !self->out_overlaps && !tw_may_overlap_itself(out);
}

// Products that share the cache lines of an operand, as in a Fortran array, do best to follow each other.
static void order_batch(product *product) {
  operand *x = product->matrices;
  const word last = x->rank - 3;
  if (last < 1 || !(tw_interleaves(&x[LHS], 0, last) || tw_interleaves(&x[RHS], 0, last))) return;
  TW_ROLLED
  for (word i = 0; i < matrix_count(product); ++i) tw_reverse_axes(&x[i], last + 1);
}

// `out` is the caller's, or else a new result.
static bool multiply(call *call, matmul *self, operand *out) {
  product *product = &self->product;
  operand *x = product->matrices;
  if (!tw_count(out->shape, out->rank)) return true;
  if (is_better_transposed(product, out)) {
    if (product->record->epilogue.column_steps && out->shape[out->rank - 1] > 1) move_bias_to_addend(self);
    transpose_product(product, out);
    if (!repeat_column_steps(call, product, out->shape[out->rank - 1])) return false;
  }
  product->must_finish = false;
  const bool is_direct = layout_of(out) == TW_ROW_MAJOR && (!self->given_out.data || may_store_to_out(self));
  if (x[ADDEND].data && !tw_require_rows(call, &x[ADDEND])) return false;
  if (is_direct) {
    if (out != &x[RESULT]) tw_assign(&x[RESULT], out);
    return order_batch(product), tw_run_product(call, product);
  }
  operand result, temporary;
  tw_assign(&result, out);
  if (!tw_allocate_temporary(call, &temporary, out->dtype, out->shape, out->rank)) return false;
  tw_assign(&x[RESULT], &temporary);
  product->must_finish = false;
  order_batch(product);
  if (!tw_run_product(call, product)) return false;
  tw_copy(&result, &temporary);
  return true;
}

static object *call_matmul(call *call, const matmul_context *context, object *const *given) {
  matmul self;
  product *product = &self.product;
  object *steps = tw_list_epilogue(call, &product->epilogue, given + FIRST_STEP);
  if (!steps) return NULL;
  product->matrices = product->epilogue.array_count ? product->epilogue.arrays - MATRICES : self.matrices;
  operand *lhs = &product->matrices[LHS], *result = &product->matrices[RESULT];
  if (!tw_read_operand(call, lhs, given[A]) || !read_rhs(call, product, context, given[B]) || !match_shapes(&self)) {
    return NULL;
  }
  object *out_dtype = tw_read_out(call, &self.given_out, given[OUT], given[OUT_DTYPE], self.shape, self.rank);
  if (!out_dtype || !tw_read_threads(call, &product->threads, given[THREADS])) return NULL;
  if (given[OUT] != py.none) as_matrices(&self, &self.given_out);
  if (!find_record(call, product, context, out_dtype, given[ACC] != py.none, steps)) return NULL;
  if (lhs->shape[lhs->rank - 1] > product->record->most_depth && given[IS_IN_RANGE] != py.yes) return NULL;
  if (!read_steps(call, &self) || !read_acc(call, &self, given[ACC])) return NULL;

  if (given[OUT] != py.none) {
    return tw_note_write(call, &self.given_out) && multiply(call, &self, &self.given_out) ? given[OUT] : NULL;
  }
  out_dtype = product->record->out_dtype;
  // A result with no axes is a NumPy scalar.
  object *made = self.rank ? tw_allocate(call, result, out_dtype, self.shape, self.rank) : NULL;
  if (self.rank ? !made : !tw_allocate_temporary(call, result, out_dtype, NULL, 0)) return NULL;
  as_matrices(&self, result);
  if (!multiply(call, &self, result)) return NULL;
  return made ? made : hold(call, py.PyArray_Scalar(result->data, out_dtype, NULL));
}

// A builtin that is bound to a matmul_context.
object *tw_matmul_call(object *context, object *const *given, word count) {
  call call;
  begin_call(&call);
  return tw_end_call(&call, count == ARGUMENTS ? call_matmul(&call, members_of(context), given) : NULL);
}
