// What the loops of tw_conv_nchwc and its generated selector agree on.
#ifndef TW_CONV_NCHWC_TILES_H
#define TW_CONV_NCHWC_TILES_H

#include "kernel.h"

// Whether the library has the product that `flags` names.
bool tw_takes_nchwc(uint32_t flags);

// Runs the best kernel for a block of k0 columns. It fills in the members that depend on the tile.
void tw_cover_nchwc(tw_block *block, int32_t k0, uint64_t cpu);

TW_INLINE const tw_block *tw_in_tiles(tw_block *block, tw_index m0, tw_index n0) {
  block->lhs_panel_stride = m0 * block->lhs_row_stride;
  block->rhs_panel_stride = n0 * block->rhs_column_stride;
  block->whole_columns = block->columns == n0;
  return block;
}

#endif
