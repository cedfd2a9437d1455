// Python builtins that run a prepared call on NumPy arrays. They exist so that a call which has been
// planned once costs a fraction of a microsecond: no Python code runs between here and the kernel.
#include "runtime.h"

// NumPy's array, after the header of every object. Its ABI fixes these members.
typedef struct {
  char *data;
  int rank;
  word *shape, *strides;
  object *base, *dtype;
  int flags;
} array;

enum { ALIGNED = 0x100, WRITEABLE = 0x400 };
enum { MOST_OPERANDS = 12, MOST_ARGUMENTS = 96, MOST_SIGNATURE_WORDS = 128 };

// The first operand is the output.
typedef struct {
  word argument;    // which of the function's arguments takes its address; negative if it is absent
  word start, end;  // the bytes that it spans, from that address
  word may_be_out;  // it is read before it is written, element by element, and lies as the output does
} operand;

// The first item of a prepared call, which is a tuple (record, allocator, its arguments, limiter, owners).
// The limiter is None, or a function that says how many of the threads may work just now.
typedef struct {
  workgroup *function;
  word items, threads, brief, operand_count, argument_count;
  word interrupt_argument;  // which of the arguments takes a tw_interrupt; negative if none does
  operand operands[];  // then the arguments
} record;

// Defined by the package, as object.__basicsize__. An object's type is the last word of that header.
extern const word tw_object_size;

static array *as_array(object *value) { return (array *)((char *)value + tw_object_size); }

// Each builtin is bound to the array that holds the runtime's state.
static runtime *runtime_of(object *self) { return (runtime *)as_array(self)->data; }

// All that a plan depends on, as bytes; null, with no exception, for anything but plain arrays and None.
static object *describe(const host *host, object *const *values, word count) {
  word words[MOST_SIGNATURE_WORDS], used = 0;
  if (count > MOST_OPERANDS) return NULL;
  for (word i = 0; i < count; ++i) {
    if (values[i] == host->none) continue;
    const array *value = as_array(values[i]);
    const object *type = ((object *const *)value)[-1];
    if (type != host->ndarray || used + 2 + 2 * value->rank > MOST_SIGNATURE_WORDS) return NULL;
    words[used++] = (value->flags & (ALIGNED | WRITEABLE)) << 16 | i << 8 | value->rank;
    words[used++] = (word)value->dtype;
#pragma clang loop unroll(disable) vectorize(disable)
    for (int axis = 0; axis < value->rank; ++axis) {
      words[used++] = value->shape[axis];
      words[used++] = value->strides[axis];
    }
  }
  return host->PyBytes_FromStringAndSize(words, used * sizeof(word));
}

static object *none(const host *host) {
  host->Py_IncRef(host->none);
  return host->none;
}

static bool overlaps_output(const record *record, object *const *values) {
  const char *out = as_array(values[0])->data;
  for (word i = 1; i < record->operand_count; ++i) {
    const operand *operand = &record->operands[i];
    if (operand->argument < 0) continue;
    const char *data = as_array(values[i])->data;
    if (operand->may_be_out && data == out) continue;
    if (data + operand->start < out + record->operands[0].end && out + record->operands[0].start < data + operand->end) {
      return true;
    }
  }
  return false;
}

// Negative if a Python exception is set.
static word allowed_threads(const host *host, const record *record, object *call) {
  if (record->threads == 1) return 1;
  object *limiter = host->PyTuple_GetItem(call, 3);
  if (limiter == host->none) return record->threads;
  object *answer = host->PyObject_CallObject(limiter, NULL);
  if (!answer) return -1;
  const word threads = host->PyLong_AsSsize_t(answer);
  host->Py_DecRef(answer);
  return threads;
}

// Returns the output, or None without running if it may share memory with an input.
static object *run(runtime *runtime, object *call, object *const *values, bool check) {
  const host *host = &runtime->host;
  const record *record = (void *)host->PyBytes_AsString(host->PyTuple_GetItem(call, 0));
  const word threads = allowed_threads(host, record, call);
  if (threads < 0) return NULL;
  object *out = values[0];
  if (out == host->none) {
    out = host->PyObject_CallObject(host->PyTuple_GetItem(call, 1), host->PyTuple_GetItem(call, 2));
    if (!out) return NULL;
  } else if (check && overlaps_output(record, values)) {
    return none(host);
  } else {
    host->Py_IncRef(out);
  }

  word arguments[MOST_ARGUMENTS];
  job job = {.function = record->function, .arguments = arguments, .items = record->items};
  const word *fixed = (const word *)(record->operands + record->operand_count);
  for (word i = 0; i < record->argument_count; ++i) arguments[i] = fixed[i];
  for (word i = 0; i < record->operand_count; ++i) {
    const word argument = record->operands[i].argument;
    if (argument < 0) continue;
    const char *data = as_array(i ? values[i] : out)->data;
    arguments[argument] = (word)data;
    job.must_finish |= i && data == as_array(out)->data;
  }
  if (record->interrupt_argument >= 0) arguments[record->interrupt_argument] = (word)&job.interrupt;
  if (tw_run_job(runtime, &job, threads, record->brief)) return out;
  host->Py_DecRef(out);
  return NULL;
}

// signature(*operands): the key under which `replay` looks for their call, or None.
object *tw_signature(object *self, object *const *values, word count) {
  const host *host = &runtime_of(self)->host;
  object *key = describe(host, values, count);
  return key ? key : none(host);
}

// run(call, *operands): the caller vouches for the operands.
object *tw_run(object *self, object *const *values, word count) {
  return run(runtime_of(self), values[0], values + 1, false);
}

// replay(calls, *operands): the output, or None if `calls` has no call that is right for them.
object *tw_replay(object *self, object *const *values, word count) {
  runtime *runtime = runtime_of(self);
  const host *host = &runtime->host;
  object *key = describe(host, values + 1, count - 1);
  if (!key) return none(host);
  // A reference of our own, because another thread may drop the call from `calls` at any time.
  object *call = host->PyObject_GetItem(values[0], key);
  host->Py_DecRef(key);
  if (!call) {
    host->PyErr_Clear();
    return none(host);
  }
  object *out = run(runtime, call, values + 1, true);
  host->Py_DecRef(call);
  return out;
}
