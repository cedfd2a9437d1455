// One step of a list, on a whole tile.
#include "select.h"
#include "step_table.h"

#define FOR_EACH_OPERAND(action) action(0) action(1) action(2)
_Static_assert(TW_MOST_OPERANDS == 3, "FOR_EACH_OPERAND must reach them all");

// What the step works on: an integer becomes a float if the step or any operand needs one.
TW_INLINE uint32_t element_in(uint32_t element, const tw_step *form) {
  bool needs_floats = !tw_describe_step(form->kind).takes_integers;
#define NOTE_FLOAT(i) needs_floats |= form->operands[i].per && tw_is_float(form->operands[i].type);
  FOR_EACH_OPERAND(NOTE_FLOAT)
  return needs_floats && !tw_is_float(element) ? tw_real_of(element) : element;
}

TW_INLINE bool is_usable(const tw_operand *operand, bool is_needed, uint32_t element) {
  if (!operand->per) return !is_needed;
  return (uintptr_t)operand->per <= TW_PER_ELEMENT && tw_can_load(operand->type ?: element, element);
}

uint32_t tw_check_step(uint32_t element, const tw_step *step) {
  const tw_step_facts facts = tw_describe_step(step->kind);
  element = element_in(element, step);
  bool fits = tw_can_load(element, element) && (tw_is_float(element) ? facts.takes_floats : facts.takes_integers);
  if (step->kind == TW_STEP_CALL && !step->function) fits = false;
#define CHECK(i) fits &= is_usable(&step->operands[i], i < facts.operand_count, element);
  FOR_EACH_OPERAND(CHECK)
  return fits ? element : 0;
}

// An operand at the tile's corner. Strides count bytes, and a type of 0 means that there is no such operand.
typedef struct {
  const char *corner;
  tw_index down, across;
  uint32_t type;
  bool per_element;
} cursor;

TW_INLINE cursor locate(const tw_step_tile *tile, uint32_t element, const tw_operand *form, const tw_operand *operand) {
  if (!form->per) return (cursor){0};
  const uint32_t type = form->type ?: element;
  const bool per_element = form->per == TW_PER_ELEMENT;
  const tw_index size = tw_element_bits(type) / 8;
  const tw_index down = per_element ? operand->row_stride * size : form->per == TW_PER_ROW ? size : 0;
  const tw_index across = per_element || form->per == TW_PER_COLUMN ? size : 0;
  const tw_index offset = tile->batch * operand->batch_stride * size + tile->row * down + tile->column * across;
  return (cursor){(const char *)operand->data + offset, down * tile->row_step, across, type, per_element};
}

TW_INLINE const void *load(void *room, tw_operand_loader *loader, cursor from, const tw_step_tile *tile, tw_index i,
                           tw_index j, tw_index count) {
  if (!from.type) return NULL;
  const char *address = from.corner + i * from.down + j * from.across;
  // A tile's rows are too many streams for the hardware to follow. So it asks for those of the tile below it, or if it
  // is one row of a taller tile, of that to its right.
  if (from.per_element) {
    const char *ahead = address + (tile->height > 1 ? tile->height * from.down : tile->width * from.across);
    if ((uintptr_t)(j * from.across) % TW_CACHE_LINE == 0) __builtin_prefetch(ahead, 0, 2);
    if (j + tile->lanes >= tile->width) __builtin_prefetch(ahead + tile->lanes * from.across - 1, 0, 2);
  }
  loader(room, address, from.type, !from.across, count);
  return room;
}

// A step that is ready to run on a tile.
typedef struct {
  tw_step_tile tile;
  uint32_t before, element;
  tw_operand_loader *loader;
  tw_step_function *function;
  void *context;
  cursor operands[TW_MOST_OPERANDS];
} pass;

TW_INLINE pass prepare(const tw_step_tile *tile, uint32_t before, const tw_step *form, const tw_step *step) {
  const uint32_t element = element_in(before, form);
#define LOCATE(n) locate(tile, element, &form->operands[n], &step->operands[n]),
  return (pass){*tile, before, element, tw_select_loader(element, tile->lanes),
                form->kind == TW_STEP_CALL ? form->function : tw_select_step(form->kind, element, tile->lanes),
                step->context, {FOR_EACH_OPERAND(LOCATE)}};
}

// The vector at row `i` and column `j` of the tile.
TW_INLINE void apply(const pass *pass, tw_index i, tw_index j) {
  const tw_step_tile *tile = &pass->tile;
  char *values = tile->values + (i * tile->width + j) * (tw_element_bits(pass->element) / 8);
  const tw_index count = j + tile->lanes < tile->width ? tile->lanes : tile->columns - j;
  if (pass->element != pass->before) pass->loader(values, values, pass->before, false, tile->lanes);
  tw_step_input input = {.lanes = tile->lanes, .batch = tile->batch, .row = tile->row + i * tile->row_step,
                         .column = tile->column + j, .context = pass->context};
#define LOAD(n) \
  _Alignas(double) char room##n[TW_MOST_VECTOR_BYTES]; \
  input.operands[n] = load(room##n, pass->loader, pass->operands[n], tile, i, j, count);
  FOR_EACH_OPERAND(LOAD)
  [[clang::always_inline]] pass->function(values, count, &input);
}

uint32_t tw_apply_step(const tw_step_tile *tile, uint32_t element, const tw_step *form, const tw_step *step) {
  if (form->kind == TW_STEP_ON_TILE) return ((tw_tile_function *)step->function)(tile, step->context), element;
  const pass pass = prepare(tile, element, form, step);
  TW_UNROLLED
  for (tw_index i = 0; i < pass.tile.height; ++i) {
    TW_UNROLLED
    for (tw_index j = 0; j < pass.tile.width; j += pass.tile.lanes) {
      if (i < pass.tile.rows) apply(&pass, i, j);
    }
  }
  return pass.element;
}

uint32_t tw_interpret_step(const tw_step_tile *tile, uint32_t element, const tw_step *form, const tw_step *step) {
  const pass pass = prepare(tile, element, form, step);
  TW_ROLLED
  for (tw_index i = 0; i < tw_min(pass.tile.rows, pass.tile.height); ++i) {
    TW_ROLLED
    for (tw_index j = 0; j < pass.tile.width; j += pass.tile.lanes) apply(&pass, i, j);
  }
  return pass.element;
}
