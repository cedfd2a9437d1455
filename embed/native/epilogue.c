#include "epilogue.h"

// A list is copied, since another thread could change it.
static object *as_tuple(call *call, object *value) {
  if (type_of(value) == py.list_type) return hold(call, py.PySequence_Tuple(value));
  return type_of(value) == py.tuple_type ? value : NULL;
}

static bool list_flagged(call *call, epilogue_call *self, object *const *given) {
  for (word step = 0; step < FLAGGED; ++step) self->flagged[step] = step < LOW ? given[step] : py.none;
  if (given[LOW] == py.none) return true;
  object *pair = as_tuple(call, given[LOW]);
  if (!pair || py.PyTuple_Size(pair) != 2) return false;
  self->flagged[LOW] = py.PyTuple_GetItem(pair, 0), self->flagged[HIGH] = py.PyTuple_GetItem(pair, 1);
  return true;
}

// Finds the operands, and leaves null in the `key` for each. Returns the key's length, or 0.
static word list_steps(call *call, epilogue_call *self, object *list, object **key) {
  word length = 1;
  TW_ROLLED
  for (word number = 0; number < self->step_count; ++number) {
    object *name = py.PyTuple_GetItem(list, number), *step = NULL;
    word count = 0;
    if (type_of(name) != py.str_type) {
      if (!(step = as_tuple(call, name))) return 0;
      count = py.PyTuple_Size(step) - 1;
      if (count < 0 || count > TW_MOST_OPERANDS || type_of(name = py.PyTuple_GetItem(step, 0)) != py.str_type) return 0;
    }
    key[length++] = name;
    TW_ROLLED
    for (word place = 0; place < count; ++place) {
      listed_operand *each = &self->operands[self->operand_count++];
      each->given = py.PyTuple_GetItem(step, place + 1), each->bound = &self->steps[number].operands[place];
      key[length++] = NULL;
    }
  }
  return length;
}

// Returns an array's dtype, or for a number `int` or `float`. None and the infinities may stand for a default, and are
// returned as they are.
static object *kind_of(call *call, epilogue_call *self, listed_operand *each) {
  number number;
  each->array = NULL;
  if (each->given == py.none) return py.none;
  if (tw_read_number(&number, each->given)) {
    if (__builtin_isinf(each->constant = number.value)) return each->given;
    return number.is_float ? py.float_type : py.int_type;
  }
  if (py.PyErr_Occurred()) return NULL;
  if (!self->array_count) {
    operand room;
    const word bytes = (SPARE_OPERANDS + self->operand_count) * sizeof(operand);
    if (!tw_allocate_temporary(call, &room, py.byte_dtype, &bytes, 1)) return NULL;
    self->arrays = (operand *)room.data + SPARE_OPERANDS;
  }
  each->array = &self->arrays[self->array_count++];
  return tw_read_operand(call, each->array, each->given) ? each->array->dtype : NULL;
}

object *tw_list_epilogue(call *call, epilogue_call *self, object *const given[EPILOGUE_ARGUMENTS]) {
  self->step_count = self->operand_count = self->array_count = 0, self->arrays = NULL;
  if (!list_flagged(call, self, given)) return NULL;
  word bits = 0;
  for (word step = 0; step < FLAGGED; ++step) bits |= (word)(self->flagged[step] != py.none) << step;
  object *parts[1 + TW_MOST_STEPS + MOST_LISTED];
  parts[0] = hold(call, py.PyLong_FromSsize_t(bits));
  if (!parts[0] || given[LIST] == py.none) return parts[0];
  object *list = as_tuple(call, given[LIST]);
  if (!list || (self->step_count = py.PyTuple_Size(list)) > TW_MOST_STEPS) return NULL;
  if (!self->step_count) return parts[0];

  const word length = list_steps(call, self, list, parts);
  listed_operand *next = self->operands;
  TW_ROLLED
  for (word place = 1; place < length; ++place) {
    if (!parts[place] && !(parts[place] = kind_of(call, self, next++))) return NULL;
  }
  object *key = length ? hold(call, py.PyTuple_New(length)) : NULL;
  TW_ROLLED
  for (word place = 0; key && place < length; ++place) py.PyTuple_SetItem(key, place, new_reference(parts[place]));
  return key;
}

static void note_input(epilogue_call *self, const operand *x, const operand *out) {
  if (out->data && tw_may_overlap(out, x)) self->overlaps_out = true;
}

// One value for each column, or one for all. Leading axes of length 1 are ignored.
static const void *read_per_column(call *call, epilogue_call *self, object *given, object *dtype, word columns,
                                   const operand *out) {
  const word shape[] = {1, columns};
  operand x;
  if (!tw_read_as(call, &x, given, dtype, true)) return NULL;
  if (x.rank > 1 && tw_merge_axes(&x, 1, x.rank - 1)) return NULL;
  note_input(self, &x, out);
  return tw_broadcast(&x, shape, 2, 0) && tw_require_rows(call, &x) ? x.data : NULL;
}

static bool read_flagged(call *call, epilogue_call *self, const epilogue_record *record, const void **operands,
                         word columns, const operand *out) {
  double low = -__builtin_inf();
  TW_ROLLED
  for (word step = 0; step < FLAGGED; ++step) {
    object *given = self->flagged[step], *dtype = dtype_of_step(record, step);
    operands[step] = NULL;
    if (given == py.none) continue;
    if (record->column_steps >> step & 1) {
      if (!(operands[step] = read_per_column(call, self, given, dtype, columns, out))) return false;
      continue;
    }
    number number;
    if (!tw_read_number(&number, given) || !(number.value >= low)) return false;
    // Equal numbers mean the same, so -0.0 is 0.
    double value = number.value == 0 ? 0 : number.value;
    if (step == LOW) low = value;
    if (step >= LOW && facts_of(dtype)->kind != 'f') {
      value = value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
    }
    if (!tw_store_number(&self->constants[step], dtype, value, true)) return false;
    operands[step] = &self->constants[step];
  }
  return true;
}

bool tw_read_epilogue(call *call, epilogue_call *self, const epilogue_record *record, tw_epilogue *to,
                      const word *shape, word rank, word columns, const operand *out) {
  self->overlaps_out = false;
  to->steps = self->steps, to->step_count = self->step_count;
  if (!read_flagged(call, self, record, (const void **)to, columns, out)) return false;
  if (self->step_count) py.memcpy(self->steps, record->defaults, self->step_count * sizeof(tw_step));
  TW_ROLLED
  for (word number = 0; number < self->operand_count; ++number) {
    listed_operand *each = &self->operands[number];
    object *dtype = py.PyTuple_GetItem(record->operand_dtypes, number);
    operand *x = each->array;
    if (dtype == py.none) {
      each->bound = NULL;
      continue;
    }
    if (!x) {
      if (!tw_store_number(&each->constant, dtype, each->constant, true)) return false;
      continue;
    }
    if (!tw_has_type(x, dtype) && !tw_convert_row(call, x, dtype, true)) return false;
    note_input(self, x, out);
    if (!tw_broadcast(x, shape, rank, 0)) return false;
  }
  return true;
}

bool tw_join_rows(call *call, epilogue_call *self) {
  TW_ROLLED
  for (operand *x = self->arrays; x < self->arrays + self->array_count; ++x) {
    const word outer = x->rank - 3, inner = outer + 1, last = inner + 1;
    if (x->shape[inner] == 1) x->strides[inner] = x->strides[outer];
    if (x->shape[outer] > 1 && x->strides[outer] != x->shape[inner] * x->strides[inner]) {
      operand copy;
      if (!tw_allocate_temporary(call, &copy, x->dtype, x->shape, x->rank)) return false;
      tw_copy(&copy, x);
      tw_assign(x, &copy);
    }
    x->shape[outer] *= x->shape[inner], x->strides[outer] = x->strides[inner];
    x->shape[inner] = x->shape[last], x->strides[inner] = x->strides[last], --x->rank;
  }
  return true;
}

// Returns its `per`, or 0. Kernels load neighbouring values, so any others are copied.
static char bind_array(call *call, tw_operand *bound, operand *x) {
  const word down = x->rank - 2, across = x->rank - 1;
  const bool has_rows = x->shape[down] > 1 && x->strides[down];
  const bool has_columns = x->shape[across] > 1 && x->strides[across];
  if (!has_columns) tw_transpose(x);
  if ((has_rows || has_columns) && !tw_require_rows(call, x)) return 0;
  if (!has_columns) tw_transpose(x);
  bound->data = x->data, bound->row_stride = x->strides[down] / x->size;
  bound->batch_stride = down ? x->strides[down - 1] / x->size : 0;
  return has_rows ? (has_columns ? TW_PER_ELEMENT : TW_PER_ROW) : has_columns ? TW_PER_COLUMN : TW_PER_ALL;
}

object *tw_bind_epilogue(call *call, epilogue_call *self) {
  if (!self->step_count) return py.none;
  char per[MOST_LISTED];
  TW_ROLLED
  for (word number = 0; number < self->operand_count; ++number) {
    listed_operand *each = &self->operands[number];
    if (each->bound) each->bound->data = &each->constant;
    if (!(per[number] = each->array ? bind_array(call, each->bound, each->array) : TW_PER_ALL)) return NULL;
  }
  return hold(call, py.PyBytes_FromStringAndSize(per, self->operand_count));
}

void tw_move_steps(tw_step *to, const epilogue_call *self, word rank, word index) {
  if (self->step_count) py.memcpy(to, self->steps, self->step_count * sizeof *to);
  TW_ROLLED
  for (const listed_operand *each = self->operands; each < self->operands + self->operand_count; ++each) {
    if (!each->array) continue;
    tw_operand *moved = (tw_operand *)((char *)to + ((char *)each->bound - (const char *)self->steps));
    moved->data = each->array->data + tw_offset(each->array, rank, index);
  }
}
