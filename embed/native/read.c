// Reads operands and numbers from Python's objects.
#include "operand.h"

// DLTensor and DLPackExchangeAPI, of DLPack's major version 1.
typedef struct {
  char *data;
  int32_t device_type, device_id, rank;
  uint32_t dtype;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_exchange {
  uint32_t major, minor;
  void *previous, *allocate, *export_owned, *import;
  int (*export_view)(object *, dlpack_tensor *);  // may be null
} dlpack_exchange;

enum { DLPACK_MAJOR = 1, DLPACK_CPU = 1 };

static bool read_array(operand *x, const array *array) {
  if (!(array->flags & ALIGNED) || is_swapped(array->dtype)) return false;
  x->data = array->data, x->dtype = array->dtype, x->size = facts_of(x->dtype)->size, x->rank = array->rank;
  x->is_writeable = array->flags & WRITEABLE, x->tensor = NULL;
  TW_ROLLED
  for (word axis = 0; axis < x->rank; ++axis)
    x->shape[axis] = array->shape[axis], x->strides[axis] = array->strides[axis];
  return true;
}

static object *apply(object *function, object *argument) {
  return py.PyObject_Vectorcall(function, &argument, 1, NULL);
}

// These two drop the reference that they are given, which may be null.
static bool is_false(object *answer) {
  if (answer) py.Py_DecRef(answer);
  return answer == py.no;
}

static word as_word(object *answer) {
  if (!answer) return -1;
  const word value = py.PyLong_AsSsize_t(answer);
  py.Py_DecRef(answer);
  return value;
}

static object *dtype_of_tensor(call *call, const tensor_reader *reader, uint32_t code) {
  object *key = py.PyLong_FromSsize_t(code);
  if (!key) return NULL;
  object *dtype = hold(call, py.look_up(reader->dtypes, key));
  py.Py_DecRef(key);
  return dtype == py.none ? NULL : dtype;
}

// It takes only what runtime/pytorch_tensors.py would. The call holds the storage, which the tensor may let go of.
static bool read_tensor(call *call, operand *x, object *tensor, const tensor_reader *reader) {
  const dlpack_exchange *exchange = reader->exchange;
  if (exchange->major != DLPACK_MAJOR || !exchange->export_view) return false;
  if (!is_false(py.PyObject_GetAttr(tensor, reader->requires_grad)) || !is_false(apply(reader->is_neg, tensor))) {
    return false;
  }
  object *storage = hold(call, apply(reader->untyped_storage, tensor));
  const word first = storage ? as_word(apply(reader->data_ptr, storage)) : -1;
  const word bytes = first > 0 ? as_word(apply(reader->nbytes, storage)) : -1;
  dlpack_tensor view;
  if (bytes < 0 || exchange->export_view(tensor, &view)) return false;
  if (view.device_type != DLPACK_CPU || view.rank > MOST_AXES || (view.rank && !view.strides)) return false;

  // The view's shape is the tensor's own, so it is copied before any Python can run.
  x->data = view.data + view.byte_offset, x->rank = view.rank;
  x->size = (view.dtype >> 8 & 0xff) / 8;
  x->is_writeable = true, x->tensor = tensor, x->note_write = reader->note_write;
  word span = x->size;
  TW_ROLLED
  for (word axis = 0; axis < x->rank; ++axis) {
    x->shape[axis] = view.shape[axis], x->strides[axis] = view.strides[axis] * x->size;
    if (x->strides[axis] < 0) return false;
    span += (x->shape[axis] - 1) * x->strides[axis];
  }
  const word offset = (word)x->data - first;
  if (tw_count(x->shape, x->rank) && (offset < 0 || span > bytes - offset)) return false;
  return (x->dtype = dtype_of_tensor(call, reader, view.dtype)) && !((word)x->data & (x->size - 1));
}

bool tw_read_operand(call *call, operand *x, object *value) {
  if (type_of(value) == py.array_type) return read_array(x, as_array(value));
  // The dict never lets go of a reader.
  object *reader = py.look_up(py.readers, type_of(value));
  if (!reader) return false;
  py.Py_DecRef(reader);
  if (reader == py.yes) return read_array(x, as_array(value));
  return reader != py.none && (read_tensor(call, x, value, members_of(reader)) || decline());
}

bool tw_note_write(call *call, const operand *x) { return !x->tensor || hold(call, apply(x->note_write, x->tensor)); }

TW_INLINE bool is_exact_integer(double value) { return __builtin_fabs(value) < 0x1p53; }

bool tw_read_number(number *number, object *value) {
  object *type = type_of(value);
  number->is_float = type == py.float_type;
  number->is_numpy = !number->is_float && type != py.int_type;
  if (number->is_numpy) {
    if (type == py.array_type || !py.PyType_IsSubtype(type, py.scalar_type)) return false;
    object *dtype = py.PyArray_DescrFromScalar(value);
    if (!dtype) return decline();
    const char kind = facts_of(dtype)->kind;
    number->is_float = kind == 'f' && facts_of(dtype)->size <= (word)sizeof(double);
    py.Py_DecRef(dtype);
    if (!number->is_float && kind != 'i' && kind != 'u') return false;
  }
  number->value = py.PyFloat_AsDouble(value);
  if (number->value == -1 && py.PyErr_Occurred()) return decline();
  return number->is_float || is_exact_integer(number->value);
}

TW_INLINE bool store_number(void *to, const dtype_facts *facts, double value, bool may_round) {
  if (facts->kind != 'f') {
    return facts->size == sizeof(int32_t) && value >= INT32_MIN && value <= INT32_MAX &&
           (*(int32_t *)to = value) == value;
  }
  if (facts->size == sizeof(double)) return *(double *)to = value, true;
  const float rounded = *(float *)to = value;
  return facts->size == sizeof(float) &&
         (rounded == value || value != value || (may_round && !__builtin_isinf(rounded)));
}

bool tw_store_number(void *to, object *dtype, double value, bool may_round) {
  return store_number(to, facts_of(dtype), value, may_round);
}

bool tw_convert_row(call *call, operand *x, object *dtype, bool may_round) {
  // Past this, NumPy's vector loops make up for the way through Python.
  enum { MOST_CONVERTED = 16 << 10 };
  const dtype_facts *wanted = facts_of(dtype);
  const char kind = facts_of(x->dtype)->kind, *from = x->data;
  const word size = x->size, count = tw_count(x->shape, x->rank), step = x->rank ? x->strides[x->rank - 1] : 0;
  if (x->rank > 1 || count > MOST_CONVERTED || (size != 4 && size != 8) ||
      (kind != 'i' && (kind != 'f' || wanted->kind != 'f')))
    return false;
  if (!tw_allocate_temporary(call, x, dtype, x->shape, x->rank)) return false;
  TW_ROLLED
  for (word i = 0; i < count; ++i, from += step) {
    double value;
    if (kind == 'f') value = size == 4 ? *(const float *)from : *(const double *)from;
    else if (!is_exact_integer(value = size == 4 ? *(const int32_t *)from : *(const int64_t *)from)) return false;
    if (!store_number(x->data + i * x->size, wanted, value, may_round)) return false;
  }
  return true;
}

bool tw_read_as(call *call, operand *x, object *value, object *dtype, bool may_round) {
  number number;
  if (!tw_read_number(&number, value)) {
    if (py.PyErr_Occurred() || !tw_read_operand(call, x, value)) return false;
    return tw_has_type(x, dtype) || tw_convert_row(call, x, dtype, may_round);
  }
  if (number.is_float && facts_of(dtype)->kind != 'f') return false;
  return tw_allocate_temporary(call, x, dtype, NULL, 0) &&
         tw_store_number(x->data, dtype, number.value, may_round || !number.is_numpy);
}

object *tw_read_out(call *call, operand *x, object *out, object *out_dtype, const word *shape, word rank) {
  object *dtype = py.none;
  if (out_dtype != py.none) {
    if (!py.PyArray_DescrConverter(out_dtype, &dtype)) return decline(), NULL;
    if (is_swapped(hold(call, dtype))) return NULL;
  }
  x->data = NULL;
  if (out == py.none) return dtype;
  if (!tw_read_operand(call, x, out) || !x->is_writeable || !tw_has_shape(x, shape, rank)) return NULL;
  return dtype == py.none || dtype == x->dtype ? x->dtype : NULL;
}

bool tw_read_threads(call *call, word *threads, object *given) {
  *threads = 0;
  if (given == py.none) return true;
  if (type_of(given) == py.team_type) return *threads = tw_team_size(call->team = (team *)members_of(given));
  number number;
  if (!tw_read_number(&number, given) || number.is_float || number.value < 1) return false;
  *threads = number.value < MOST_THREADS ? number.value : MOST_THREADS;
  return true;
}
