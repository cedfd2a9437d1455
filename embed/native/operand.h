// The operands of any operation: read from Python's objects, broadcast, compared, allocated and copied.
#ifndef TW_OPERAND_H
#define TW_OPERAND_H

#include "call.h"

enum { MOST_AXES = 64 };

// An aligned view in this machine's byte order. Strides count bytes.
typedef struct {
  char *data;
  object *dtype;
  word size;  // of an element
  bool is_writeable;
  object *tensor, *note_write;  // unless null, the second must be called with the first before a write
  word rank, shape[MOST_AXES], strides[MOST_AXES];
} operand;

// How to read the tensors of one type of PyTorch's. DLPack exports an address without vouching for it.
typedef struct {
  const struct dlpack_exchange *exchange;
  object *dtypes;  // by the bytes of a DLDataType, as a number. None if there is none
  object *requires_grad;  // the name
  object *is_neg, *untyped_storage, *data_ptr, *nbytes, *note_write;
} tensor_reader;

// For the types of sums, whose kind and size say all.
TW_INLINE bool tw_has_type(const operand *x, object *dtype) {
  return facts_of(x->dtype)->kind == facts_of(dtype)->kind && x->size == facts_of(dtype)->size;
}

// From Python's objects: read.c

// An array or a tensor.
bool tw_read_operand(call *, operand *, object *);

// Tells the operand's library that it is about to be written.
bool tw_note_write(call *, const operand *);

typedef struct {
  double value;  // exactly
  bool is_float, is_numpy;
} number;

// False, with no exception, for anything but a Python or NumPy number that a double holds.
bool tw_read_number(number *, object *);

// As a float32, a float64 or an int32. False if it is out of range, or if it would be rounded and may not be.
bool tw_store_number(void *to, object *dtype, double value, bool may_round);

// Replaces a short vector, which is often left in one of NumPy's default types. Python converts any other.
bool tw_convert_row(call *, operand *, object *dtype, bool may_round);

// An array or a tensor of this type, or a number or a vector that it can hold. Python's own floats have no width,
// as in NumPy, and may always be rounded.
bool tw_read_as(call *, operand *, object *, object *dtype, bool may_round);

// Returns the result's dtype, or None if the call leaves it open. With no `out`, the operand's data is null.
object *tw_read_out(call *, operand *, object *out, object *out_dtype, const word *shape, word rank);

// None is 0. A `native.Team` is its present size, and the call's job will run on it.
bool tw_read_threads(call *, word *, object *);

// Shapes and memory: operand.c

// Widens `shape` to take in the first `rank` axes of `x`, by NumPy's rules.
bool tw_broadcast_shape(word *shape, word shape_rank, const operand *x, word rank);

// Gives all but the last `kept` axes this shape.
bool tw_broadcast(operand *, const word *shape, word rank, word kept);

void tw_assign(operand *to, const operand *from);
void tw_insert_axis(operand *, word place);
void tw_transpose(operand *);
// Of its first `rank`.
void tw_reverse_axes(operand *, word rank);
// Whether a step along `axis` is within a cache line, and shorter than one along `other`.
bool tw_interleaves(const operand *, word axis, word other);
word tw_count(const word *shape, word rank);
bool tw_has_shape(const operand *, const word *shape, word rank);
bool tw_is_contiguous(const operand *);
// The bytes to element `index`, in C order, of the first `rank` axes.
word tw_offset(const operand *, word rank, word index);

// By their bounds, so it may be a false alarm.
bool tw_may_overlap(const operand *, const operand *);
bool tw_may_overlap_itself(const operand *);
// Of operands with one shape: whether they have the same elements.
bool tw_is_same_view(const operand *, const operand *);

// A new array in C order, which the call holds. A large one starts on a cache line.
object *tw_allocate(call *, operand *, object *dtype, const word *shape, word rank);
// The same, until the call ends, and with no object if it is small.
bool tw_allocate_temporary(call *, operand *, object *dtype, const word *shape, word rank);

// They have one shape, of two axes or more, and one type.
void tw_copy(const operand *to, const operand *from);

// Replaces an operand by a copy unless its last axis is contiguous. What other axes repeat is copied once.
bool tw_require_rows(call *, operand *);

// Turns the first `rank` axes, which the operands share, into the fewest that step evenly in all of them. The
// other axes move up. Returns how many are left.
word tw_merge_axes(operand *operands, word count, word rank);

#endif
