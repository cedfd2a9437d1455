// What every operation's planner takes and gives, and the one way of sharing work among threads.
//
// A planner is pure arithmetic on integers, so it gives the same plan on any machine and needs no FPU. It has no
// loop but those that unroll fully: with constant arguments, LLVM then folds it away.
#ifndef TW_PLAN_H
#define TW_PLAN_H

#include "core.h"
#include "problem.h"

typedef enum { TW_ROW_MAJOR, TW_COLUMN_MAJOR, TW_STRIDED, TW_PREPACKED } tw_layout;

typedef enum { TW_BY_DIRECT, TW_BY_STREAMED, TW_BY_PACKED, TW_BY_PREPACKED, TW_BY_DOT } tw_strategy;

// A block size that covers any extent, and that a 32-bit target can add to one.
#define TW_WHOLE ((tw_index)1 << 30)

// No plan needs more scratch memory than this, for each thread.
enum { TW_MOST_SCRATCH = 4 << 20 };

// Estimates count ticks, so that they need no fractions.
enum { TW_TICKS_PER_CYCLE = 1024 };

// A micro-kernel that may be chosen.
typedef struct {
  tw_index m0, n0, k0;
  tw_index atom_m, atom_n, atom_ticks;  // one multiply instruction's share of the tile, and its time on this core
  tw_index along_k;                     // its vectors run along K, and not along N
  tw_index is_matrix_unit;
  tw_index pass_steps;                  // the rows of rhs that its streaming kernel reads at once, or 0 if it has none
  tw_index lhs_size, rhs_size;          // bytes in an element, as it reads them
  tw_index converts_lhs, converts_rhs;  // the operand has another type, which packing widens
  tw_index decodes_rhs;                 // rhs holds 8-bit floats, which the tile widens unless packing does
  tw_index needs_lhs_panels, needs_rhs_panels;
} tw_kernel_facts;

// What the rules decide, or else a measurement.
typedef struct {
  tw_index kernel, strategy;
  tw_index kc, nc;  // the most rows and columns in a block of rhs
  tw_index prefetch_lhs, prefetch_rhs, prefetch_steps;
} tw_choice;

// A choice for these layouts, and for sizes above the least and up to the most. With a KC of 0, the rules fill
// in all but the kernel and the strategy.
typedef struct {
  tw_index lhs_layout, rhs_layout, m_above, m_most, n_above, n_most, k_above, k_most;
  tw_choice choice;
} tw_tuned;

// What all products of the same types have in common on one core.
typedef struct {
  const tw_core *core;
  const tw_kernel_facts *kernels;
  const tw_tuned *tuned;
  tw_index kernel_count, tuned_count;
  tw_index lhs_size, rhs_size, sum_size, out_size;  // bytes in an element
  tw_index converts_sums;                           // the output has another type, so it cannot hold unfinished sums
} tw_facts;

typedef struct {
  tw_index m, n, k, batch;
  tw_index lhs_layout, rhs_layout;
  tw_index threads;           // the most that may work
  tw_index is_interruptible;  // work items must be short enough for Ctrl-C to be seen between them
} tw_request;

typedef struct {
  tw_choice choice;
  // The kernel and all else that is compiled in, as one number. Plans that agree on it run the same code.
  tw_index variant;
  tw_blocks blocks;
  tw_index packs_lhs, packs_rhs;
  tw_index scratch;  // bytes for each thread, from a cache line. More threads never need more
  tw_index items, threads;
  tw_index cycles;  // an estimate for one thread
  tw_index cost;    // by which the kernel was ranked against the others, or 0 if it would not be
  // For people: why it has this kernel, why this strategy, and which of the core's block sizes it took, if any.
  const char *kernel_reason, *reason, *regime;
} tw_plan;

typedef void tw_planner(tw_plan *, const tw_request *, const tw_facts *);

TW_INLINE bool tw_covers_sizes(const tw_tuned *tuned, const tw_request *request) {
  return tuned->m_above < request->m && request->m <= tuned->m_most && tuned->n_above < request->n &&
         request->n <= tuned->n_most && tuned->k_above < request->k && request->k <= tuned->k_most;
}

// Strides count bytes, and `size` is that of an element.
TW_INLINE tw_layout tw_layout_of(tw_index rows, tw_index columns, tw_index down, tw_index across, tw_index size) {
  if (across == size || columns <= 1) return TW_ROW_MAJOR;
  return down == size || rows <= 1 ? TW_COLUMN_MAJOR : TW_STRIDED;
}

// A single column that is contiguous counts as column-major, since any kernel can then read it in place.
TW_INLINE tw_layout tw_rhs_layout_of(tw_index k, tw_index n, tw_index down, tw_index across, tw_index size) {
  return n == 1 && (down == size || k <= 1) ? TW_COLUMN_MAJOR : tw_layout_of(k, n, down, across, size);
}

// Broadcast operands can be so large that an estimate would overflow. It stops here, with room for sums.
#define TW_COUNTLESS ((uint64_t)1 << 59)

TW_INLINE uint64_t tw_times(uint64_t a, uint64_t b) {
  // A branch hint here would keep a wrong guess from folding, unless LLVM runs all of O3.
  if ((a | b) >> 29 == 0) return a * b;
  // On WebAssembly, the usual test for overflow calls a routine for 128 bits.
  if (a && b && __builtin_clzll(a) + __builtin_clzll(b) < 64) return TW_COUNTLESS;
  return a * b < TW_COUNTLESS ? a * b : TW_COUNTLESS;
}

TW_INLINE tw_index tw_cycles_of(uint64_t ticks) {
  return tw_at_most(ticks / TW_TICKS_PER_CYCLE, INTPTR_MAX / 2);
}

// An empty product is planned as the smallest one.
TW_INLINE tw_request tw_at_least_one(tw_request request) {
  request.m = tw_max(request.m, 1), request.n = tw_max(request.n, 1);
  request.k = tw_max(request.k, 1), request.batch = tw_max(request.batch, 1);
  return request;
}

enum {
  // Ctrl-C is seen between work items, and within a tenth of a second if they take a third of that.
  TW_MOST_ITEM_CYCLES = 100000000,
  // With several items each, a thread that is held up delays the others less.
  TW_ITEMS_PER_THREAD = 4,
  TW_MOST_HALVINGS = 4,
};

// How many threads gain more time than it takes to wake them.
TW_INLINE tw_index tw_threads_for(const tw_core *core, tw_index cycles, tw_index most) {
  return cycles < 2 * core->thread_cycles ? 1 : tw_min(most, tw_quotient(cycles, core->thread_cycles));
}

// Nothing prefetches the start of an item, so a short job takes fewer.
TW_INLINE tw_index tw_items_per_thread(const tw_core *core, tw_index cycles, tw_index threads) {
  enum { WAKINGS_PER_ITEM = 16 };
  const tw_index paid_for = tw_quotient(tw_quotient(cycles, threads), WAKINGS_PER_ITEM * core->thread_cycles);
  return tw_min(tw_max(paid_for, 1), TW_ITEMS_PER_THREAD);
}

// Moves factors of two from the `parts` of the longer side to the shorter one, until the pieces are about square.
TW_INLINE tw_index tw_parts_of_shorter(uint64_t longer, uint64_t shorter, tw_index parts) {
  tw_index others = 1;
  TW_UNROLLED
  for (int halving = 0; halving < TW_MOST_HALVINGS; ++halving) {
    if (parts % 2 == 0 && tw_times(longer, 2 * others) < tw_times(shorter, parts)) parts /= 2, others *= 2;
  }
  return others;
}

// Whether the threads end sooner with work in `fewer` items than in `more`, whose last round may be half empty.
TW_INLINE bool tw_ends_sooner(tw_index fewer, tw_index more, tw_index threads) {
  return tw_times(tw_ceil_div(fewer, threads), more) < tw_times(tw_ceil_div(more, threads), fewer);
}

// Into how many equal items to cut a thread's `share` of tiles: the most, from `most` down to `least`, for which
// rounding them up to whole tiles adds little.
TW_INLINE tw_index tw_even_items(tw_index share, tw_index least, tw_index most) {
  TW_UNROLLED
  for (int fewer = 1; fewer < TW_ITEMS_PER_THREAD; ++fewer) {
    if (most > least && tw_round_up(share, most) - share > share / 32) --most;
  }
  return most;
}

// What a work item may be: whole tiles, and at most `most_m` rows. Cutting N into strips of `nc` costs nothing.
typedef struct {
  tw_index m0, n0, most_m, nc;
  // Cutting M prepares rhs again, at this many times the cost of preparing lhs again, as cutting N does.
  tw_index row_cut_cost;
} tw_grain;

// Fills in the threads and the work items of a plan that has its cycles. `slowest_cycles` is what the product may
// take at worst. Items divide the output and never K, so their number changes no bit of the result.
TW_INLINE void tw_split(tw_plan *plan, const tw_request *request, const tw_core *core, tw_grain grain,
                        tw_index slowest_cycles) {
  const tw_index m = request->m, n = request->n, batch = request->batch;
  const tw_index threads = tw_threads_for(core, plan->cycles, request->threads);
  const tw_index fewest =
      tw_max(threads, request->is_interruptible ? tw_ceil_div(slowest_cycles, TW_MOST_ITEM_CYCLES) : 1);
  tw_index items = fewest;
  tw_blocks *blocks = &plan->blocks;
  plan->items = plan->threads = 1;
  blocks->item_batch = batch, blocks->item_m = m, blocks->item_n = n;
  if (items == 1 && m <= grain.most_m) return;

  const tw_index strips = tw_ceil_div(n, grain.nc);
  if (threads > 1) {
    // A batch, or rows in several parts, may need more to come out even.
    const bool is_whole = batch == 1 && m <= grain.most_m;
    const tw_index most = threads * (is_whole ? tw_items_per_thread(core, plan->cycles, threads) : TW_ITEMS_PER_THREAD);
    items = tw_round_up(tw_max(items, tw_min(most, tw_min(batch, most) * tw_min(strips, most))), threads);
  }
  tw_index down = tw_ceil_div(m, grain.most_m);
  const tw_index groups = tw_min(batch, tw_ceil_div(items, down));
  tw_index across = tw_ceil_div(items, groups * down);
  if (across > strips) {
    const tw_index parts = across < 4 << TW_MOST_HALVINGS ? across : tw_round_up(across, 1 << TW_MOST_HALVINGS);
    const tw_index rows = tw_ceil_div(m, down);
    const uint64_t width = tw_times(n, grain.row_cut_cost);
    const tw_index wanted = width >= (uint64_t)rows ? tw_quotient(parts, tw_parts_of_shorter(width, rows, parts))
                                                    : tw_parts_of_shorter(rows, width, parts);
    // Parts are whole tiles, so a side may come to fewer than were wanted. The other side makes up for it.
    across = tw_ceil_div(n, tw_round_up(tw_ceil_div(n, wanted), grain.n0));
    tw_index row_parts = tw_ceil_div(parts, across);
    if (row_parts > 1 &&
        tw_ends_sooner(groups * down * across * (row_parts - 1), groups * down * across * row_parts, threads)) {
      --row_parts;
    }
    const tw_index most_row_parts = tw_ceil_div(rows, grain.m0);
    if (row_parts > most_row_parts) row_parts = most_row_parts, across = tw_ceil_div(parts, row_parts);
    down *= row_parts;
  } else if (threads > 1 && groups * down == 1) {
    const tw_index share = tw_ceil_div(tw_ceil_div(n, grain.n0), threads);
    across = threads * tw_even_items(share, tw_ceil_div(fewest, threads), tw_quotient(across, threads));
  }
  blocks->item_batch = tw_ceil_div(batch, groups);
  blocks->item_m = tw_round_up(tw_ceil_div(m, down), grain.m0);
  blocks->item_n = tw_round_up(tw_ceil_div(n, across), grain.n0);
  plan->items = tw_item_count(blocks, m, n, batch);
  plan->threads = tw_min(threads, plan->items);
}

#endif
