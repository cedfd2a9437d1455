// The loops of a dense product, and the way from a plan to the constants that specialise them.
#ifndef TW_DENSE_LOOPS_H
#define TW_DENSE_LOOPS_H

#include "plan.h"

// The limits on a block: a row of packed lhs, all of a packed rhs, and the sums that wait for more of K.
enum { TW_MOST_KC_BYTES = 4096, TW_MOST_RHS_BYTES = 1 << 20, TW_MOST_SUMS_BYTES = 2 << 20 };
// A lhs that stays packed has the room of the sums, so a plan has one or the other.
enum { TW_MOST_KEPT_BYTES = TW_MOST_SUMS_BYTES };
// The odd line spreads the rows of a packed lhs over the cache's sets.
enum { TW_LHS_PITCH = TW_MOST_KC_BYTES + TW_CACHE_LINE };

// The bits of a plan's `variant`. Above them is the kernel's number.
enum {
  TW_LHS_LAYOUT_MASK = 3,
  TW_PACKS_LHS_ROWS = 1 << 2,
  TW_PACKS_LHS_PANELS = 1 << 3,
  TW_PACKS_LHS = TW_PACKS_LHS_ROWS | TW_PACKS_LHS_PANELS,
  TW_PACKS_RHS = 1 << 4,
  TW_RHS_IS_PREPACKED = 1 << 5,
  TW_SHORT_K = 1 << 6,
  TW_ONE_BLOCK = 1 << 7,
  TW_PREFETCHES_STEPS = 1 << 8,
  TW_PREFETCHES_NO_BLOCKS = 1 << 9,
  TW_STREAMING_KERNEL = 1 << 10,
  TW_ONE_TILE = 1 << 11,
  TW_NARROW = 1 << 12,
  TW_KERNEL_SHIFT = 13,
};

// The code that a kernel's variants may call. The packers widen to the types that the kernel reads.
typedef struct {
  tw_kernel *kernel, *streaming_kernel;
  tw_packer *pack_lhs, *pack_rhs;
} tw_kernel_code;

tw_planner tw_plan_dense;

// The transposed result is the product of the transposed sides, in the other order. A front end that sees strides at
// run time asks this before it plans, if both sides have one type. The last two are layouts.
tw_index tw_transposing_pays(tw_index m, tw_index n, tw_index k, tw_index lhs, tw_index out);

// The variant of a plan with this strategy and the first kernel, if it does not prefetch its steps.
tw_index tw_dense_variant(const tw_request *, const tw_facts *, tw_strategy);

// Enough scratch memory for any plan that the rules make for these sizes or smaller ones, on any number of threads.
// With `keeps_k`, only M and N may be smaller. A prepacked rhs must be in the panels of the kernel that reads it.
tw_index tw_dense_scratch_bound(const tw_request *, const tw_facts *, tw_index keeps_k);

// The rows×columns of product `index` in the batch that start at (row, column).
void tw_multiply_region(const tw_problem *, const tw_variant *, tw_index index, tw_index row, tw_index column,
                        tw_index rows, tw_index columns, char *scratch);

// Spells out the `variant` of a plan, and restates in the problem the strides and the blocks that it fixes.
tw_variant tw_specialise_dense(tw_problem *, const tw_facts *, const tw_kernel_code *, tw_index variant,
                               uint32_t flags);

// A tw_workgroup, once its last four arguments are constants.
void tw_dense_workgroup(const tw_problem *, tw_index id, tw_index count, char *scratch, const tw_facts *,
                        const tw_kernel_code *, tw_index variant, uint32_t flags);

#endif
