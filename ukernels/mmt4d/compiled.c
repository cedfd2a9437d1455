// A product of packed operands, as `tilewright compile` and `run` share it out. These are not entry points.
#include "select.h"

// out = start + lhs × rhs on dense operands, for run `id` of `count` equal runs of tiles. `start` is null
// for zeros; otherwise it is a whole operand, which may be `out`, or one element for all.
void tw_mmt4d_workgroup(const void *lhs, const void *rhs, const char *start, char *out, tw_index start_is_whole,
                        tw_index M, tw_index N, tw_index K, tw_index M0, tw_index N0, tw_index K0, tw_index types,
                        const uint64_t *cpu_data, tw_index id, tw_index count) {
  const uint32_t flags = types | TW_ALLOW_GENERIC | TW_SKIP_INTERMEDIATE_ROUNDINGS | (start ? TW_ACCUMULATE : 0);
  const tw_index element_size = tw_bytes(tw_describe_product(types).out, 1), tile_size = M0 * N0 * element_size;
  if (!tile_size) return;
  const bool is_refused = tw_tile_is_refused(flags, M0, N0, K0, cpu_data[0]);
  // Neighbours share a panel of lhs, which stays in cache.
  const uintptr_t length = tw_ceil_div(M * N, count), end = (id + 1) * length;
  TW_ROLLED
  for (uintptr_t item = id * length; item < end && item < (uintptr_t)M * N; ++item) {
    char *tile = out + item * tile_size;
    if (start && start != out) {
      const char *from = start_is_whole ? start + item * tile_size : start;
      tw_index done = 0;
      TW_ROLLED
      for (; start_is_whole && done + 16 <= tile_size; done += 16) __builtin_memcpy(tile + done, from + done, 16);
      TW_ROLLED
      for (; done < tile_size; done += element_size) {
        __builtin_memcpy(tile + done, start_is_whole ? from + done : from, element_size);
      }
    }
    const tw_index lhs_offset = item / N * K * M0 * K0, rhs_offset = item % N * K * N0 * K0;
    if (is_refused) {
      tw_mmt4d_on(lhs, lhs_offset, 0, rhs, rhs_offset, 0, tile, 0, 0, 1, 1, K, M0, N0, K0, flags,
                  cpu_data[0] & ~TW_ON_REQUEST);
    } else {
      tw_mmt4d_on(lhs, lhs_offset, 0, rhs, rhs_offset, 0, tile, 0, 0, 1, 1, K, M0, N0, K0, flags, cpu_data[0]);
    }
  }
}

// Plans M tiles of K multiplies each. Only the threads and the number of work items mean anything.
void tw_plan_mmt4d(tw_plan *result, const tw_request *given, const tw_facts *facts) {
  // Of the slowest tile, the generic one, whose every add waits for the one before.
  const tw_index multiply_ticks = facts->core->latency * TW_TICKS_PER_CYCLE;
  const tw_request request = tw_at_least_one(*given);
  tw_plan plan = {.cycles = tw_cycles_of(tw_times(tw_times(request.m, request.k), multiply_ticks))};
  tw_split(&plan, &request, facts->core, (tw_grain){1, 1, INTPTR_MAX, 1, .row_cut_cost = 1}, plan.cycles);
  *result = plan;
}
