// The shapes and the memory of operands.
#include "operand.h"

#include "plan.h"
#include "vector.h"

TW_INLINE word magnitude(word stride) { return stride < 0 ? -stride : stride; }

TW_INLINE void exchange(word *first, word *second) {
  const word kept = *first;
  *first = *second, *second = kept;
}

TW_INLINE void move_axis(operand *x, word to, word from) {
  x->shape[to] = x->shape[from], x->strides[to] = x->strides[from];
}

bool tw_broadcast_shape(word *shape, word shape_rank, const operand *x, word rank) {
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) {
    word *extent = &shape[shape_rank - rank + axis];
    if (*extent == 1) *extent = x->shape[axis];
    if (x->shape[axis] != 1 && x->shape[axis] != *extent) return false;
  }
  return true;
}

bool tw_broadcast(operand *x, const word *shape, word rank, word kept) {
  const word added = rank + kept - x->rank;
  if (added < 0) return false;
  x->rank += added;
  TW_ROLLED
  for (word axis = x->rank - 1; axis >= 0; --axis) {
    if (axis >= added) move_axis(x, axis, axis - added);
    if (axis >= rank || (axis >= added && x->shape[axis] == shape[axis])) continue;
    if (axis >= added && x->shape[axis] != 1) return false;
    x->shape[axis] = shape[axis], x->strides[axis] = 0;
  }
  return true;
}

// It leaves out the axes that are not in use, which are nearly all of an operand.
void tw_assign(operand *to, const operand *from) {
  __builtin_memcpy(to, from, offsetof(operand, shape));
  TW_ROLLED
  for (word axis = 0; axis < from->rank; ++axis)
    to->shape[axis] = from->shape[axis], to->strides[axis] = from->strides[axis];
}

void tw_insert_axis(operand *x, word place) {
  TW_ROLLED
  for (word axis = x->rank++; axis > place; --axis) move_axis(x, axis, axis - 1);
  x->shape[place] = 1, x->strides[place] = 0;
}

void tw_transpose(operand *x) {
  exchange(&x->shape[x->rank - 2], &x->shape[x->rank - 1]);
  exchange(&x->strides[x->rank - 2], &x->strides[x->rank - 1]);
}

void tw_reverse_axes(operand *x, word rank) {
  TW_ROLLED
  for (word first = 0, last = rank - 1; first < last; ++first, --last) {
    exchange(&x->shape[first], &x->shape[last]), exchange(&x->strides[first], &x->strides[last]);
  }
}

bool tw_interleaves(const operand *x, word axis, word other) {
  const word step = magnitude(x->strides[axis]);
  return step && step < tw_min(magnitude(x->strides[other]), TW_CACHE_LINE);
}

word tw_count(const word *shape, word rank) {
  uint64_t count = 1;
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) count = tw_times(count, shape[axis]);
  return tw_at_most(count, INTPTR_MAX);
}

bool tw_has_shape(const operand *x, const word *shape, word rank) {
  if (x->rank != rank) return false;
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) {
    if (x->shape[axis] != shape[axis]) return false;
  }
  return true;
}

bool tw_is_contiguous(const operand *x) {
  word stride = x->size;
  TW_ROLLED
  for (word axis = x->rank - 1; axis >= 0; stride *= x->shape[axis--]) {
    if (x->shape[axis] > 1 && x->strides[axis] != stride) return !tw_count(x->shape, x->rank);
  }
  return true;
}

typedef struct {
  uintptr_t start, end;
} bounds;

static bounds bounds_of(const operand *x) {
  bounds found = {(uintptr_t)x->data, (uintptr_t)x->data + x->size};
  TW_ROLLED
  for (word axis = 0; axis < x->rank; ++axis) {
    if (!x->shape[axis]) return (bounds){0, 0};
    const word reach = (x->shape[axis] - 1) * x->strides[axis];
    found.start += tw_min(reach, 0), found.end += tw_max(reach, 0);
  }
  return found;
}

bool tw_may_overlap(const operand *x, const operand *y) {
  const bounds first = bounds_of(x), second = bounds_of(y);
  return first.start < second.end && second.start < first.end;
}

// Each axis must step past all that the axes with shorter strides span.
bool tw_may_overlap_itself(const operand *x) {
  TW_ROLLED
  for (word axis = 0; axis < x->rank; ++axis) {
    if (x->shape[axis] <= 1) continue;
    const word stride = magnitude(x->strides[axis]);
    word span = x->size;
    TW_ROLLED
    for (word other = 0; other < x->rank; ++other) {
      const word step = magnitude(x->strides[other]);
      if (other != axis && step <= stride) span += step * (x->shape[other] - 1);
    }
    if (stride < span) return true;
  }
  return false;
}

bool tw_is_same_view(const operand *x, const operand *y) {
  TW_ROLLED
  for (word axis = 0; axis < x->rank; ++axis) {
    if (x->shape[axis] > 1 && x->strides[axis] != y->strides[axis]) return false;
  }
  return x->data == y->data && tw_has_type(x, y->dtype);
}

// Returns its bytes, or TW_COUNTLESS.
static uint64_t lay_out(operand *x, object *dtype, const word *shape, word rank) {
  x->dtype = dtype, x->size = facts_of(dtype)->size, x->rank = rank;
  x->is_writeable = true, x->tensor = NULL;
  uint64_t bytes = x->size;
  TW_ROLLED
  for (word axis = rank - 1; axis >= 0; bytes = tw_times(bytes, x->shape[axis--])) {
    x->shape[axis] = shape[axis], x->strides[axis] = bytes;
  }
  return bytes;
}

static object *new_array(call *call, object *dtype, const word *shape, word rank, char *data) {
  object *own = new_reference(dtype);
  return hold(call, py.PyArray_NewFromDescr(py.array_type, own, rank, shape, NULL, data, data ? WRITEABLE : 0, NULL));
}

object *tw_allocate(call *call, operand *x, object *dtype, const word *shape, word rank) {
  // Below this, aligning costs more than it saves. NumPy refuses what is too large.
  enum { ALIGNED_FROM = 64 << 10 };
  const uint64_t bytes = lay_out(x, dtype, shape, rank);
  if (bytes < ALIGNED_FROM || bytes >= TW_COUNTLESS || bytes > INTPTR_MAX / 2) {
    object *made = new_array(call, dtype, shape, rank, NULL);
    if (made) x->data = as_array(made)->data;
    return made;
  }
  const word padded = bytes + TW_CACHE_LINE;
  object *memory = new_array(call, py.byte_dtype, &padded, 1, NULL);
  if (!memory) return NULL;
  x->data = as_array(memory)->data + -(uintptr_t)as_array(memory)->data % TW_CACHE_LINE;
  object *made = new_array(call, dtype, shape, rank, x->data);
  return made && !py.PyArray_SetBaseObject(made, new_reference(memory)) ? made : NULL;
}

bool tw_allocate_temporary(call *call, operand *x, object *dtype, const word *shape, word rank) {
  const uint64_t bytes = lay_out(x, dtype, shape, rank);
  if (bytes > (uint64_t)(ROOM_BYTES - call->room_used)) return tw_allocate(call, x, dtype, shape, rank);
  x->data = call->room + call->room_used;
  call->room_used += tw_round_up(bytes, TW_CACHE_LINE);
  return true;
}

TW_INLINE void copy_elements(char *to, word to_step, const char *from, word from_step, word count, word size) {
  // To fill a row with one value, each copy doubles what is already there.
  if (!from_step && to_step == size && count > 64) {
    __builtin_memcpy(to, from, size);
    TW_ROLLED
    for (word done = 1; done < count; done *= 2) py.memcpy(to + done * size, to, tw_min(done, count - done) * size);
    return;
  }
  word i = 0;
  // A dense source leaves only one address to work out for each element.
  TW_ROLLED
  for (; from_step == size && i + 8 <= count; i += 8) {
    TW_UNROLLED
    for (word j = 0; j < 8; ++j) __builtin_memcpy(to + (i + j) * to_step, from + (i + j) * size, size);
  }
  _Pragma("clang loop unroll_count(4) vectorize(disable)")
  for (; i < count; ++i) __builtin_memcpy(to + i * to_step, from + i * from_step, size);
}

// Four whole rows of the target from four columns of the source, in 4×4 blocks. The last may overlap the one before.
#define TRANSPOSE_FOUR_ROWS(type)                                                                 \
  TW_ROLLED for (word next = 0; next < count; next += 4) {                                        \
    const word first = tw_min(next, count - 4);                                                   \
    TW_VECTOR(type, 4) block[4], line;                                                            \
    TW_UNROLLED for (int i = 0; i < 4; ++i) block[i] = TW_LOAD(type, 4, from + (first + i) * from_stride); \
    TW_UNROLLED for (int row = 0; row < 4; ++row) {                                               \
      TW_UNROLLED for (int i = 0; i < 4; ++i) line[i] = block[i][row];                            \
      TW_STORE(type, (type *)(to + row * to_stride) + first, line);                               \
    }                                                                                             \
  }

static void transpose_four_rows(char *to, word to_stride, const char *from, word from_stride, word count, word size) {
  if (size == 4) TRANSPOSE_FOUR_ROWS(uint32_t) else TRANSPOSE_FOUR_ROWS(uint64_t)
}

static void copy_matrix(const operand *to, char *target, const operand *from, const char *source) {
  // In a transposition, the lines of so many columns stay in L1 until the next row wants them.
  enum { STRIP = 64 };
  word down = to->rank - 2, across = to->rank - 1;
  // It goes along the target's memory, unless that makes the inner loop short.
  if (magnitude(to->strides[down]) < magnitude(to->strides[across])) exchange(&down, &across);
  const bool is_short = to->shape[across] < tw_min(to->shape[down], STRIP / 4);
  if (is_short) exchange(&down, &across);
  const word size = to->size, columns = to->shape[across], to_step = to->strides[across],
             from_step = from->strides[across];
  const bool is_transposed = size >= 4 && to_step == size && from->strides[down] == size;
  const word strip = magnitude(from_step) < TW_CACHE_LINE && !is_short ? columns : STRIP;
  TW_ROLLED
  for (word column = 0; column < columns; column += strip) {
    const word count = tw_min(strip, columns - column);
    TW_ROLLED
    for (word row = 0; row < to->shape[down]; ++row) {
      char *line = target + row * to->strides[down] + column * to_step;
      const char *given = source + row * from->strides[down] + column * from_step;
      if (is_transposed && count >= 4 && row + 4 <= to->shape[down]) {
        transpose_four_rows(line, to->strides[down], given, from_step, count, size), row += 3;
      } else if (to_step == size && from_step == size) py.memcpy(line, given, count * size);
      else if (size == 8) copy_elements(line, to_step, given, from_step, count, 8);
      else if (size == 4) copy_elements(line, to_step, given, from_step, count, 4);
      else if (size == 2) copy_elements(line, to_step, given, from_step, count, 2);
      else copy_elements(line, to_step, given, from_step, count, 1);
    }
  }
}

void tw_copy(const operand *to, const operand *from) {
  const bool is_long = tw_count(to->shape, to->rank) >= FEW_CYCLES;
  void *host_state = is_long ? thread_pool.host->leave_host() : NULL;
  const word matrices = tw_count(to->shape, to->rank - 2);
  TW_ROLLED
  for (word index = 0; index < matrices; ++index) {
    copy_matrix(to, to->data + tw_offset(to, to->rank - 2, index), from,
                from->data + tw_offset(from, to->rank - 2, index));
  }
  if (is_long) thread_pool.host->enter_host(host_state);
}

bool tw_require_rows(call *call, operand *x) {
  const word last = x->rank - 1;
  if (x->strides[last] == x->size || x->shape[last] <= 1 || !tw_count(x->shape, last)) return true;
  word shape[MOST_AXES];
  TW_ROLLED
  for (word axis = 0; axis <= last; ++axis) {
    shape[axis] = x->shape[axis];
    if (axis < last && !x->strides[axis]) x->shape[axis] = 1;
  }
  operand copy;
  if (!tw_allocate_temporary(call, &copy, x->dtype, x->shape, x->rank)) return false;
  tw_copy(&copy, x);
  x->data = copy.data;
  TW_ROLLED
  for (word axis = 0; axis <= last; ++axis) x->strides[axis] = copy.strides[axis];
  return tw_broadcast(x, shape, x->rank, 0);
}

word tw_offset(const operand *x, word rank, word index) {
  word offset = 0;
  TW_ROLLED
  for (word axis = rank - 1; axis > 0; --axis) {
    const word outer = tw_quotient(index, x->shape[axis]);
    offset += (index - outer * x->shape[axis]) * x->strides[axis];
    index = outer;
  }
  return offset + index * x->strides[0];
}

word tw_merge_axes(operand *operands, word count, word rank) {
  word left = 0;
  TW_ROLLED
  for (word axis = 0; axis < rank; ++axis) {
    const word extent = operands->shape[axis];
    if (extent == 1) continue;
    bool merges = left > 0;
    TW_ROLLED
    for (operand *x = operands; merges && x < operands + count; ++x)
      merges = x->strides[left - 1] == extent * x->strides[axis];
    if (!merges) ++left;
    TW_ROLLED
    for (operand *x = operands; x < operands + count; ++x) {
      x->shape[left - 1] = merges ? x->shape[left - 1] * extent : extent;
      x->strides[left - 1] = x->strides[axis];
    }
  }
  TW_ROLLED
  for (operand *x = operands; left < rank && x < operands + count; ++x) {
    x->rank -= rank - left;
    TW_ROLLED
    for (word axis = left; axis < x->rank; ++axis) move_axis(x, axis, axis + rank - left);
  }
  return left;
}
