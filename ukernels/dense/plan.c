// The planner of dense products: a kernel, then a strategy, its blocks and the split. The rules are here, in the
// order in which they are tried, and their numbers come from the core.
#include "dense/subject.h"

enum { PAGE = 4096, FEWEST_PASSES = 4 };

// Whether the tile should ask for its next steps of rhs. A matrix unit has no time between steps to do so.
TW_INLINE bool prefetches_steps(subject s) {
  return s.core->prefetches_steps && !s.kernel->is_matrix_unit && s.request->m > s.core->memory_bound_rows;
}

// Of the rows of a dense rhs, up to a page. The higher it is, the fewer sets of a cache hold a column.
TW_INLINE tw_index row_alignment(subject s) {
  const uintptr_t bytes = (uintptr_t)s.request->n * s.kernel->rhs_size | PAGE;
  return bytes & -bytes;
}

// Whether tiles that prefetch their steps can read deep blocks of rhs in place.
TW_INLINE bool goes_down_columns(subject s) {
  const tw_index most_aligned = s.request->m <= s.core->streamed_rows ? PAGE / 2 : PAGE / 4;
  return prefetches_steps(s) && !rhs_exceeds(s, s.core->l3_kib * s.core->deep_l3_share) &&
         row_alignment(s) <= most_aligned;
}

TW_INLINE void decide(tw_plan *plan, tw_strategy strategy, const char *reason) {
  plan->choice.strategy = strategy;
  plan->reason = reason;
}

TW_INLINE void choose_strategy(tw_plan *plan, subject s) {
  const tw_core *core = s.core;
  const tw_index m = s.request->m;
  if (s.kernel->along_k) return decide(plan, TW_BY_DOT, "one side is narrow, so vectors run along K");
  if (s.widens_panels) return decide(plan, TW_BY_PREPACKED, "rhs is in panels already, and blocks of them are widened");
  if (allows(s, TW_BY_PREPACKED)) return decide(plan, TW_BY_PREPACKED, "rhs is in panels already");
  const bool in_place = allows(s, TW_BY_DIRECT), fits_l1 = !rhs_exceeds(s, tw_l1(core));
  if (in_place && fits_l1) return decide(plan, TW_BY_DIRECT, "rhs fits in L1, so packing it would gain nothing");

  // A wide tile that reads rhs in place gains nothing from packing until there are more rows.
  const bool is_wide = in_place && has_wide_tile(s);
  const tw_index direct_rows = rhs_exceeds(s, 2 * tw_l1(core)) ? core->direct_rows : core->medium_rows;
  if (is_wide && !rhs_exceeds(s, tw_l2(core) / 2) && m <= direct_rows) {
    return decide(plan, TW_BY_DIRECT, "rhs fits in L2, and the tile is wide enough to read it from there as it lies");
  }
  tw_index streamed_rows = narrow_streamed_rows(s);
  if (is_wide) streamed_rows = goes_down_columns(s) ? core->short_rows : 4 * core->streamed_rows;
  if (in_place && s.request->n <= s.kernel->n0) streamed_rows = tw_max(streamed_rows, core->short_rows);
  if (allows(s, TW_BY_STREAMED) && m <= streamed_rows && !fits_l1) {
    return decide(plan, TW_BY_STREAMED, "lhs has few rows, so rhs is read once, a few rows at a time");
  }
  if (in_place) return decide(plan, TW_BY_PACKED, "rhs is larger than L1, and each packed block serves many rows");
  decide(plan, TW_BY_PACKED, "the tile cannot read this rhs in place");
}

TW_INLINE void direct_blocks(tw_choice *choice, subject s) {
  const uint64_t lhs_bytes = tw_times(s.request->m, s.request->k) * s.facts->lhs_size;
  choice->kc = choice->nc = TW_WHOLE;
  // The hardware does not see a batch of small matrices as a stream.
  choice->prefetch_lhs = lhs_bytes < PAGE && tw_times(s.request->batch, lhs_bytes) > (uint64_t)tw_l3(s.core) / 8;
  choice->prefetch_steps = prefetches_steps(s) && rhs_exceeds(s, 2 * tw_l1(s.core));
}

// A block has few rows, since each is a stream for the hardware to prefetch.
TW_INLINE void streamed_blocks(tw_choice *choice, subject s) {
  const tw_core *core = s.core;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = s.request->m;
  const bool is_far = tw_is_far(s.rhs_bytes, core), one_pass = m <= kernel->m0;
  const bool is_near = m > core->memory_bound_rows ? !is_far : !rhs_exceeds(s, tw_l2(core));
  if (!tw_reads_rhs_in_place(s.request, kernel)) {
    // The packed block takes half of L1.
    choice->kc = core->streams * (is_near ? MOST_DEPTH_IN_STREAMS * kernel->k0 : tw_min(kernel->k0, 2));
    choice->nc = tw_quotient(tw_l1(core) / 2, choice->kc * kernel->rhs_size);
    return;
  }
  if (s.request->n <= kernel->n0) {
    // The tile goes straight down its one panel. A second pass should find that in L1.
    choice->kc = one_pass ? STREAMING_KC : tw_quotient(tw_l1(core), kernel->n0 * kernel->rhs_size), choice->nc = kernel->n0;
    return;
  }
  // Rows that are whole pages apart compete for one set of L1.
  const tw_index sets = tw_quotient(PAGE, row_alignment(s));
  if (tw_may_stream(s.request, core, kernel)) {
    if (m <= core->memory_bound_rows || rhs_exceeds(s, tw_l2(core))) {
      choice->kc = kernel->pass_steps, choice->nc = tw_quotient(tw_l2(core) / 2, tile_sums_per_column(s));
      return;
    }
  }
  choice->kc = core->streams * (is_near ? tw_max(tw_min(one_pass ? PAGE : sets, MOST_DEPTH_IN_STREAMS), 2) : 1);
  // The sums of a strip take a quarter of L2.
  choice->nc = tw_quotient(tw_l2(core) / 4, m * s.facts->sum_size);
  choice->prefetch_rhs = is_far;
  if (is_far && m > core->streamed_rows) {
    // The next block is then fetched while the other rows of lhs pass over this one.
    choice->kc = 2 * core->streams, choice->nc = tw_quotient(PAGE / 2, kernel->rhs_size);
  } else if (prefetches_steps(s)) {
    choice->prefetch_rhs = false, choice->prefetch_steps = true;
    choice->kc = (one_pass ? 3 : 2) * core->streams;
    if (goes_down_columns(s)) {
      choice->kc = core->deep_kc, choice->nc = tw_quotient(core->deep_nc_bytes, kernel->rhs_size);
    }
  }
}

typedef struct {
  const char *name;
  tw_index kc_bytes, block_bytes, prefetches_rhs;
} regime;

#define REGIME(name)                                                                            \
  ((regime){#name, s.core->blocks.name.kc_bytes, s.core->l2_kib * s.core->blocks.name.l2_share, \
            s.core->blocks.name.prefetches_rhs})

// Whether tiles read weights from memory too slowly for the hardware to keep ahead, on a core where it does otherwise.
TW_INLINE bool waits_for_panels(subject s) {
  return s.request->rhs_layout == TW_PREPACKED && s.request->m > s.core->memory_bound_rows &&
         !s.core->prefetches_steps && !s.kernel->is_matrix_unit && tw_is_far(s.rhs_bytes, s.core);
}

TW_INLINE regime prepacked_regime(subject s) {
  const tw_core *core = s.core;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = s.request->m;
  regime found = kernel->converts_lhs && m > kernel->m0 ? REGIME(packed_lhs) : REGIME(prepacked);
  const bool has_short_panels = m == 1 && s.request->k <= tw_quotient(TW_MOST_KC_BYTES, kernel->lhs_size);
  const bool has_time_to_prefetch = m >= 2 * core->streamed_rows ? rhs_exceeds(s, tw_l2(core)) : m >= core->streamed_rows && waits_for_panels(s);
  found.prefetches_rhs &= has_short_panels ? core->prefetches_steps && tw_is_far(s.rhs_bytes, core) : has_time_to_prefetch;
  if (m <= kernel->m0) {
    // One pass reads each panel, which is best done from end to end.
    found.kc_bytes = tw_l1(core);
  } else if (prefetches_steps(s) && m <= 2 * kernel->m0 && rhs_exceeds(s, tw_l2(core))) {
    // The second pass finds the block in L1.
    found.block_bytes = tw_l1(core) / 4 * 3;
    found.kc_bytes = tw_quotient(found.block_bytes, kernel->n0 * kernel->rhs_size) * kernel->lhs_size;
  }
  return found;
}

TW_INLINE regime find_regime(subject s) {
  const tw_core *core = s.core;
  const tw_index m = s.request->m;
  const bool has_many_rows = m > core->medium_rows, has_transposed_rhs = s.request->rhs_layout != TW_ROW_MAJOR;
  const bool repacks_lhs = (s.request->lhs_layout != TW_ROW_MAJOR || s.kernel->converts_lhs) && !may_keep_lhs(s);
  if (has_many_rows && repacks_lhs) return REGIME(packed_lhs);
  if (!has_many_rows && s.request->rhs_layout == TW_PREPACKED && !s.widens_panels) return prepacked_regime(s);
  if (s.kernel->is_matrix_unit) return REGIME(matrix_unit);
  if (has_many_rows || !rhs_exceeds(s, tw_l2(core))) return REGIME(resident);
  if (m <= core->thin_rows && !has_transposed_rhs) return REGIME(thin_lhs);
  if (repacks_lhs) return REGIME(medium_packed_lhs);
  if (has_transposed_rhs) return m <= core->short_rows ? REGIME(short_lhs_transposed_rhs) : REGIME(medium_lhs_transposed_rhs);
  return m <= core->short_rows ? REGIME(short_lhs) : REGIME(medium_lhs);
}

// A KC of at most about `most` that leaves no small last block. Unless it is short, it is whole cache lines of lhs.
TW_INLINE tw_index even_kc(subject s, tw_index most) {
  const tw_index step = s.kernel->along_k ? 1 : s.kernel->k0, line = line_of(s);
  return most >= 4 * line ? tw_even_block(s.request->k, most, line) : tw_round_up(most, step);
}

// Of a packed block: KC, unless all of K is less.
TW_INLINE tw_index packed_depth(subject s, tw_index kc) {
  return s.request->k < kc ? tw_round_up(s.request->k, s.kernel->along_k ? 1 : s.kernel->k0) : kc;
}

TW_INLINE void packed_blocks(tw_plan *plan, subject s) {
  // Rows take several panels at once if they are so few, and want a block with many: see `divides_k`.
  enum { FEWEST_ROWS = 4, THEIR_PANELS = 16 };
  const tw_request *request = s.request;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = request->m, k = request->k;
  const regime found = find_regime(s);
  tw_choice *choice = &plan->choice;
  plan->regime = found.name;
  choice->kc = tw_max(tw_quotient(found.kc_bytes, kernel->lhs_size), 1);
  choice->nc = tw_quotient(found.block_bytes, packed_depth(s, even_kc(s, choice->kc)) * kernel->rhs_size);
  if (request->rhs_layout == TW_PREPACKED && m <= kernel->m0) {
    if (m <= FEWEST_ROWS) choice->nc = tw_max(choice->nc, THEIR_PANELS * kernel->n0);
    // One strip widens lhs only once.
    if (kernel->rhs_size < kernel->lhs_size) choice->nc = TW_WHOLE;
  }
  const uint64_t row_bytes = tw_times(k, s.facts->lhs_size) + tw_times(request->n, s.facts->out_size);
  // Short rows make one stream, which the hardware follows at less cost.
  const tw_index rhs_row = request->rhs_layout == TW_COLUMN_MAJOR ? k : request->n;
  const bool has_short_rhs_rows = request->rhs_layout != TW_PREPACKED && tw_times(rhs_row, s.facts->rhs_size) < TW_PREFETCH_BURST / 2;
  choice->prefetch_lhs = m > s.core->medium_rows && row_bytes > TW_PREFETCH_BURST &&
                         tw_times(m, row_bytes) > (uint64_t)tw_l2(s.core) &&
                         tw_times(k, kernel->lhs_size) > (uint64_t)s.core->output_prefetch_bytes;
  choice->prefetch_rhs = found.prefetches_rhs && !has_short_rhs_rows;
  choice->prefetch_steps = prefetches_steps(s) || (waits_for_panels(s) && !choice->prefetch_rhs);
}

TW_INLINE void choose_blocks(tw_plan *plan, subject s) {
  // The same on every core, since KC sets the order of the sums and a few rows of it should stay in L1.
  enum { DOT_KC_BYTES = 32 << 10 };
  tw_choice *choice = &plan->choice;
  choice->prefetch_lhs = choice->prefetch_rhs = choice->prefetch_steps = false;
  if (s.kernel->along_k) {
    choice->kc = tw_quotient(DOT_KC_BYTES, s.kernel->lhs_size), choice->nc = TW_WHOLE;
    // Each M0 rows that are packed pass over a block of rhs, which must then stay in L2.
    if (s.request->lhs_layout != TW_ROW_MAJOR && s.request->m > s.kernel->m0) {
      choice->nc = tw_quotient(tw_l2(s.core) / 2, tw_at_most(tw_times(s.request->k, s.kernel->rhs_size), TW_MOST_KC_BYTES));
    }
  } else if (choice->strategy == TW_BY_DIRECT) {
    direct_blocks(choice, s);
  } else if (choice->strategy == TW_BY_STREAMED) {
    streamed_blocks(choice, s);
  } else {
    packed_blocks(plan, s);
  }
  choice->nc = tw_max(choice->nc, 1);
}

// With few passes, the sums do better to go straight to the output.
TW_INLINE bool takes_streaming_kernel(const tw_choice *choice, subject s) {
  return tw_may_stream(s.request, s.core, s.kernel) && choice->kc > 0 && choice->kc <= s.kernel->pass_steps &&
         !choice->prefetch_rhs && !choice->prefetch_steps &&
         s.request->k > FEWEST_PASSES * s.kernel->pass_steps && s.request->m <= MOST_STREAMING_ROWS;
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
  const bool packs_nothing = !(variant & (TW_PACKS_LHS_ROWS | TW_PACKS_LHS_PANELS | TW_PACKS_RHS));
  // Only a batch notices the loops over blocks and tiles. Any other direct product shares the code of the streamed ones.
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

TW_INLINE void fit_streaming_blocks(tw_blocks *blocks, tw_index nc, subject s) {
  const tw_index m = s.request->m, n = s.request->n;
  nc = tw_min(nc, tw_quotient(TW_MOST_RHS_BYTES, tile_sums_per_column(s)));
  blocks->kc = STREAMING_KC;
  if (s.kernel->converts_lhs) {
    // All its rows are widened together, so that rhs is still read once.
    blocks->kc = even_kc(s, tw_quotient(TW_MOST_KC_BYTES, s.kernel->lhs_size)), blocks->mc = tw_round_up(m, s.kernel->m0);
  }
  if (s.facts->converts_sums && s.request->k > blocks->kc) nc = tw_min(nc, most_waiting_columns(s));
  blocks->nc = tw_even_block(n, nc, s.kernel->n0);
  // Spread passes read lhs from many places too, which costs more rows more than it gains unless rhs has short ones.
  blocks->spreads_passes =
      m <= s.core->memory_bound_rows || (m <= s.kernel->m0 && n <= tw_quotient(PAGE, s.kernel->rhs_size));
}

// MC, NC and KC: as near to the choice as scratch memory allows, and even, so that no last block is small.
TW_INLINE void fit_blocks(tw_plan *plan, subject s) {
  const tw_kernel_facts *kernel = s.kernel;
  const tw_choice *choice = &plan->choice;
  tw_blocks *blocks = &plan->blocks;
  blocks->mc = blocks->nc = blocks->kc = INTPTR_MAX;
  blocks->prefetch_lhs = choice->prefetch_lhs, blocks->prefetch_rhs = choice->prefetch_rhs;
  if (choice->strategy == TW_BY_DIRECT && !plan->packs_lhs) return;
  if (plan->variant & TW_STREAMING_KERNEL) return fit_streaming_blocks(blocks, choice->nc, s);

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

  // What a product may spend apart from its multiplies rules if it is thin or small.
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
    used = tw_round_up(tile_sums_per_column(s) * blocks->nc, TW_CACHE_LINE);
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
  const bool has_rhs = tuned->rhs_layout == request->rhs_layout || (tuned->rhs_layout == TW_ROW_MAJOR && tw_has_rhs_rows(request));
  return tuned->lhs_layout == request->lhs_layout && has_rhs &&
         tuned->m_above < request->m && request->m <= tuned->m_most && tuned->n_above < request->n &&
         request->n <= tuned->n_most && tuned->k_above < request->k && request->k <= tuned->k_most;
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
  if (request->rhs_layout == TW_PREPACKED) {
    plan->choice.kernel = tw_reader_of_panels(request, facts, winner.kernel);
    plan->kernel_reason =
        plan->choice.kernel == winner.kernel
            ? "weights are packed before M is known, for the least product of their size and their time"
            : "lhs has many rows, so widening the weights once takes less time than doing so in each tile";
  } else if (winner.cost == ranking.best.cost) {
    plan->kernel_reason = "it has the least estimated time";
  } else {
    plan->kernel_reason = "it is the tile of large products, and no other saves enough to be worth more code";
  }
}

// The kernel that weights were packed for, if there was a choice. Of the sizes, only N has a say in it.
TW_INLINE const tw_kernel_facts *owner_of_panels(const tw_request *request, const tw_facts *facts) {
  if (request->rhs_layout != TW_PREPACKED || facts->kernel_count == 1) return NULL;
  return &facts->kernels[tw_rank(request, facts).best.kernel];
}

void tw_plan_dense(tw_plan *result, const tw_request *given, const tw_facts *facts) {
  const tw_request request = tw_at_least_one(*given);
  tw_plan plan = {.kernel_reason = "the tuning file says so", .reason = "the tuning file says so"};
  const tw_kernel_facts *owner = owner_of_panels(&request, facts);
  const bool is_tuned = facts->tuned_count > 0 && find_tuned(&plan.choice, &request, facts, owner);
  if (!is_tuned) choose_kernel(&plan, &request, facts);
  const tw_kernel_facts *kernel = &facts->kernels[plan.choice.kernel];
  const subject s = {&request, facts, facts->core, kernel, tw_rhs_bytes(&request, facts),
                     .widens_panels = owner && kernel->rhs_size > owner->rhs_size};
  if (!is_tuned) choose_strategy(&plan, s);
  if (!plan.choice.kc) choose_blocks(&plan, s);
  plan.variant = variant_of(&plan.choice, s);
  // The tests for them would slow a single row, which reads its panels as fast as they come.
  const bool prefetches_blocks = plan.choice.prefetch_lhs || plan.choice.prefetch_rhs;
  if (request.rhs_layout == TW_PREPACKED && !prefetches_blocks) plan.variant |= TW_PREFETCHES_NO_BLOCKS;
  // Code for a product that is all edge is repaid only by many tiles.
  const bool has_many_tiles = request.batch > 1 || request.m > facts->core->tall_rows;
  if (has_many_tiles && request.n < kernel->n0 && !kernel->along_k) plan.variant |= TW_NARROW;
  plan.packs_lhs = (plan.variant & (TW_PACKS_LHS_ROWS | TW_PACKS_LHS_PANELS)) != 0;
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
  // It saves transposing the result. Unless lhs is column-major too, it costs transposing that, which is faster.
  return out == TW_COLUMN_MAJOR && (lhs == TW_COLUMN_MAJOR || k <= 2 * n);
}
