// The part of a generated `dot` kernel that is the same for every tile. Its panels are single rows
// of lhs and single columns of rhs, and it sums one term.
#ifndef TW_DOT_H
#define TW_DOT_H

#include "dense/block.h"

// These read the kernel's `k` and `depth`. The last vector ends where its line does, with zeros in
// the lanes that were summed already.
#define TW_WHOLE_VECTOR(type, lanes, line) TW_LOAD(type, lanes, (const type *)line + k)
#define TW_LAST_VECTOR(type, lanes, line) \
  (TW_FIRST(lanes, lanes - (depth - k)) ? TW_SPLAT(type, lanes, 0) \
                                        : TW_LOAD(type, lanes, (const type *)line + depth - lanes))
// All of a line that is shorter than a vector. Few CPUs can mask a load of narrow elements, and LLVM would write a
// branch for each lane.
#define TW_SHORT_VECTOR(type, lanes, line) \
  ({ TW_VECTOR(type, lanes) short_ = 0; \
     if (sizeof(type) >= 4) short_ = TW_LOAD_FIRST(type, lanes, line, depth); \
     else TW_ROLLED for (tw_index i = depth; i > 0; --i) \
       short_ = TW_FIRST(lanes, i) ? TW_SPLAT(type, lanes, ((const type *)line)[i - 1]) : short_; \
     short_; })

// Short lines that lie end to end need no masked loads, which are slow: a vector runs on into the next lines, whose
// lanes `keep` clears. It is a vector of bits, which LLVM leaves outside a loop.
#define TW_KEEP(type, lanes) \
  TW_CAST(signed _BitInt(8 * sizeof(type)), TW_LANE_NUMBERS(lanes) < (int32_t)depth)
#define TW_DENSE_VECTOR(type, lanes, line) \
  TW_AS(type, __builtin_bit_cast(__typeof__(keep), TW_LOAD(type, lanes, line)) & keep)

// One tile, through its epilogue. Rows and columns past the last repeat that one. The depth `is_short` of K0, or not.
typedef void tw_dot(const tw_block *, uint32_t flags, tw_place, tw_index rows, tw_index columns, bool is_short);

// The inner loops pass over the smaller operand, which stays in cache, unless that is a single tile.
TW_INLINE void tw_cover_with_dots(const tw_block *block, uint32_t flags, tw_dot *dot, tw_index height, tw_index width,
                                  bool is_short, tw_place first) {
  const bool goes_down = block->columns <= width || (block->rows > height && block->rows <= block->columns);
  const tw_index down = goes_down ? height : 0, across = goes_down ? 0 : width;
  const tw_index lhs_step = down * block->lhs_panel_stride, rhs_step = across * block->rhs_panel_stride;
  TW_ROLLED
  for (tw_index row = first.row, column = first.column; row < block->rows && column < block->columns;
       row += height - down, column += width - across) {
    tw_place place = {block->lhs + row * block->lhs_panel_stride, block->rhs + column * block->rhs_panel_stride,
                      row, column};
#define TW_ADVANCE place.row += down, place.column += across, place.lhs += lhs_step, place.rhs += rhs_step
    TW_ROLLED
    for (; place.row <= block->rows - height && place.column <= block->columns - width; TW_ADVANCE) {
      dot(block, flags, place, height, width, is_short);
    }
    TW_ROLLED
    for (; height * width > 1 && place.row < block->rows && place.column < block->columns; TW_ADVANCE) {
      dot(block, flags, place, tw_min(block->rows - place.row, height), tw_min(block->columns - place.column, width),
          is_short);
    }
#undef TW_ADVANCE
  }
}

#endif
