// What the planner, the loops and the kernels of attention agree on. docs/attention.md has the contract.
//
// The query heads that share their keys and values are a group. A row is one query of one head of a group, and
// the heads vary fastest, so later rows never have an earlier token.
#ifndef TW_ATTENTION_PROBLEM_H
#define TW_ATTENTION_PROBLEM_H

#include "interrupt.h"
#include "prefetch.h"

// A tile covers `rows` by `keys` of the scores, with vectors of `lanes` that run along the rows or along the depth.
typedef struct {
  tw_index rows, keys, lanes, along_depth;
} tw_attention_tile;

enum { TW_MOST_ATTENTION_TILES = 6, TW_MOST_ROWS_ALONG_DEPTH = 16 };
enum { TW_LINE_OF_FLOATS = TW_CACHE_LINE / sizeof(float) };

typedef struct {
  const tw_attention_tile *tiles;  // of one instruction set. At least one runs along the depth
  tw_index tile_count;
  tw_index l2_kib, thread_cycles;  // as in tw_core
} tw_attention_facts;

// A part is the rows of one group that go over the keys together. A work item is `parts` of them.
typedef struct {
  tw_index group;              // its heads
  tw_index rows, value_depth;  // the most in a part
  tw_index keys, depth;        // the most that a kernel takes at once
  tw_index parts;
} tw_attention_blocks;

typedef struct {
  tw_index tile;
  tw_attention_blocks blocks;
  tw_index scratch;  // bytes for each thread, from a cache line. More threads never need more
  tw_index items, threads;
  tw_index cycles;     // an estimate for one thread
  const char *reason;  // for people: why it has this tile
} tw_attention_plan;

// It is pure arithmetic, like the planners of plan.h. `threads` changes nothing that bears on the result's bits.
void tw_plan_attention(tw_attention_plan *, const tw_attention_sizes *, tw_index is_causal, tw_index threads,
                       const tw_attention_facts *);

// Whether the heads of the queries can share `fewer` heads of keys or of values evenly.
TW_INLINE bool tw_divides_heads(tw_index fewer, tw_index heads) {
  return fewer > 0 ? (uintptr_t)heads % fewer == 0 : !fewer && !heads;
}

TW_INLINE tw_index tw_attention_parts(const tw_attention_sizes *sizes, const tw_attention_blocks *blocks) {
  return sizes->batch * tw_quotient(sizes->heads, blocks->group) *
         tw_ceil_div(sizes->queries * blocks->group, blocks->rows) *
         tw_ceil_div(sizes->value_depth, blocks->value_depth);
}

// Its strides count bytes: one for each batch axis, and then for the heads, the tokens and the last axis. Only a
// mask's last one is read, since the others are contiguous.
typedef struct {
  char *data;
  const tw_index *strides;
} tw_attention_operand;

typedef struct {
  tw_attention_sizes sizes;
  tw_attention_blocks blocks;
  tw_index batch_rank;
  const tw_index *batch_shape;  // its product is the batch
  tw_attention_operand q, k, v, mask, out;
  const float *scale;
  tw_index is_causal;
  tw_interrupt *interrupt;  // may be null
} tw_attention_problem;

// A matrix for each head of a group.
typedef struct {
  char *data;
  tw_index head_stride, token_stride;
} tw_attention_rows;

typedef struct {
  tw_attention_blocks blocks;
  tw_index first_row, end_row, keys, depth, value_depth;
  tw_attention_rows q, mask, out;
  const char *k, *v;
  tw_index k_stride, v_stride, mask_key_stride;
  float query_scale, score_scale;  // one of them is 1
  bool is_causal;
  char *scratch;
  tw_interrupt *interrupt;
} tw_attention_part;

// `flags` has the operands' type and the mask's. It is a scalar so that the linker can fold it.
typedef void tw_attention_kernel(const tw_attention_part *, uint32_t flags);

// Does the work items id, id + count, and so on.
void tw_attention_workgroup(const tw_attention_problem *, tw_index id, tw_index count, char *scratch,
                            tw_attention_kernel *, uint32_t flags);

// For the fastest instruction set in `cpu`: its facts, which are null if the library was built without attention,
// and a workgroup with one of its tiles.
const tw_attention_facts *tw_select_attention(uint64_t cpu);
void tw_attention_with_tile(const tw_attention_problem *, tw_index id, tw_index count, char *scratch, tw_index tile,
                            uint32_t flags, uint64_t cpu);

TW_INLINE tw_index tw_attention_bytes(uint32_t element) {
  return element == TW_F32 ? 4 : element == TW_F16 || element == TW_BF16 ? 2 : 1;
}

// Where a kernel keeps each thing in its scratch memory, in floats.
typedef struct {
  tw_index depth, value_depth;  // padded
  tw_index queries, sums, maxima, totals, scores, keys, values, end;
} tw_attention_layout;

TW_INLINE tw_attention_layout tw_lay_out_attention(const tw_attention_blocks *blocks, tw_attention_tile tile) {
  enum { LINE = TW_LINE_OF_FLOATS };
  // An odd number of lines in a row spreads a column of values over all the sets of L1. Tiles may write 3 more sums.
  tw_attention_layout at = {(tw_ceil_div(blocks->depth, LINE) | 1) * LINE,
                            (tw_ceil_div(blocks->value_depth + 3, LINE) | 1) * LINE};
  // Tiles along the depth keep a vector of maxima and one of totals, and the scores of all rows.
  const tw_index rows = tile.along_depth ? blocks->rows * LINE : tw_round_up(blocks->rows, LINE);
  at.sums = at.queries + blocks->rows * at.depth;
  at.maxima = at.sums + blocks->rows * at.value_depth;
  at.totals = at.maxima + rows;
  at.scores = at.totals + rows;
  at.keys = at.scores + (tile.along_depth ? blocks->rows : tile.rows) * tw_round_up(blocks->keys + 3, LINE);
  // Tiles along the depth copy only a last vector that is not whole. In place of values they keep one block's sums.
  at.values = at.keys + blocks->keys * (tile.along_depth ? LINE : at.depth);
  at.end = at.values + (tile.along_depth ? blocks->rows : blocks->keys) * at.value_depth;
  return at;
}

#endif
