// The planner of attention.
#include "attention/problem.h"
#include "plan.h"

enum {
  // More of a depth than this is taken in pieces, which bounds the scratch memory.
  MOST_DEPTH = 1024,
  // The keys between two updates of the running softmax. Along the rows, their scores stay in L1. Along the depth,
  // so many make long streams, unless they would hold so many elements that Ctrl-C had to wait.
  KEYS_ALONG_ROWS = 128,
  KEYS_ALONG_DEPTH = 1040,
  MOST_ELEMENTS = 1 << 22,
  // By this many rows, a part has paid for reading the keys and the values.
  MOST_ROWS = 512,
  // The cycles for a vector of exponentials, for adding up the lanes of a vector, and for starting a part.
  SOFTMAX_CYCLES = 6,
  LANE_SUM_CYCLES = 2,
  PART_CYCLES = 200,
};

// The heads that read the same keys and the same values.
TW_INLINE tw_index group_of(const tw_attention_sizes *sizes) {
  const tw_index by_key = tw_quotient(sizes->heads, sizes->key_heads);
  const tw_index by_value = tw_quotient(sizes->heads, sizes->value_heads);
  const tw_index fewer = tw_max(tw_min(by_key, by_value), 1);
  return (uintptr_t)tw_max(by_key, by_value) % fewer ? 1 : fewer;
}

// For one key and all the rows of a group, on a core that does two loads and two multiplies in a cycle.
TW_INLINE uint64_t ticks_per_key(const tw_attention_tile *tile, tw_index rows, const tw_attention_sizes *sizes) {
  const tw_index across = tile->along_depth ? tile->rows : tw_quotient(tile->rows, tile->lanes);
  const tw_index step = tile->along_depth ? tile->lanes : 1;
  const uint64_t steps = (uint64_t)tw_ceil_div(sizes->depth, step) + tw_ceil_div(sizes->value_depth, step);
  // A tile along the depth waits for its operands, which come straight from the caller's memory.
  const tw_index busy = tile->along_depth ? across * tile->keys + across + tile->keys : across * tile->keys;
  const tw_index fixed = tw_quotient(tile->rows * SOFTMAX_CYCLES * TW_TICKS_PER_CYCLE, tile->lanes) +
                         (tile->along_depth ? tile->rows * LANE_SUM_CYCLES * TW_TICKS_PER_CYCLE : 0);
  const uint64_t each = tw_times(steps, tw_quotient(busy * TW_TICKS_PER_CYCLE / 2, tile->keys)) + fixed;
  return tw_times(tw_ceil_div(rows, tile->rows), each);
}

typedef struct {
  tw_index number;
  uint64_t ticks;
} ranking;

// Of equals, the first in the spec wins.
TW_INLINE void consider(ranking *best, tw_index number, tw_index rows, const tw_attention_sizes *sizes,
                        const tw_attention_facts *facts) {
  if (number >= facts->tile_count || (!facts->tiles[number].along_depth && sizes->depth > MOST_DEPTH)) return;
  const uint64_t ticks = ticks_per_key(&facts->tiles[number], rows, sizes);
  if (ticks < best->ticks) *best = (ranking){number, ticks};
}

// With no loop, constant sizes leave one tile before any is linked.
TW_INLINE ranking fastest(tw_index rows, const tw_attention_sizes *sizes, const tw_attention_facts *facts) {
  _Static_assert(TW_MOST_ATTENTION_TILES == 6, "each must be considered");
  ranking best = {0, UINT64_MAX};
  consider(&best, 0, rows, sizes, facts), consider(&best, 1, rows, sizes, facts);
  consider(&best, 2, rows, sizes, facts), consider(&best, 3, rows, sizes, facts);
  consider(&best, 4, rows, sizes, facts), consider(&best, 5, rows, sizes, facts);
  return best;
}

TW_INLINE tw_index block_of_keys(const tw_attention_sizes *sizes, tw_attention_tile tile) {
  if (!tile.along_depth) return tw_even_block(sizes->keys, KEYS_ALONG_ROWS + tile.keys, tile.keys);
  const tw_index most = tw_min(KEYS_ALONG_DEPTH, tw_ceil_div(MOST_ELEMENTS, sizes->depth));
  return tw_round_up(tw_min(sizes->keys, most), TW_LINE_OF_FLOATS);
}

// The rows of a part, if each group is to have at least so many `cuts`.
TW_INLINE tw_index block_of_rows(tw_index rows, tw_index cuts, const tw_attention_blocks *blocks,
                                 tw_attention_tile tile, const tw_attention_facts *facts) {
  // All these rows go over the same keys, so a cut could change which hidden values they meet.
  if (tile.along_depth) return tw_even_block(rows, TW_MOST_ROWS_ALONG_DEPTH, tile.rows);
  // The queries and the sums take up to half of L2.
  const tw_index row_bytes = (blocks->depth + blocks->value_depth) * sizeof(float);
  const tw_index fitting = tw_quotient(tw_min(facts->l2_kib << 10, TW_MOST_SCRATCH) / 2, row_bytes);
  const tw_index most = tw_even_block(rows, tw_min(fitting, MOST_ROWS), tile.rows);
  return tw_min(most, tw_round_up(tw_ceil_div(rows, cuts), tile.rows));
}

void tw_plan_attention(tw_attention_plan *result, const tw_attention_sizes *given, tw_index is_causal,
                       tw_index threads, const tw_attention_facts *facts) {
  // An empty size is planned as 1.
  const tw_attention_sizes sizes = {
      tw_max(given->batch, 1), tw_max(given->heads, 1), tw_max(given->key_heads, 1), tw_max(given->value_heads, 1),
      tw_max(given->queries, 1), tw_max(given->keys, 1), tw_max(given->depth, 1), tw_max(given->value_depth, 1)};
  const tw_index group = group_of(&sizes), rows = sizes.queries * group;
  const tw_index groups = sizes.batch * tw_quotient(sizes.heads, group);
  const ranking best = fastest(rows, &sizes, facts);
  const tw_attention_tile tile = facts->tiles[best.number];
  const tw_index multiple = tile.along_depth ? tile.lanes : 1;
  tw_attention_blocks blocks = {
      .group = group,
      .value_depth = tw_even_block(sizes.value_depth, MOST_DEPTH, multiple),
      .keys = block_of_keys(&sizes, tile),
      .depth = tw_even_block(sizes.depth, MOST_DEPTH, multiple),
  };

  // With `causal`, no query sees more keys than there are queries, and the first ones see fewer.
  const tw_index seen = is_causal ? tw_min(sizes.keys, sizes.queries) : sizes.keys;
  const tw_index mean_seen = is_causal && sizes.queries < 2 * seen ? seen - seen / 2 : seen;
  const tw_index slices = tw_ceil_div(sizes.value_depth, blocks.value_depth);
  const uint64_t moved = tw_times(rows, (uint64_t)sizes.depth + sizes.value_depth);
  const uint64_t group_ticks =
      tw_times(best.ticks, mean_seen) + tw_times(moved, TW_TICKS_PER_CYCLE / 2) + PART_CYCLES * TW_TICKS_PER_CYCLE;
  const tw_index cycles = tw_cycles_of(tw_times(groups, group_ticks));
  threads = tw_threads_for(&(tw_core){.thread_cycles = facts->thread_cycles}, cycles, threads);

  const tw_index cuts = threads > 1 ? tw_ceil_div(TW_ITEMS_PER_THREAD * threads, groups * slices) : 1;
  blocks.rows = block_of_rows(rows, cuts, &blocks, tile, facts);
  const tw_index parts = tw_attention_parts(&sizes, &blocks);
  blocks.parts = tw_ceil_div(facts->thread_cycles, tw_max(tw_quotient(cycles, parts), 1));
  const tw_index items = tw_ceil_div(parts, blocks.parts);
  *result = (tw_attention_plan){
      .tile = best.number,
      .blocks = blocks,
      .scratch = tw_lay_out_attention(&blocks, tile).end * sizeof(float),
      .items = items,
      .threads = tw_min(threads, items),
      .cycles = cycles,
      .reason =
          sizes.depth > MOST_DEPTH ? "only tiles with vectors along the depth take so great a depth"
          : tile.along_depth       ? "it has the least estimated time: few rows suit vectors along the depth"
                                   : "it has the least estimated time: there are rows enough for vectors along them",
  };
}
