// Software prefetch. A K loop asks for a few lines of the next blocks between runs of its steps: all at once,
// they would fill the queue that its own loads go through.
#ifndef TW_PREFETCH_H
#define TW_PREFETCH_H

#include "basics.h"

enum {
  TW_CACHE_LINE = 64,
  TW_RUN_STEPS = 32,                       // the steps of K between two prefetches of the next blocks
  TW_PREFETCH_BURST = 4 * TW_CACHE_LINE,   // the bytes that are asked for together
  TW_STREAM_AHEAD = 1024,                  // the prefetch distance along a rhs that is read once
  TW_PANEL_AHEAD = 2048,                   // the same along a panel, from L3 into L1
};

// What is left to prefetch of a block: `rows` rows of `length` bytes, `stride` apart, from `offset` in `row`.
// A row has a burst at each `step`.
typedef struct {
  const char *row;
  intptr_t offset, step, length, stride, rows;
  intptr_t rate;  // bursts for each run of K steps
} tw_prefetch_cursor;

// The greatest rate.
enum { TW_MOST_BURSTS_AT_ONCE = 16 };

typedef struct {
  bool next_blocks;  // they and the output are likely to be far from the core, and are brought into L2
  tw_prefetch_cursor lhs, rhs;
  bool fills_l1;  // each step asks for the lines `distance` bytes past its own rhs
  intptr_t distance;
} tw_prefetch_state;

TW_INLINE bool tw_prefetches_blocks(const tw_prefetch_state *prefetch) { return prefetch && prefetch->next_blocks; }

// `size` is a constant. If the bytes straddle one more line, the first was the last of the tile before.
TW_INLINE void tw_fill_l1(const tw_prefetch_state *prefetch, const char *rhs, intptr_t size) {
  if (!prefetch || !prefetch->fills_l1) return;
  TW_UNROLLED
  for (intptr_t offset = (size - 1) % TW_CACHE_LINE; offset < size; offset += TW_CACHE_LINE) {
    __builtin_prefetch(rhs + prefetch->distance + offset, 0, 3);
  }
}

// `size` is a constant.
TW_INLINE void tw_prefetch_lines(const char *start, intptr_t size) {
  TW_UNROLLED
  for (intptr_t offset = 0; offset < size; offset += TW_CACHE_LINE) __builtin_prefetch(start + offset, 0, 2);
}

TW_INLINE void tw_prefetch_bursts(tw_prefetch_cursor *cursor) {
  _Pragma("clang loop unroll(disable)")
  for (intptr_t left = cursor->rate; left > 0 && cursor->rows > 0; --left) {
    tw_prefetch_lines(cursor->row + cursor->offset, TW_PREFETCH_BURST);
    const intptr_t next = cursor->offset + cursor->step, ended = next >= cursor->length;
    cursor->offset = ended ? 0 : next;
    cursor->row += ended ? cursor->stride : 0;
    cursor->rows -= ended;
  }
}

// Starts a run of K steps at `step`, and returns where it ends. With no blocks to prefetch, there is only one.
TW_INLINE intptr_t tw_start_run(tw_prefetch_state *prefetch, intptr_t step, intptr_t steps) {
  if (!tw_prefetches_blocks(prefetch)) return steps;
  tw_prefetch_bursts(&prefetch->lhs);
  tw_prefetch_bursts(&prefetch->rhs);
  return steps - step < 2 * TW_RUN_STEPS ? steps : step + TW_RUN_STEPS;
}

#endif
