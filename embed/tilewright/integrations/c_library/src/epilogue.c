#include "epilogue.h"

#include <tilewright/runtime.h>

#include "epilogue/steps.h"
#include "machine.h"

// A list that variants have compiled in, with the type of each operand spelt out. Its number is its place, from 1.
typedef struct {
  const tw_step *steps;
  tw_index count;
} fused_list;

#include "epilogue_tables.h"

static bool has_form(const fused_list *form, uint32_t value, const tw_step *steps, tw_index count) {
  for (tw_index i = 0; i < count && count == form->count; ++i) {
    if (steps[i].kind != form->steps[i].kind) return false;
    value = tw_code_check_steps(value, steps + i, 1);
    for (const tw_operand *x = steps[i].operands, *y = form->steps[i].operands; x < steps[i].operands + TW_MOST_OPERANDS;
         ++x, ++y) {
      if (x->per != y->per || (x->per && (x->type ?: value) != y->type)) return false;
    }
  }
  return count == form->count;
}

static void note_places(epilogue_facts *facts, const tw_step *step) {
  // A function of the caller's own is told its row and its column.
  bool has_rows = step->kind == TW_STEP_CALL, has_columns = has_rows;
  for (const tw_operand *x = step->operands; x < step->operands + TW_MOST_OPERANDS; ++x) {
    has_rows |= x->per == TW_PER_ROW || x->per == TW_PER_ELEMENT;
    has_columns |= x->per == TW_PER_COLUMN;
    facts->follows_rows |= x->per && x->batch_stride;
  }
  facts->follows_rows |= has_rows;
  if (has_rows || has_columns) facts->column_steps |= TW_STEPS;
}

int32_t tw_describe_epilogue(epilogue_facts *facts, uint32_t sum, uint32_t real, uint32_t flags,
                             const tw_epilogue *epilogue) {
  *facts = (epilogue_facts){flags & (FLAGGED_STEPS | TW_STEPS), flags & REAL_STEPS ? real : sum, flags & COLUMN_STEPS};
  if (facts->flags != (flags & TW_EPILOGUE_MASK)) return TW_BAD_TYPE;
  if (!(flags & TW_STEPS)) return TW_DONE;
  if (!epilogue || (epilogue->step_count && !epilogue->steps)) return TW_BAD_ARGUMENT;
  const uint32_t before = facts->value;
  if (!TAKES_LISTS(sum) || !(facts->value = tw_code_check_steps(before, epilogue->steps, epilogue->step_count))) {
    return TW_BAD_TYPE;
  }
  for (tw_index i = 0; i < epilogue->step_count; ++i) note_places(facts, &epilogue->steps[i]);
  const fused_list *form = fused_lists;
  while (form->count && !has_form(form, before, epilogue->steps, epilogue->step_count)) ++form;
  // No variant has a list with the number 0.
  if (form->count) facts->flags |= form - fused_lists + 1;
  return TW_DONE;
}

int32_t tw_copy_steps(tw_epilogue *to, const tw_epilogue *from, uint32_t flags, const void *out) {
  for (tw_index step = 0; flags & FLAGGED_STEPS && step < TW_COUNT(step_flags); ++step) {
    if (!(flags & step_flags[step])) continue;
    if (!from || !(((const void **)to)[step] = ((const void *const *)from)[step])) return TW_BAD_ARGUMENT;
  }
  if (!(flags & TW_STEPS)) return TW_DONE;
  to->steps = from->steps, to->step_count = from->step_count;
  for (const tw_step *step = to->steps; step < to->steps + to->step_count; ++step) {
    for (const tw_operand *x = step->operands; x < step->operands + TW_MOST_OPERANDS; ++x) {
      if (x->per && (!x->data || x->data == out)) return TW_BAD_ARGUMENT;
    }
  }
  return TW_DONE;
}
