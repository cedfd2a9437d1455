// The planner of dense products. It takes a choice from the ranking and the rules, or from a tuning file, and works
// out the variant, the blocks, the scratch memory and the split.
#include "dense/rules.h"

// With few passes, the sums do better to go straight to the output.
TW_INLINE bool takes_streaming_kernel(const tw_choice *choice, subject s) {
  return tw_may_stream(s.request, s.core, s.kernel) && choice->kc > 0 && choice->kc <= MOST_PASS_STEPS &&
         !choice->prefetch_rhs && !choice->prefetch_steps &&
         s.request->k > FEWEST_PASSES * tw_max(choice->kc, s.kernel->pass_steps) && s.request->m <= MOST_STREAMING_ROWS;
}

// The bits of a variant, from the choice. Those of its prefetches that the strategy has no use for are dropped.
TW_INLINE tw_index variant_of(tw_choice *choice, subject s) {
  const tw_kernel_facts *kernel = s.kernel;
  const bool is_direct = choice->strategy == TW_BY_DIRECT, is_streamed = choice->strategy == TW_BY_STREAMED;
  choice->prefetch_lhs &= !kernel->along_k && !is_streamed;
  choice->prefetch_rhs &= !kernel->along_k && !is_direct;
  choice->prefetch_steps &= !kernel->along_k;

  tw_index variant = s.request->lhs_layout;
  if (kernel->needs_lhs_panels) {
    variant |= TW_PACKS_LHS_PANELS;
  } else if (s.request->lhs_layout != TW_ROW_MAJOR && kernel->along_k) {
    variant |= TW_PACKS_LHS_ROWS;
  } else if (s.request->lhs_layout != TW_ROW_MAJOR) {
    if (!(is_direct || is_streamed) || kernel->k0 > 1 || kernel->converts_lhs) variant |= TW_PACKS_LHS_PANELS;
  } else if (kernel->converts_lhs || (!kernel->along_k && (uintptr_t)s.request->k % kernel->k0)) {
    variant |= TW_PACKS_LHS_ROWS;
  }
  if (choice->strategy == TW_BY_PACKED || !tw_reads_rhs_in_place(s.request, kernel)) variant |= TW_PACKS_RHS;
  if (s.widens_panels) variant |= TW_PACKS_RHS;
  const bool packs_nothing = !(variant & (TW_PACKS_LHS | TW_PACKS_RHS));
  // Only a batch notices the loops over blocks and tiles. Other direct products share the code of streamed ones.
  if (packs_nothing && s.request->batch > 1 && (is_direct || (kernel->along_k && s.request->k <= choice->kc))) {
    variant |= TW_ONE_BLOCK;
    if (s.request->m == kernel->m0 && s.request->n == kernel->n0) variant |= TW_ONE_TILE;
  }
  if (is_streamed && !(variant & (TW_PACKS_LHS_PANELS | TW_PACKS_RHS)) && takes_streaming_kernel(choice, s)) {
    variant |= TW_STREAMING_KERNEL;
  }
  if (s.request->rhs_layout == TW_PREPACKED) variant |= TW_RHS_IS_PREPACKED;
  if (is_direct || is_streamed) variant |= TW_SHORT_K;
  if (choice->prefetch_steps) variant |= TW_PREFETCHES_STEPS;
  return variant | choice->kernel << TW_KERNEL_SHIFT;
}

TW_INLINE void fit_streaming_blocks(tw_blocks *blocks, const tw_choice *choice, subject s) {
  const tw_index m = s.request->m, n = s.request->n;
  tw_index nc = tw_min(choice->nc, tw_quotient(TW_MOST_RHS_BYTES, tile_sums_per_column(s)) - s.kernel->n0);
  blocks->pass_steps = tw_max(choice->kc, s.kernel->pass_steps);
  blocks->is_far = tw_is_far(s.rhs_bytes, s.core);
  blocks->kc = STREAMING_KC;
  if (s.kernel->converts_lhs) {
    // All its rows are widened together, so that rhs is still read once.
    blocks->kc = even_kc(s, tw_quotient(TW_MOST_KC_BYTES, s.kernel->lhs_size));
    blocks->mc = tw_round_up(m, s.kernel->m0);
  }
  if (s.facts->converts_sums && s.request->k > blocks->kc) nc = tw_min(nc, most_waiting_columns(s));
  blocks->nc = tw_even_block(n, nc, s.kernel->n0);
  // Spread passes read lhs from many places too, which costs more rows more than it gains unless rhs has short ones.
  const bool has_short_rows = m <= s.kernel->m0 && n <= tw_quotient(PAGE, s.kernel->rhs_size);
  blocks->spreads_passes =
      blocks->pass_steps == s.kernel->pass_steps && (m <= s.core->memory_bound_rows || has_short_rows);
}

// MC, NC and KC: as near to the choice as scratch memory allows, and even, so that no last block is small.
TW_INLINE void fit_blocks(tw_plan *plan, subject s) {
  const tw_kernel_facts *kernel = s.kernel;
  const tw_choice *choice = &plan->choice;
  tw_blocks *blocks = &plan->blocks;
  blocks->mc = blocks->nc = blocks->kc = INTPTR_MAX;
  blocks->prefetch_lhs = choice->prefetch_lhs, blocks->prefetch_rhs = choice->prefetch_rhs;
  if (choice->strategy == TW_BY_DIRECT && !plan->packs_lhs) return;
  if (plan->variant & TW_STREAMING_KERNEL) return fit_streaming_blocks(blocks, choice, s);

  const bool prefetches_blocks = !(plan->variant & TW_SHORT_K) && (choice->prefetch_lhs || choice->prefetch_rhs);
  tw_index kc = choice->kc, nc = choice->nc;
  if (plan->packs_lhs || prefetches_blocks) {
    kc = tw_min(kc, tw_quotient(TW_MOST_KC_BYTES, kernel->lhs_size));
    blocks->mc = kernel->m0 * (plan->variant & TW_PACKS_LHS_PANELS ? LHS_PANELS_AT_ONCE : 1);
  }
  if (plan->packs_rhs) kc = tw_min(kc, tw_quotient(TW_MOST_RHS_BYTES, kernel->n0 * kernel->rhs_size));
  kc = even_kc(s, kc);
  if (plan->packs_rhs || prefetches_blocks) nc = tw_min(nc, tw_quotient(TW_MOST_RHS_BYTES, kc * kernel->rhs_size));
  if (s.facts->converts_sums && s.request->k > kc) nc = tw_min(nc, most_waiting_columns(s));
  blocks->kc = kc, blocks->nc = tw_even_block(s.request->n, nc, kernel->n0);
  blocks->keeps_lhs = plan->variant & TW_PACKS_LHS_PANELS && s.request->n > blocks->nc && may_keep_lhs(s);
}

TW_INLINE bool holds_sums(const tw_plan *plan, subject s) {
  return s.facts->converts_sums && s.request->k > plan->blocks.kc;
}

// The pieces in which an operand is read: each may start with a miss in the cache.
TW_INLINE uint64_t pieces(tw_layout layout, tw_index rows, tw_index columns) {
  if (layout == TW_STRIDED) return tw_times(rows, columns);
  return layout == TW_ROW_MAJOR ? rows : layout == TW_COLUMN_MAJOR ? columns : 0;
}

TW_INLINE void split(tw_plan *plan, subject s) {
  // At worst: bytes from memory in a cycle, and the cycles of a miss, of a byte in a fresh page and of a turn of the
  // batch.
  enum { SLOW_BYTES = 4, MISS_CYCLES = 30, FRESH_BYTE_CYCLES = 1, PRODUCT_CYCLES = 60 };
  const tw_request *request = s.request;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = request->m, n = request->n, k = request->k;
  const tw_tile_ticks tiles = tw_ticks_of_tiles(s.core, kernel, m, n);
  const uint64_t read = tw_times(m, k) * s.facts->lhs_size + s.rhs_bytes, written = tw_times(m, n) * s.facts->out_size;
  const uint64_t multiplying = tw_times(tiles.step, tw_ceil_div(k, kernel->k0));
  const uint64_t moving = tw_times(read + written, tw_quotient(TW_TICKS_PER_CYCLE, s.core->bytes_per_cycle));
  const uint64_t usual = multiplying > moving ? multiplying : moving;
  plan->cycles = tw_cycles_of(tw_times(request->batch, usual));

  // In a thin or small product, most of the worst time goes to other things than multiplies.
  const uint64_t misses = pieces(request->lhs_layout, m, k) + pieces(request->rhs_layout, k, n);
  const uint64_t waits =
      PRODUCT_CYCLES + read / SLOW_BYTES + written * FRESH_BYTE_CYCLES + tw_times(misses, MISS_CYCLES);
  const uint64_t slowest = tw_times(request->batch, usual + tiles.rest + tw_times(waits, TW_TICKS_PER_CYCLE));

  tw_grain grain = {kernel->m0, kernel->n0, INTPTR_MAX, plan->blocks.nc, .row_cut_cost = 4};
  if (holds_sums(plan, s)) {
    grain.most_m = tw_quotient(TW_MOST_SUMS_BYTES, grain.nc * s.facts->sum_size * kernel->m0) * kernel->m0;
  }
  if (plan->blocks.keeps_lhs) grain.most_m = most_kept_rows(s), grain.nc = TW_WHOLE;
  tw_split(plan, request, s.core, grain, tw_cycles_of(slowest));
}

// It is laid out before the split narrows NC, so that it does not depend on the threads.
TW_INLINE void lay_out_scratch(tw_plan *plan, subject s) {
  tw_blocks *blocks = &plan->blocks;
  const tw_index depth = packed_depth(s, blocks->kc);
  tw_index used = plan->packs_rhs ? tw_round_up(depth * blocks->nc * s.kernel->rhs_size, TW_CACHE_LINE) : 0;
  if (plan->variant & TW_STREAMING_KERNEL) {
    used = tw_round_up(tile_sums_per_column(s) * (blocks->nc + s.kernel->n0), TW_CACHE_LINE);
  }
  blocks->lhs_offset = used;
  if (plan->variant & TW_PACKS_LHS_ROWS) used += blocks->mc * TW_LHS_PITCH;
  if (blocks->keeps_lhs) {
    const tw_index rows = tw_round_up(tw_min(s.request->m, most_kept_rows(s)), s.kernel->m0);
    used += tw_round_up(rows * tw_round_up(s.request->k, s.kernel->k0) * s.kernel->lhs_size, TW_CACHE_LINE);
  } else if (plan->variant & TW_PACKS_LHS_PANELS) {
    used += tw_round_up(blocks->mc * depth * s.kernel->lhs_size, TW_CACHE_LINE);
  }
  blocks->sums_offset = -1;
  if (holds_sums(plan, s)) {
    blocks->sums_offset = used;
    used += tw_at_most(tw_times(s.request->m, blocks->nc * s.facts->sum_size), TW_MOST_SUMS_BYTES);
  }
  plan->scratch = used;
}

TW_INLINE bool covers(const tw_tuned *tuned, const tw_request *request) {
  const bool has_rhs =
      tuned->rhs_layout == request->rhs_layout || (tuned->rhs_layout == TW_ROW_MAJOR && tw_has_rhs_rows(request));
  return tuned->lhs_layout == request->lhs_layout && has_rhs && tw_covers_sizes(tuned, request);
}

// The first tuned choice that covers the request and gives the right result.
TW_INLINE bool find_tuned(tw_choice *choice, const tw_request *request, const tw_facts *facts,
                          const tw_kernel_facts *owner) {
  bool found = false;
  TW_UNROLLED
  for (tw_index number = 0; number < facts->tuned_count; ++number) {
    const tw_tuned *tuned = &facts->tuned[number];
    const tw_kernel_facts *kernel = &facts->kernels[tuned->choice.kernel];
    if (!found && covers(tuned, request) && tw_allows(request, kernel, tuned->choice.strategy) &&
        (!owner || tw_shares_panels(kernel, owner))) {
      *choice = tuned->choice, found = true;
    }
  }
  return found;
}

TW_INLINE void choose_kernel(tw_plan *plan, const tw_request *request, const tw_facts *facts) {
  // With no loop, a caller that has one kernel needs no unrolling for the choice to fold.
  if (facts->kernel_count == 1) {
    plan->kernel_reason = "there is no other";
    if (tw_is_candidate(request, facts->core, facts->kernels)) {
      plan->cost = tw_cycles_of(tw_cost(request, facts, facts->kernels));
    }
    return;
  }
  const tw_ranking ranking = tw_rank(request, facts);
  const tw_ranked winner = tw_winner(&ranking, request, facts->core);
  plan->choice.kernel = winner.kernel, plan->cost = tw_cycles_of(winner.cost);
  if (winner.cost == ranking.best.cost) {
    plan->kernel_reason = "it has the least estimated time";
  } else {
    plan->kernel_reason = "it is the tile of large products, and no other saves enough to be worth more code";
  }
}

// `owner` is the kernel that the weights were packed for.
TW_INLINE void choose_reader(tw_plan *plan, const tw_request *request, const tw_facts *facts, tw_ranked owner) {
  plan->choice.kernel = tw_reader_of_panels(request, facts, owner.kernel), plan->cost = tw_cycles_of(owner.cost);
  plan->kernel_reason =
      plan->choice.kernel == owner.kernel
          ? "weights are packed before M is known, for the least product of their size and their time"
          : "lhs has many rows, so widening the weights once takes less time than doing so in each tile";
}

void tw_plan_dense(tw_plan *result, const tw_request *given, const tw_facts *facts) {
  const tw_request request = tw_at_least_one(*given);
  tw_plan plan = {.kernel_reason = "the tuning file says so", .reason = "the tuning file says so"};
  // The kernel that weights were packed for, if there was a choice. Of the sizes, only N has a say in it.
  const bool has_owner = request.rhs_layout == TW_PREPACKED && facts->kernel_count > 1;
  const tw_ranked ranked_owner = has_owner ? tw_rank(&request, facts).best : (tw_ranked){0};
  const tw_kernel_facts *owner = has_owner ? &facts->kernels[ranked_owner.kernel] : NULL;
  const bool is_tuned = facts->tuned_count > 0 && find_tuned(&plan.choice, &request, facts, owner);
  if (!is_tuned && has_owner) choose_reader(&plan, &request, facts, ranked_owner);
  if (!is_tuned && !has_owner) choose_kernel(&plan, &request, facts);
  const tw_kernel_facts *kernel = &facts->kernels[plan.choice.kernel];
  const subject s = {&request, facts, facts->core, kernel, tw_rhs_bytes(&request, facts),
                     .widens_panels = owner && kernel->rhs_size > owner->rhs_size};
  if (!is_tuned) choose_strategy(&plan, s);
  if (!plan.choice.kc) choose_blocks(&plan, s);
  plan.variant = variant_of(&plan.choice, s);
  // Testing at run time whether to prefetch would slow a single row, which reads its panels as fast as they come.
  const bool prefetches_blocks = plan.choice.prefetch_lhs || plan.choice.prefetch_rhs;
  if (request.rhs_layout == TW_PREPACKED && !prefetches_blocks) plan.variant |= TW_PREFETCHES_NO_BLOCKS;
  // Code for a product that is all edge is repaid only by many tiles.
  const bool has_many_tiles = request.batch > 1 || request.m > facts->core->tall_rows;
  if (has_many_tiles && request.n < kernel->n0 && !kernel->along_k) plan.variant |= TW_NARROW;
  plan.packs_lhs = (plan.variant & TW_PACKS_LHS) != 0;
  plan.packs_rhs = (plan.variant & TW_PACKS_RHS) != 0;
  fit_blocks(&plan, s);
  lay_out_scratch(&plan, s);
  split(&plan, s);
  if (plan.blocks.item_n < request.n) plan.blocks.nc = tw_even_block(plan.blocks.item_n, plan.blocks.nc, s.kernel->n0);
  *result = plan;
}

tw_index tw_dense_variant(const tw_request *request, const tw_facts *facts, tw_strategy strategy) {
  tw_choice choice = {.strategy = strategy};
  return variant_of(&choice, (subject){request, facts, facts->core, facts->kernels});
}

// Kernels write rows, so an output that is not row-major afterwards has to be copied.
tw_index tw_transposing_pays(tw_index m, tw_index n, tw_index k, tw_index lhs, tw_index out) {
  enum { FEW_COLUMNS = 16, SHORT_ROW = 32 };
  // With short rows by a vector, storing the results takes much of the time, and one row of them goes out in vectors.
  if (n == 1 && lhs == TW_ROW_MAJOR && k <= SHORT_ROW && m > 4 * SHORT_ROW) return true;
  // A column-major matrix by a few columns is then read along its memory. If K is long, that is worth the copy.
  if (lhs == TW_COLUMN_MAJOR && (n == 1 || (n <= FEW_COLUMNS && m >= 4 * FEW_COLUMNS && k >= 2 * n))) return true;
  // A column-major output then needs no copy. Unless lhs is column-major too, both operands have to be packed instead,
  // which is faster if K is short.
  return out == TW_COLUMN_MAJOR && (lhs == TW_COLUMN_MAJOR || k <= 2 * tw_min(m, n));
}
