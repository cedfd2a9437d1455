// What the entry points and the generated kernels agree on. Strides here count bytes.
#ifndef TW_KERNEL_H
#define TW_KERNEL_H

#include "convert.h"
#include "prefetch.h"

// One M0×N0 tile of tw_mmt4d, over K steps of packed panels.
typedef void tw_mmt4d_tile(void *out, const void *lhs, const void *rhs, tw_index K, int32_t M0, int32_t N0,
                           int32_t K0, uint32_t flags);

// Copies a rows×depth matrix into panels [rows / height][depth / K0][height][K0], padded with zeros.
// The "rows" of a rhs are its columns.
typedef void tw_packer(char *panels, tw_index panel_stride, const char *from, tw_index row_stride,
                       tw_index depth_stride, tw_index rows, tw_index depth, tw_index height, tw_index K0);

// Where the sums of a block go. Each pointer is to the block's first element.
typedef struct {
  const char *addend;  // added to the sums, unless null
  tw_index addend_stride;
  char *partial;  // takes the sums as they are while more of K is to come; then null
  tw_index partial_stride;
  char *out;
  tw_index out_stride;
  tw_epilogue epilogue;
  tw_index batch, first_row, first_column;  // of the block, in the epilogue's operands
  tw_index skipped_rows;                    // of those, between one row of the block and the next
} tw_output;

// A product whose operands are in cache, in place or packed. A step is K0 of the depth, and a
// panel is M0 rows of lhs or N0 columns of rhs.
typedef struct {
  tw_index rows, columns, depth;
  const char *lhs;
  tw_index lhs_row_stride, lhs_step_stride, lhs_panel_stride;
  const char *rhs;
  tw_index rhs_column_stride, rhs_step_stride, rhs_panel_stride;
  bool rhs_padded;  // whole panels may be read
  bool short_k;     // tiles have few steps, so even those of the last rows must reach the epilogue in registers
  bool uniform;     // all tiles of the whole product have one size, so any order of their sums is the same for all
  bool whole_rows, whole_columns;  // constants: that side has no edge, which then needs no code
  bool is_narrow;   // a constant: nearly all tiles lack columns, so those reach the epilogue in registers
  bool may_widen;   // the last rows may take several panels of rhs at once
  tw_index rhs_ahead;  // unless 0, each tile asks for the lines this many bytes past its own
  tw_prefetch_state *prefetch;  // may be null
  tw_index reduce_count, lhs_reduce_stride, rhs_reduce_stride;  // the result is the sum of this many products
  char *tile_sums;      // for a streaming kernel: room for the sums of the block, in whole tiles, and one more panel
  tw_index pass_steps;  // the rows of rhs that it reads at once
  bool spreads_passes;  // the rows of a pass lie far apart in K, and are not neighbours
  bool is_far;          // rhs comes from memory
  tw_output output;
} tw_block;

// Covers a block with tiles. `flags` holds the epilogue's flags, the number of its list's form and the output's type;
// it is a scalar so that the linker can fold it before it inlines anything.
typedef void tw_kernel(const tw_block *block, uint32_t flags);

// Sums `steps` steps into a dense tile. Rows past `rows` repeat the last one, and columns past
// `columns`, which ends in the last vector, are not read. Every K loop of a kernel adds floats in
// the same order, unless `any_order` lets it choose: an element's bits must not depend on its place.
typedef void tw_k_loop(void *tile, const char *lhs, tw_index lhs_row_stride, tw_index lhs_step_stride,
                       const char *rhs, tw_index rhs_step_stride, tw_index steps, tw_index rows,
                       tw_index columns, bool accumulate, bool any_order, tw_prefetch_state *prefetch);

// Writes the first rows×columns of a dense height×width tile, and may change the tile. Once both are inlined with
// the same constant size, the tile goes from the K loop to here in registers.
typedef void tw_epilogue_function(const tw_output *output, uint32_t flags, void *tile, tw_index height, tw_index width,
                                  tw_index row, tw_index column, tw_index rows, tw_index columns);

#endif
