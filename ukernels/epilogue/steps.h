// An epilogue's list of steps. It is interpreted, and the interpreter folds away once the list's form is a constant:
// the kind of each step, and the `per` and the type of each operand. list.c and step.c are pieces of their own, so that
// the linker knows the length of a list before it inlines any step, and the kind of a step before it inlines its code.
#ifndef TW_EPILOGUE_STEPS_H
#define TW_EPILOGUE_STEPS_H

#include "basics.h"

// The low bits of a kernel's flags are a number for tw_known_steps. With 0, the form is read from the list itself.
enum { TW_FORM_MASK = 0xffff };

enum { TW_MOST_VECTOR_BYTES = 128 * sizeof(double) };

// A module that numbers its forms defines this. A scalar reaches a kernel that is not inlined, as a pointer in its
// block would not.
const tw_epilogue *tw_known_steps(uint32_t number);

// Unrolling a list of unknown length would make a great deal of code. So the linker takes lists last, and defines the
// second of these as true unless a call of the first is then left.
void tw_note_unknown_list(void);
bool tw_lists_are_known(void);

TW_INLINE tw_index tw_list_length(const tw_epilogue *epilogue, uint32_t number) {
  if (!number && !__builtin_constant_p(epilogue->step_count)) tw_note_unknown_list();
  return epilogue->step_count;
}

// The first rows×columns of a dense height×width tile of values, and where they lie among the operands.
typedef struct {
  char *values;
  tw_index lanes, height, width, rows, columns;
  tw_index batch, row, column, row_step;
} tw_step_tile;

// A kind of step for compiled code that is not to be inlined. Its `function` is read as it runs, and has this type.
enum { TW_STEP_ON_TILE = -2 };
typedef void tw_tile_function(const tw_step_tile *, void *context);

// These work in place, and give the element that the values then have.
uint32_t tw_apply_steps(const tw_step_tile *, uint32_t element, uint32_t flags, const tw_step *steps, tw_index count);
uint32_t tw_apply_step(const tw_step_tile *, uint32_t element, const tw_step *form, const tw_step *step);
// The same with no loop unrolled.
uint32_t tw_interpret_step(const tw_step_tile *, uint32_t element, const tw_step *form, const tw_step *step);

// These only give that element, or 0 if the steps cannot be applied.
uint32_t tw_check_steps(uint32_t element, const tw_step *steps, tw_index count);
uint32_t tw_check_step(uint32_t element, const tw_step *step);

// Fills a vector from `count` elements of this type, or with one that `repeats`.
typedef void tw_operand_loader(void *into, const void *from, uint32_t type, bool repeats, tw_index count);

typedef struct {
  bool takes_floats, takes_integers;
  int operand_count;
} tw_step_facts;

#endif
