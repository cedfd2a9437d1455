// The part of a generated `dot` kernel that is the same for every tile. Its panels are single rows
// of lhs and single columns of rhs, and it sums one term.
#ifndef TW_DOT_H
#define TW_DOT_H

#include "dense/block.h"

// These read the kernel's `k` and `depth`. The last vector ends where its line does, with zeros in
// the lanes that were summed already.
#define TW_WHOLE_VECTOR(type, lanes, line) TW_LOAD(type, lanes, (const type *)line + k)
#define TW_LAST_VECTOR(type, lanes, line) \
  (TW_FIRST(lanes, lanes - (depth - k)) ? TW_SPLAT(type, lanes, 0) : TW_LOAD(type, lanes, (const type *)line + depth - lanes))
// All of a line that is shorter than a vector. Few CPUs can mask a load of narrow elements, and LLVM would write a
// branch for each lane.
#define TW_SHORT_VECTOR(type, lanes, line) \
  ({ TW_VECTOR(type, lanes) short_ = 0; \
     if (sizeof(type) >= 4) short_ = TW_LOAD_FIRST(type, lanes, line, depth); \
     else TW_ROLLED for (tw_index i = depth; i > 0; --i) \
       short_ = TW_FIRST(lanes, i) ? TW_SPLAT(type, lanes, ((const type *)line)[i - 1]) : short_; \
     short_; })

// One tile, through its epilogue. Rows and columns past the last repeat that one.
typedef void tw_dot(const tw_block *, uint32_t flags, tw_place, tw_index rows, tw_index columns);

// The smaller operand stays in cache, and the larger is read once.
TW_INLINE void tw_next_dot(const tw_block *block, tw_place *place, tw_index height, tw_index width) {
  if (block->rows <= block->columns) {
    place->row += height;
    if (place->row >= block->rows) place->row = 0, place->column += width;
  } else {
    place->column += width;
    if (place->column >= block->columns) place->column = 0, place->row += height;
  }
}

TW_INLINE void tw_cover_with_dots(const tw_block *block, uint32_t flags, tw_dot *dot, tw_index height, tw_index width) {
  TW_ROLLED
  for (tw_place place = {0}; place.row < block->rows && place.column < block->columns;
       tw_next_dot(block, &place, height, width)) {
    const tw_index rows = block->rows - place.row, columns = block->columns - place.column;
    if (rows >= height && columns >= width) {
      dot(block, flags, place, height, width);
    } else {
      dot(block, flags, place, tw_min(rows, height), tw_min(columns, width));
    }
  }
}

#endif
