// The strategy and the blocks for a product and its kernel. The rules are in the order in which they are tried, and
// their numbers come from the core.
#ifndef TW_DENSE_RULES_H
#define TW_DENSE_RULES_H

#include "dense/subject.h"

enum { PAGE = 4096, L1_WAYS_TO_FILL = 6 };

// Whether the tile should ask for its next steps of rhs.
TW_INLINE bool prefetches_steps(subject s) {
  return tw_may_prefetch_steps(s.core, s.kernel) && s.request->m > s.core->memory_bound_rows;
}

// The largest power of two, up to a page, that divides the bytes in a row of a dense rhs. The higher it is, the fewer
// sets of a cache hold a column.
TW_INLINE tw_index row_alignment(subject s) {
  const uintptr_t bytes = (uintptr_t)s.request->n * s.kernel->rhs_size | PAGE;
  return bytes & -bytes;
}

TW_INLINE tw_index sets_of_column(subject s) { return tw_quotient(PAGE, row_alignment(s)); }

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
    choice->kc = one_pass ? STREAMING_KC : tw_quotient(tw_l1(core), kernel->n0 * kernel->rhs_size);
    choice->nc = kernel->n0;
    return;
  }
  // A deep pass saves loads and stores of the sums. Its rows may fill most ways of the sets of L1 that they fall in.
  const tw_index deep = tw_min(L1_WAYS_TO_FILL * sets_of_column(s), MOST_PASS_STEPS);
  const bool goes_deep = m > core->memory_bound_rows && !is_far && deep >= MOST_PASS_STEPS / 2 &&
                         s.request->k > FEWEST_PASSES * deep && rhs_exceeds(s, tw_l2(core) / 2);
  // Within L2, more rows do better with deep blocks than with shallow passes.
  if (tw_may_stream(s.request, core, kernel) &&
      (goes_deep || m <= core->memory_bound_rows || rhs_exceeds(s, tw_l2(core)))) {
    choice->kc = goes_deep ? deep : kernel->pass_steps;
    choice->nc = tw_quotient(tw_l2(core) / 2, tile_sums_per_column(s)) - kernel->n0;
    return;
  }
  // Rows that are whole pages apart compete for one set of L1, which tells if they are read twice.
  const tw_index sets = one_pass ? PAGE : sets_of_column(s);
  choice->kc = core->streams * (is_near ? tw_max(tw_min(sets, MOST_DEPTH_IN_STREAMS), 2) : 1);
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

// Whether tiles may read weights from memory too slowly for the hardware to keep ahead, on a core where it does
// otherwise. Weights that would fit in L3 are seldom there, since a model's other layers push them out.
TW_INLINE bool waits_for_panels(subject s) {
  return s.request->rhs_layout == TW_PREPACKED && s.request->m > s.core->memory_bound_rows &&
         !s.core->prefetches_steps && !s.kernel->is_matrix_unit && rhs_exceeds(s, tw_l2(s.core) / 2);
}

TW_INLINE regime prepacked_regime(subject s) {
  const tw_core *core = s.core;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = s.request->m;
  regime found = kernel->converts_lhs && m > kernel->m0 ? REGIME(packed_lhs) : REGIME(prepacked);
  const bool has_short_panels = m == 1 && s.request->k <= tw_quotient(TW_MOST_KC_BYTES, kernel->lhs_size);
  // If the weights are in a cache after all, prefetching whole blocks slows `streamed_rows` rows by a tenth.
  const tw_index fewest_rows = core->streamed_rows + !tw_is_far(s.rhs_bytes, core);
  const bool has_time_to_prefetch =
      waits_for_panels(s) ? m >= fewest_rows : m >= 2 * core->streamed_rows && rhs_exceeds(s, tw_l2(core));
  found.prefetches_rhs &=
      has_short_panels ? core->prefetches_steps && tw_is_far(s.rhs_bytes, core) : has_time_to_prefetch;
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
  if (has_transposed_rhs) {
    return m <= core->short_rows ? REGIME(short_lhs_transposed_rhs) : REGIME(medium_lhs_transposed_rhs);
  }
  return m <= core->short_rows ? REGIME(short_lhs) : REGIME(medium_lhs);
}

// A KC of at most about `most` that leaves no small last block. Unless it is short, it is whole cache lines of lhs.
TW_INLINE tw_index even_kc(subject s, tw_index most) {
  const tw_index step = s.kernel->along_k ? 1 : s.kernel->k0, line = line_of(s);
  return most >= 4 * line ? tw_even_block(s.request->k, most, line) : tw_round_up(most, step);
}

// The depth of a packed block: KC, unless all of K is less.
TW_INLINE tw_index packed_depth(subject s, tw_index kc) {
  return s.request->k < kc ? tw_round_up(s.request->k, s.kernel->along_k ? 1 : s.kernel->k0) : kc;
}

// The packer's own prefetches keep up with rows in L3. Rows that compete for one set of L2 would not stay there.
TW_INLINE bool packs_as_fast_unaided(subject s) {
  enum { L2_WAYS = 8 };
  const uintptr_t row_bytes = (uintptr_t)s.request->n * s.facts->rhs_size;
  return s.request->rhs_layout == TW_ROW_MAJOR && !s.core->prefetches_steps &&
         (!tw_is_far(s.rhs_bytes, s.core) || (row_bytes & -row_bytes) >= (uintptr_t)tw_l2(s.core) / L2_WAYS);
}

TW_INLINE void packed_blocks(tw_plan *plan, subject s) {
  // With few rows of lhs, a tile takes several panels of rhs at once, so a block needs many: see `divides_k`.
  enum { FEW_ROWS = 4, PANELS_FOR_FEW_ROWS = 16 };
  const tw_request *request = s.request;
  const tw_kernel_facts *kernel = s.kernel;
  const tw_index m = request->m, k = request->k;
  const regime found = find_regime(s);
  tw_choice *choice = &plan->choice;
  plan->regime = found.name;
  choice->kc = tw_max(tw_quotient(found.kc_bytes, kernel->lhs_size), 1);
  choice->nc = tw_quotient(found.block_bytes, packed_depth(s, even_kc(s, choice->kc)) * kernel->rhs_size);
  if (request->rhs_layout == TW_PREPACKED && m <= kernel->m0) {
    if (m <= FEW_ROWS) choice->nc = tw_max(choice->nc, PANELS_FOR_FEW_ROWS * kernel->n0);
    // One strip widens lhs only once.
    if (kernel->rhs_size < kernel->lhs_size) choice->nc = TW_WHOLE;
  }
  const uint64_t row_bytes = tw_times(k, s.facts->lhs_size) + tw_times(request->n, s.facts->out_size);
  // Short rows make one stream, which the hardware follows at less cost.
  const tw_index rhs_row = request->rhs_layout == TW_COLUMN_MAJOR ? k : request->n;
  const bool has_short_rhs_rows =
      request->rhs_layout != TW_PREPACKED && tw_times(rhs_row, s.facts->rhs_size) < TW_PREFETCH_BURST / 2;
  choice->prefetch_lhs = m > s.core->medium_rows && row_bytes > TW_PREFETCH_BURST &&
                         tw_times(m, row_bytes) > (uint64_t)tw_l2(s.core) &&
                         tw_times(k, kernel->lhs_size) > (uint64_t)s.core->output_prefetch_bytes;
  choice->prefetch_rhs = found.prefetches_rhs && !has_short_rhs_rows && !packs_as_fast_unaided(s);
  const bool may_wait = waits_for_panels(s) && (m <= s.core->streamed_rows || tw_is_far(s.rhs_bytes, s.core));
  choice->prefetch_steps = prefetches_steps(s) || (may_wait && !choice->prefetch_rhs);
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
      choice->nc =
          tw_quotient(tw_l2(s.core) / 2, tw_at_most(tw_times(s.request->k, s.kernel->rhs_size), TW_MOST_KC_BYTES));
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

#endif
