// The way through a list of steps. A known one has no loop, since the linker folds before it unrolls.
#include "epilogue/steps.h"

#define FOUR(action, i) action(i) action(i + 1) action(i + 2) action(i + 3)
#define FOR_EACH_STEP(action) FOUR(action, 0) FOUR(action, 4) FOUR(action, 8) FOUR(action, 12)
_Static_assert(TW_MOST_STEPS == 16, "FOR_EACH_STEP must reach them all");

uint32_t tw_apply_steps(const tw_step_tile *tile, uint32_t element, uint32_t flags, const tw_step *steps,
                        tw_index count) {
  const uint32_t number = flags & TW_FORM_MASK;
  const tw_step *form = steps;
  if (number) form = tw_known_steps(number)->steps, count = tw_known_steps(number)->step_count;
  if (!tw_lists_are_known()) {
    TW_ROLLED
    for (tw_index i = 0; i < count; ++i) element = tw_interpret_step(tile, element, form + i, steps + i);
    return element;
  }
#define APPLY(i) \
  if (i >= count) return element; \
  element = tw_apply_step(tile, element, form + i, steps + i);
  FOR_EACH_STEP(APPLY)
  return element;
}

uint32_t tw_check_steps(uint32_t element, const tw_step *steps, tw_index count) {
  if ((uintptr_t)count > TW_MOST_STEPS || (count && !steps)) return 0;
  if (!tw_lists_are_known()) {
    TW_ROLLED
    for (tw_index i = 0; i < count; ++i) element = tw_check_step(element, steps + i);
    return element;
  }
#define CHECK(i) \
  if (i >= count) return element; \
  element = tw_check_step(element, steps + i);
  FOR_EACH_STEP(CHECK)
  return element;
}
