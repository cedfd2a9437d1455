// The epilogue of any operation, from Python's arguments to a tw_epilogue. ops/epilogue/ has the other half.
//
// An operation calls tw_list_epilogue, finds its own record by that key, and calls tw_read_epilogue. It then reshapes
// the arrays as it does its result, and calls tw_bind_epilogue.
#ifndef TW_EPILOGUE_CALL_H
#define TW_EPILOGUE_CALL_H

#include "operand.h"

// The flagged steps come in the order of tw_epilogue, up to the bounds of clamp, which are one pair. The list is last.
#define PLACE_OF(step) (offsetof(tw_epilogue, step) / sizeof(void *))
enum { BIAS = PLACE_OF(bias), LOW = PLACE_OF(low), HIGH = PLACE_OF(high), FLAGGED = PLACE_OF(steps) };
enum { LIST = LOW + 1, EPILOGUE_ARGUMENTS };
enum { MOST_LISTED = TW_MOST_STEPS * TW_MOST_OPERANDS, SPARE_OPERANDS = 4 };

// A part of an operation's record, from `records.members`.
typedef struct {
  object *sum_dtype, *value_dtype;  // the second is that after the flagged steps
  word column_steps, sum_steps;     // a bit for each flagged step whose operand is per column, and has the sums' type
  object *operand_dtypes;           // a tuple: the type that each listed operand must have, or None for its default
  const tw_step *defaults;          // the operands that are left out or take their default
} epilogue_record;

typedef struct {
  object *given;
  tw_operand *bound;  // in `steps`, or null once it is known to take its default
  operand *array;     // null for a number
  double constant;
} listed_operand;

typedef struct {
  object *flagged[FLAGGED];
  double constants[FLAGGED];  // room for the flagged operands that hold one value
  word step_count, operand_count, array_count;
  // The listed operands that are arrays. If there are any, SPARE_OPERANDS come before them, so that an operation can
  // reshape its own along with them.
  operand *arrays;
  bool overlaps_out;
  listed_operand operands[MOST_LISTED];
  tw_step steps[TW_MOST_STEPS];
} epilogue_call;

// `given` is bias, scale, zero_point, clamp and the list, each of which may be None. Returns a key for `records.asked`.
object *tw_list_epilogue(call *, epilogue_call *, object *const given[EPILOGUE_ARGUMENTS]);

// Broadcasts the arrays to the result's shape, which ends in `columns` unless it has none. `out` may have null data.
bool tw_read_epilogue(call *, epilogue_call *, const epilogue_record *, tw_epilogue *to, const word *shape, word rank,
                      word columns, const operand *out);

// Makes one axis of rows out of the two before the last, in each array.
bool tw_join_rows(call *, epilogue_call *);

// The arrays now end in an optional batch axis, rows and columns. Returns None if there is no list, and else a key that
// `records.steps` needs, so the variant depends on it.
object *tw_bind_epilogue(call *, epilogue_call *);

// Copies the steps, with each array moved to element `index` of its first `rank` axes.
void tw_move_steps(tw_step *to, const epilogue_call *, word rank, word index);

TW_INLINE object *dtype_of_step(const epilogue_record *record, word step) {
  return record->sum_steps >> step & 1 ? record->sum_dtype : record->value_dtype;
}

#endif
