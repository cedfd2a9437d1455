// A bound on the scratch memory of a range of dense plans. It follows rules.h and plan.c, so change them together.
#include "dense/subject.h"

// Whether neither these sizes nor any smaller ones are packed for the sake of the caches: see `choose_strategy`.
TW_INLINE bool is_never_packed(subject s) {
  const tw_core *core = s.core;
  const tw_index m = s.request->m;
  if (!allows(s, TW_BY_PACKED)) return true;
  if (!allows(s, TW_BY_DIRECT)) return false;
  const bool is_wide = has_wide_tile(s);
  const tw_index direct_rows =
      rhs_exceeds(s, 2 * tw_l1(core)) ? tw_min(core->direct_rows, core->medium_rows) : core->medium_rows;
  const tw_index streamed_rows = is_wide ? tw_min(core->short_rows, 4 * core->streamed_rows) : narrow_streamed_rows(s);
  return !rhs_exceeds(s, tw_l1(core)) || (is_wide && !rhs_exceeds(s, tw_l2(core) / 2) && m <= direct_rows) ||
         (allows(s, TW_BY_STREAMED) && m <= streamed_rows);
}

// The deepest and the largest of the core's blocks.
TW_INLINE tw_block_sizes most_of_regimes(const tw_core *core) {
  const tw_block_sizes *regimes = (const tw_block_sizes *)&core->blocks;
  tw_block_sizes most = {0};
  TW_UNROLLED
  for (size_t number = 0; number < sizeof core->blocks / sizeof *regimes; ++number) {
    most.kc_bytes = tw_max(most.kc_bytes, regimes[number].kc_bytes);
    most.l2_share = tw_max(most.l2_share, regimes[number].l2_share);
  }
  return most;
}

// The most rows whose sums may have to wait for more of K.
TW_INLINE tw_index most_waiting_rows(subject s, tw_index depth) {
  const tw_core *core = s.core;
  const tw_regime_blocks *blocks = &core->blocks;
  const tw_index m = s.request->m;
  // Unless lhs has few rows and rhs is large, KC is no less than this: see `find_regime`.
  tw_index kc_bytes = tw_min(tw_min(blocks->resident.kc_bytes, blocks->prepacked.kc_bytes), TW_MOST_KC_BYTES);
  if (s.request->lhs_layout != TW_ROW_MAJOR || s.kernel->converts_lhs) {
    kc_bytes = tw_min(kc_bytes, blocks->packed_lhs.kc_bytes);
  }
  if (s.kernel->is_matrix_unit) kc_bytes = tw_min(kc_bytes, blocks->matrix_unit.kc_bytes);
  // KC is whole lines of lhs, so a K just under it can take two blocks.
  const tw_index lines = tw_round_up(depth, line_of(s));
  if (lines > tw_quotient(kc_bytes, s.kernel->lhs_size)) return m;
  // A core's caches and its limits on rows may come in any order of size.
  const bool exceeds_l2 = rhs_exceeds(s, tw_l2(core));
  if (allows(s, TW_BY_PREPACKED)) {
    if (core->prefetches_steps && exceeds_l2) return tw_min(m, 2 * s.kernel->m0);
    return lines > tw_quotient(tw_l1(core), s.kernel->lhs_size) ? tw_min(m, s.kernel->m0) : 0;
  }
  const tw_index streamed_rows = rhs_exceeds(s, tw_l1(core)) ? tw_max(core->short_rows, 4 * core->streamed_rows) : 0;
  return tw_min(m, tw_max(exceeds_l2 ? core->medium_rows : 0, streamed_rows));
}

TW_INLINE tw_index scratch_bound(const tw_request *request, const tw_facts *facts, const tw_kernel_facts *kernel,
                                 bool keeps_k) {
  const subject s = {request, facts, facts->core, kernel, tw_rhs_bytes(request, facts)};
  const tw_index depth = tw_round_up(tw_min(request->k, TW_WHOLE), kernel->k0);
  const tw_index columns = tw_round_up(tw_min(request->n, TW_WHOLE), kernel->n0);
  const bool stays_in_place = is_never_packed(s) && tw_reads_rhs_in_place(request, kernel);
  const bool has_whole_steps =
      keeps_k && request->lhs_layout == TW_ROW_MAJOR && (uintptr_t)request->k % kernel->k0 == 0;
  const bool may_pack_lhs = kernel->needs_lhs_panels || kernel->converts_lhs ||
                            (!kernel->along_k && kernel->k0 > 1 && !has_whole_steps) ||
                            (request->lhs_layout != TW_ROW_MAJOR &&
                             (!stays_in_place || kernel->along_k || allows(s, TW_BY_PREPACKED)));
  tw_index bytes = 0;
  if (!stays_in_place) {
    // No block is narrower than a panel.
    const tw_block_sizes most = most_of_regimes(s.core);
    const tw_index streamed_kc = s.core->streams * MOST_DEPTH_IN_STREAMS * kernel->k0;
    const tw_index kc = tw_max(tw_round_up(tw_ceil_div(most.kc_bytes, kernel->lhs_size), kernel->k0), streamed_kc);
    const tw_index panel = kc * kernel->n0 * kernel->rhs_size;
    const tw_index largest = tw_max(tw_max(s.core->l2_kib * most.l2_share, tw_l1(s.core)), panel);
    const tw_index block = kernel->along_k ? TW_MOST_RHS_BYTES : tw_min(largest, TW_MOST_RHS_BYTES);
    bytes += tw_round_up(tw_at_most(tw_times(depth, columns) * kernel->rhs_size, block), TW_CACHE_LINE);
  }
  if (tw_may_stream(request, s.core, kernel) && rhs_exceeds(s, tw_l1(s.core)) && request->n > kernel->n0) {
    const tw_index rows = tw_round_up(tw_min(request->m, MOST_STREAMING_ROWS), kernel->m0);
    const tw_index most = tw_max(tw_l2(s.core) / 2, 2 * rows * kernel->n0 * facts->sum_size);
    const uint64_t sums = tw_times(rows * facts->sum_size, columns + kernel->n0);
    bytes = tw_max(bytes, tw_round_up(tw_at_most(sums, most), TW_CACHE_LINE));
    if (kernel->converts_lhs) bytes += (rows - kernel->m0) * TW_LHS_PITCH;
  }
  if (may_pack_lhs) {
    const bool keeps_rows = tw_packs_lhs_as_rows(request->lhs_layout, kernel);
    const tw_index row_bytes = tw_at_most(tw_times(depth, kernel->lhs_size), TW_MOST_KC_BYTES);
    tw_index lhs_bytes = kernel->m0 * (keeps_rows ? TW_LHS_PITCH : LHS_PANELS_AT_ONCE * row_bytes);
    if (request->lhs_layout != TW_ROW_MAJOR && !kernel->along_k && !facts->converts_sums) {
      const uint64_t whole = tw_times(tw_round_up(tw_min(request->m, TW_WHOLE), kernel->m0), depth) * kernel->lhs_size;
      lhs_bytes = tw_max(lhs_bytes, tw_at_most(whole, TW_MOST_KEPT_BYTES));
    }
    bytes += tw_round_up(lhs_bytes, TW_CACHE_LINE);
  }
  const bool is_one_block = allows(s, TW_BY_DIRECT) && !rhs_exceeds(s, tw_l1(s.core)) && !may_pack_lhs;
  if (facts->converts_sums && !is_one_block) {
    const uint64_t sums = tw_times(most_waiting_rows(s, depth), tw_min(columns, most_waiting_columns(s)));
    bytes += tw_at_most(sums * facts->sum_size, TW_MOST_SUMS_BYTES);
  }
  return bytes;
}

tw_index tw_dense_scratch_bound(const tw_request *given, const tw_facts *facts, tw_index keeps_k) {
  const tw_request request = tw_at_least_one(*given);
  tw_index bytes = 0;
  TW_UNROLLED
  for (tw_index number = 0; number < facts->kernel_count; ++number) {
    bytes = tw_max(bytes, scratch_bound(&request, facts, &facts->kernels[number], keeps_k));
  }
  return bytes;
}
