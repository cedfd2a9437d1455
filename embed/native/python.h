// What the runtime uses of Python and NumPy. It is freestanding like the rest of the library, so
// runtime/native.py hands it their functions by name.
#ifndef TW_PYTHON_H
#define TW_PYTHON_H

#include "pool.h"

typedef struct object object;

typedef struct {
  void (*Py_IncRef)(object *);
  void (*Py_DecRef)(object *);
  object *(*PyErr_Occurred)(void);
  int (*PyErr_ExceptionMatches)(object *);
  void (*PyErr_Clear)(void);
  object *(*PyErr_NoMemory)(void);
  int (*PyType_IsSubtype)(object *, object *);
  object *(*PyObject_GetAttr)(object *, object *);
  object *(*PyObject_Vectorcall)(object *, object *const *, size_t, object *);
  object *(*PyLong_FromSsize_t)(word);
  word (*PyLong_AsSsize_t)(object *);
  double (*PyFloat_AsDouble)(object *);
  object *(*PyTuple_Pack)(word, ...);
  object *(*PySequence_Tuple)(object *);
  word (*PyTuple_Size)(object *);
  object *(*PyTuple_GetItem)(object *, word);
  object *(*PyTuple_New)(word);
  int (*PyTuple_SetItem)(object *, word, object *);
  object *(*PyBytes_FromStringAndSize)(const char *, word);
  void *(*memcpy)(void *, const void *, size_t);
  // `dict.__getitem__`, which calls `__missing__`. Its result is a new reference, so that is safe without a GIL.
  object *(*look_up)(object *dict, object *key);

  object *(*PyArray_NewFromDescr)(object *type, object *dtype, int rank, const word *shape, const word *strides,
                                  void *data, int flags, object *);
  int (*PyArray_SetBaseObject)(object *, object *);
  int (*PyArray_DescrConverter)(object *, object **);
  object *(*PyArray_DescrFromScalar)(object *);
  object *(*PyArray_Scalar)(void *, object *dtype, object *);

  object *none, *yes, *no, *exception, *int_type, *float_type, *str_type, *tuple_type, *list_type;
  object *array_type, *scalar_type, *byte_dtype, *team_type;
  object *readers;       // by type: True for an array, a `tensor_reader`, or None
  object *thread_limit;  // takes a number of threads, and says how many of them may work just now
  word header_size;      // of every object. Its type is the last word of that
} python;

// The process has one of each.
extern __attribute__((visibility("hidden"))) python py;
extern __attribute__((visibility("hidden"))) pool thread_pool;

// NumPy's array and its dtype, after the header. Its ABI fixes these members.
typedef struct {
  char *data;
  int rank;
  word *shape, *strides;
  object *base, *dtype;
  int flags;
} array;

typedef struct {
  object *scalar_type;
  char kind, letter, byte_order, unused;
  int number;
  uint64_t flags;
  word size;
} dtype_facts;

enum { ALIGNED = 0x100, WRITEABLE = 0x400 };

TW_INLINE void *body_of(object *value) { return (char *)value + py.header_size; }
TW_INLINE object *type_of(object *value) { return ((object **)body_of(value))[-1]; }
TW_INLINE array *as_array(object *value) { return body_of(value); }
TW_INLINE const dtype_facts *facts_of(object *dtype) { return body_of(dtype); }

TW_INLINE bool is_swapped(object *dtype) {
  return facts_of(dtype)->byte_order == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<');
}

// The members of a `native.Struct`.
TW_INLINE const void *members_of(object *value) { return as_array(value)->data; }

TW_INLINE object *new_reference(object *value) {
  py.Py_IncRef(value);
  return value;
}

#endif
