// The planner of products with quantised weights.
#include "plan.h"
#include "quantized/format.h"
#include "quantized/region.h"

// Tiles work on whole groups and on their whole width.
TW_INLINE uint64_t ticks(const tw_request *request, const tw_kernel_facts *kernel) {
  // Decoding a weight costs about as much as using it in this many rows.
  enum { DECODING_ROWS = 2 };
  // For an element: of a contiguous row of lhs, of a strided row, and of the output.
  enum { CONVERT = TW_TICKS_PER_CYCLE / 2, GATHER = 6 * TW_TICKS_PER_CYCLE, STORE = 2 * TW_TICKS_PER_CYCLE };
  const tw_index m = request->m, width = tw_round_up(request->n, kernel->n0), depth = tw_round_up(request->k, TW_GROUP);
  const uint64_t atoms =
      tw_times(tw_times(tw_ceil_div(m + DECODING_ROWS, kernel->atom_m), tw_quotient(width, kernel->atom_n)),
               tw_quotient(depth, kernel->k0));
  const uint64_t converted = tw_times(tw_round_up(m, kernel->m0), depth);
  const uint64_t each = tw_times(atoms, kernel->atom_ticks) + tw_times(tw_times(m, width), STORE) +
                        tw_times(converted, request->lhs_layout == TW_ROW_MAJOR ? CONVERT : GATHER);
  return tw_times(request->batch, each);
}

// Of a work item. Rounding an activation to 8 bits costs far more than decoding a weight, so unless the weights are
// very wide, threads that have a few tiles of rows each should divide M.
TW_INLINE tw_index most_rows(const tw_request *request, const tw_kernel_facts *kernel, tw_index threads) {
  enum { FEWEST_TILES = 4, COLUMNS_PER_ROW = 32 };
  const tw_index share = tw_ceil_div(request->m, threads);
  const bool rounds_lhs = kernel->k0 > 1;
  const bool divides_m = rounds_lhs && threads > 1 && request->batch == 1 && share >= FEWEST_TILES * kernel->m0 &&
                         request->n / COLUMNS_PER_ROW <= share;
  return divides_m ? tw_round_up(share, kernel->m0) : INTPTR_MAX;
}

// The kernels are those of one instruction set, lowest first.
void tw_plan_quantized(tw_plan *result, const tw_request *given, const tw_facts *facts) {
  const tw_request request = tw_at_least_one(*given);
  const tw_index tallest = facts->kernel_count - 1;
  tw_index number = 0;
  TW_UNROLLED
  for (tw_index lower = 0; lower < tallest; ++lower) {
    if (!tw_covers_rows(facts->kernels[lower].m0, request.m)) number = lower + 1;
  }
  const bool repeats = number == tallest && number && tw_repeats_over_rows(facts->kernels[number - 1].m0, request.m);
  number -= repeats;
  const tw_tuned *tuned = NULL;
  TW_UNROLLED
  for (tw_index entry = 0; entry < facts->tuned_count; ++entry) {
    if (!tuned && tw_covers_sizes(&facts->tuned[entry], &request)) tuned = &facts->tuned[entry];
  }
  if (tuned) number = tuned->choice.kernel;
  const tw_index kc = tuned && tuned->choice.kc ? tuned->choice.kc : TW_WHOLE;
  const tw_kernel_facts *kernel = &facts->kernels[number];
  const bool stages = kernel->m0 == facts->kernels[tallest].m0;
  tw_plan plan = {
      .choice = {.kernel = number, .strategy = stages ? TW_BY_PACKED : TW_BY_DIRECT, .kc = kc, .nc = TW_WHOLE},
      .variant = number,
      .blocks = {.mc = TW_WHOLE, .nc = TW_WHOLE, .kc = kc},
      .packs_lhs = true,
      .packs_rhs = stages,
      .scratch = TW_MOST_SCRATCH,
      .cycles = tw_cycles_of(ticks(&request, kernel)),
      .kernel_reason = tuned     ? "the tuning file chose it"
                       : stages  ? "no lower tile of the fastest instruction set covers the rows"
                       : repeats ? "two or three passes of it cover the rows, with at most one to spare"
                                 : "it is the lowest tile of the fastest instruction set that covers the rows",
      .reason = stages ? "the tallest tile takes any number of rows, which share strips of decoded weights"
                       : "a lower tile decodes the weights in registers",
  };
  // Each part of N converts lhs again, and each part of M decodes the weights again.
  const tw_index slowest = 2 * plan.cycles;
  const tw_index rows = most_rows(&request, kernel, tw_threads_for(facts->core, plan.cycles, request.threads));
  const tw_grain grain = {kernel->m0, kernel->n0, rows, INTPTR_MAX, .row_cut_cost = 1};
  tw_split(&plan, &request, facts->core, grain, slowest);
  *result = plan;
}
