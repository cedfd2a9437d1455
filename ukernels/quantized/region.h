// What the quantised entry points and their kernels agree on. Strides count bytes.
#ifndef TW_QUANTIZED_REGION_H
#define TW_QUANTIZED_REGION_H

#include "plan.h"

typedef struct {
  tw_index rows, columns, depth;
  const char *lhs;
  tw_index lhs_row_stride, lhs_depth_stride;
  const char *rhs;  // the first of the panels
  tw_output output;
  char *scratch;
  tw_index scratch_size;  // at least what the format's entry point asks for
  tw_index l2_size;       // or 0 if the core is unknown
  tw_index prefetches_steps;  // as for a tw_core
  tw_index kc;            // the most depth in a block, or 0 for the rules' choice
  tw_interrupt *interrupt;  // may be null
} tw_quantized_region;

// `flags` is as for a tw_kernel. It and `block` are scalars so that the linker can fold them.
typedef void tw_quantized_kernel(const tw_quantized_region *region, tw_index block, uint32_t flags);

// The kernel for the flags of tw_matmul_quantized or tw_matmul_imported, and so many rows. Null if there is none.
tw_quantized_kernel *tw_select_quantized(uint32_t flags, tw_index rows, uint64_t cpu);
tw_quantized_kernel *tw_select_imported(uint32_t flags, tw_index rows, uint64_t cpu);

// A product runs on the tile of least height that covers its rows.
TW_INLINE bool tw_covers_rows(tw_index height, tw_index rows) { return rows <= height; }

// If only the tallest tile does, or none, it runs on the second tallest where this holds: a few full passes that decode
// the weights in registers cost less than one that first decodes them into the cache.
TW_INLINE bool tw_repeats_over_rows(tw_index height, tw_index rows) {
  return height >= 4 && rows <= 3 * height && tw_round_up(rows, height) - rows <= 1;
}

tw_planner tw_plan_quantized;

// A tw_workgroup, once its last four arguments are constants. `rhs_stride_n` is from panel to panel.
void tw_quantized_workgroup(const tw_problem *, tw_index id, tw_index count, char *scratch, const tw_facts *,
                            tw_quantized_kernel *, tw_index block, uint32_t flags);

// The same, with less scratch memory than a pool's thread has.
void tw_quantized_items(const tw_problem *, tw_index id, tw_index count, char *scratch, tw_index scratch_size,
                        const tw_facts *, tw_quantized_kernel *, tw_index block, uint32_t flags);

#endif
