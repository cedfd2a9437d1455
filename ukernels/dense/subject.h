// What the rules of the dense planner, and the bound on their scratch memory, ask about.
#ifndef TW_DENSE_SUBJECT_H
#define TW_DENSE_SUBJECT_H

#include "dense/loops.h"
#include "dense/ranking.h"

// MC, in panels, when lhs is packed into them.
enum { LHS_PANELS_AT_ONCE = 8 };
// The KC of a streamed rhs is at most this multiple of the streams that the core's hardware prefetches.
enum { MOST_DEPTH_IN_STREAMS = 8 };
// The limits of a streaming kernel.
enum {
  MOST_STREAMING_ROWS = 64,  // of lhs, since it keeps the sums of them all
  STREAMING_KC = 1 << 16,    // the depth between two looks for Ctrl-C
  MOST_PASS_STEPS = 48,      // the rows of rhs that it reads at once
  FEWEST_PASSES = 4,         // K must take more, or keeping the sums apart from the output does not pay
};

// A product and the kernel that was chosen for it.
typedef struct {
  const tw_request *request;
  const tw_facts *facts;
  const tw_core *core;
  const tw_kernel_facts *kernel;
  uint64_t rhs_bytes;
  bool widens_panels;  // the weights were packed for a kernel that reads a narrower type
} subject;

TW_INLINE bool allows(subject s, tw_strategy strategy) { return tw_allows(s.request, s.kernel, strategy); }
TW_INLINE bool rhs_exceeds(subject s, tw_index bytes) { return s.rhs_bytes > (uint64_t)bytes; }
TW_INLINE bool has_wide_tile(subject s) { return s.kernel->n0 * s.kernel->rhs_size >= 2 * TW_CACHE_LINE; }

// The most rows of lhs for which a tile that is not wide streams rhs.
TW_INLINE tw_index narrow_streamed_rows(subject s) {
  return s.core->streamed_rows * (tw_may_stream(s.request, s.core, s.kernel) ? 2 : 1);
}

// The bytes that a streaming kernel keeps for each column.
TW_INLINE tw_index tile_sums_per_column(subject s) {
  return tw_round_up(s.request->m, s.kernel->m0) * s.facts->sum_size;
}

// The most rows of a lhs that can stay packed through all of K.
TW_INLINE tw_index most_kept_rows(subject s) {
  const uint64_t panel =
      tw_times(tw_round_up(tw_min(s.request->k, TW_WHOLE), s.kernel->k0), s.kernel->m0 * s.kernel->lhs_size);
  return tw_quotient(TW_MOST_KEPT_BYTES, tw_at_most(panel, TW_WHOLE)) * s.kernel->m0;
}

// Whether a lhs that has to be transposed is packed just once. Each part of its rows then packs rhs again.
TW_INLINE bool may_keep_lhs(subject s) {
  return s.request->lhs_layout != TW_ROW_MAJOR && !s.kernel->along_k && !s.facts->converts_sums &&
         most_kept_rows(s) >= tw_min(s.request->m, s.core->medium_rows);
}

// The depth of a cache line of lhs, or of one step if that is more.
TW_INLINE tw_index line_of(subject s) { return tw_max(s.kernel->k0, tw_quotient(TW_CACHE_LINE, s.kernel->lhs_size)); }

// The most NC if sums wait in scratch memory for more of K.
TW_INLINE tw_index most_waiting_columns(subject s) {
  return tw_quotient(TW_MOST_SUMS_BYTES, LHS_PANELS_AT_ONCE * s.kernel->m0 * s.facts->sum_size);
}

#endif
