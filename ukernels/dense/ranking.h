// Which micro-kernel suits a dense product: a model of each one's time, and the ranking by it.
#ifndef TW_DENSE_RANKING_H
#define TW_DENSE_RANKING_H

#include "plan.h"

enum {
  // Sizes above this one share a kernel, and so compiled code, whatever their edges.
  TW_MOST_RANKED_SIZE = 256,
  // Such sizes are ranked as this one. It has many factors, so that few tiles leave an edge in it.
  TW_LARGE = 6720,
  // The accumulators of a kernel whose vectors run along K have their lanes added up.
  TW_LANE_SUM_CYCLES = 1,
  // For each operand that is packed.
  TW_PACKER_TICKS = 50 * TW_TICKS_PER_CYCLE,
  // For each element that is packed one at a time: into a line, or into a panel, whose loops are shorter.
  TW_GATHER_TICKS = TW_TICKS_PER_CYCLE * 5 / 4,
  TW_PANEL_GATHER_TICKS = TW_TICKS_PER_CYCLE * 9 / 4,
  // For each piece that packing copies apart: a line, or one of the depth in a panel that is not full.
  TW_PIECE_TICKS = 5 * TW_TICKS_PER_CYCLE,
  // Decoding 8-bit floats: in a tile, so many multiplies' time for each atom of rhs, and in packing, for each element.
  TW_DECODING_ATOMS = 2,
  TW_DECODING_TICKS = TW_TICKS_PER_CYCLE / 2,
};

TW_INLINE bool tw_has_rhs_rows(const tw_request *request) {
  return request->rhs_layout == TW_ROW_MAJOR || (request->rhs_layout == TW_COLUMN_MAJOR && request->n == 1);
}

TW_INLINE bool tw_reads_rhs_in_place(const tw_request *request, const tw_kernel_facts *kernel) {
  if (request->rhs_layout == TW_PREPACKED) return true;
  const bool suits = kernel->along_k ? request->rhs_layout == TW_COLUMN_MAJOR : tw_has_rhs_rows(request);
  return suits && !kernel->converts_rhs && !kernel->needs_rhs_panels;
}

// Whether a lhs that is packed keeps its rows apart. Otherwise it is packed into panels.
TW_INLINE bool tw_packs_lhs_as_rows(tw_index lhs_layout, const tw_kernel_facts *kernel) {
  return kernel->along_k || (lhs_layout == TW_ROW_MAJOR && !kernel->needs_lhs_panels);
}

// Whether tiles may ask for their next steps of rhs. A matrix unit has no time between steps to do so.
TW_INLINE bool tw_may_prefetch_steps(const tw_core *core, const tw_kernel_facts *kernel) {
  return core->prefetches_steps && !kernel->is_matrix_unit;
}

// Whether the kernel gives the right result with this strategy.
TW_INLINE bool tw_allows(const tw_request *request, const tw_kernel_facts *kernel, tw_strategy strategy) {
  if (request->rhs_layout == TW_PREPACKED) return strategy == TW_BY_PREPACKED && !kernel->along_k;
  if (kernel->along_k) return strategy == TW_BY_DOT;
  // A matrix unit takes too long to start for blocks of a few steps.
  if (strategy == TW_BY_STREAMED) return tw_has_rhs_rows(request) && !kernel->is_matrix_unit;
  if (strategy == TW_BY_DIRECT) return tw_reads_rhs_in_place(request, kernel);
  return strategy == TW_BY_PACKED;
}

TW_INLINE uint64_t tw_rhs_bytes(const tw_request *request, const tw_facts *facts) {
  return tw_times(request->n, request->k) * facts->rhs_size;
}

// Whether an operand is likely to come from memory. Other cores have their share of L3.
TW_INLINE bool tw_is_far(uint64_t bytes, const tw_core *core) { return bytes >= (uint64_t)tw_l3(core) / 2; }

TW_INLINE bool tw_is_scalar(const tw_kernel_facts *kernel) { return kernel->n0 * kernel->k0 == 1; }

// One step of K in a tile of down×across atoms.
TW_INLINE uint64_t tw_step_ticks(const tw_core *core, const tw_kernel_facts *kernel, tw_index down, tw_index across) {
  // The address of a row of lhs that has no register is loaded at each step.
  uint32_t loads = down + across + tw_max(down - core->row_registers, 0);
  // Whole vectors of both operands in place are seldom aligned, and then take two loads each.
  if (kernel->along_k) loads *= 2;
  const uint32_t load_ticks = loads * ((uint32_t)TW_TICKS_PER_CYCLE / (uint32_t)core->loads);
  // A step waits for the latency of the last. A thin tile hides half of that in a second set of accumulators, and a
  // scalar one, which has no mask to apply, hides more.
  const tw_index exposed = tw_is_scalar(kernel) ? TW_TICKS_PER_CYCLE * 5 / 16 : TW_TICKS_PER_CYCLE / 2;
  const uint64_t fewest = tw_max(load_ticks, core->latency * exposed);
  // A 16-bit element of lhs is broadcast and widened, which shows if a single atom of 256 bits uses it.
  const bool widens_each = across == 1 && kernel->lhs_size == 2 && kernel->k0 == 1 && kernel->atom_n == 8;
  const bool decodes = kernel->decodes_rhs && !kernel->converts_rhs;
  const tw_index atoms = (down + decodes * TW_DECODING_ATOMS) * across;
  const uint64_t multiply_ticks = (uint64_t)atoms * (kernel->atom_ticks + widens_each * TW_TICKS_PER_CYCLE);
  // Loads and the loop are never quite free, so a squarer tile wins a tie.
  return (multiply_ticks > fewest ? multiply_ticks : fewest) + load_ticks / 10;
}

// Of an m×n product: the ticks for each step of K, and those that its tiles take apart from their steps.
typedef struct {
  uint64_t step, rest;
} tw_tile_ticks;

TW_INLINE tw_tile_ticks tw_ticks_of_tiles(const tw_core *core, const tw_kernel_facts *kernel, tw_index m, tw_index n) {
  const tw_index m0 = kernel->m0, n0 = kernel->n0;
  const tw_index down = tw_quotient(m, m0), across = tw_quotient(n, n0), rows = m - down * m0,
                 columns = n - across * n0;
  const tw_index all_down = down + (rows > 0), all_across = across + (columns > 0);
  uint64_t tiles = tw_times(all_down, all_across);
  if (kernel->along_k) {
    const uint64_t cycles = core->tile_cycles / 2 + TW_LANE_SUM_CYCLES * m0 * n0;
    return (tw_tile_ticks){tw_times(tiles, tw_step_ticks(core, kernel, m0, n0)),
                           tw_times(tiles, cycles * TW_TICKS_PER_CYCLE)};
  }
  const tw_index atoms_down = tw_ceil_div(m0, kernel->atom_m), atoms_across = tw_ceil_div(n0, kernel->atom_n);
  uint64_t step = tw_times(tw_times(down, across), tw_step_ticks(core, kernel, atoms_down, atoms_across)), edges = 0;
  if (rows) {
    // The tiles for the last rows are a power of two high, and take a longer way through the kernel.
    const tw_index height = tw_min(tw_power_of_two_from(rows), m0);
    step += tw_times(across, tw_step_ticks(core, kernel, tw_ceil_div(height, kernel->atom_m), atoms_across));
    edges += all_across;
  }
  if (columns) {
    // The last columns go out through memory, a row at a time, which takes as long to start as a tile.
    const uint64_t each = tw_step_ticks(core, kernel, atoms_down, tw_ceil_div(columns, kernel->atom_n));
    // With two heights of tile, neither may divide K to hide its latency. That tells if all tiles are edges.
    const tw_index latency = down && rows && !across ? core->latency * TW_TICKS_PER_CYCLE : 0;
    step += tw_times(all_down, tw_max(each, latency));
    // Their masked loads cost more in wider vectors, which cross more boundaries.
    step += tw_times(all_down, kernel->atom_n * kernel->rhs_size * TW_TICKS_PER_CYCLE / 256);
    edges += m, tiles += all_down;
  }
  // Sums that are stored one at a time cost more than a vector's edge.
  if (tw_is_scalar(kernel)) edges += tiles / 2 + 1;
  const uint64_t cycles = tw_times(tiles, core->tile_cycles) + tw_times(edges, core->edge_cycles);
  return (tw_tile_ticks){step, tw_times(cycles, TW_TICKS_PER_CYCLE)};
}

// For each element that is packed a vector at a time.
TW_INLINE tw_index tw_copying_ticks(const tw_core *core, tw_index size) {
  return tw_quotient(size * TW_TICKS_PER_CYCLE, core->bytes_per_cycle);
}

// What packing adds to that for each element of rhs, if it decodes 8-bit floats.
TW_INLINE tw_index tw_decoding_ticks(const tw_kernel_facts *kernel) {
  return kernel->decodes_rhs && kernel->converts_rhs ? TW_DECODING_TICKS : 0;
}

// Packs k of the depth in so many `lines`, the rows of lhs or the columns of rhs, and `each` of them to a panel.
TW_INLINE uint64_t tw_packing_ticks(const tw_kernel_facts *kernel, tw_index lines, tw_index each, tw_index k,
                                    uint64_t ticks_of_line) {
  const uint64_t pieces = kernel->along_k ? lines : (uintptr_t)lines % each ? k : 0;
  return lines * ticks_of_line + pieces * TW_PIECE_TICKS + TW_PACKER_TICKS;
}

// A column is packed an element at a time, with a transpose of four steps, or along memory.
TW_INLINE uint64_t tw_column_ticks(const tw_request *request, const tw_core *core, const tw_kernel_facts *kernel,
                                   tw_index k) {
  if (kernel->along_k) return (uint64_t)k * TW_GATHER_TICKS;
  if (request->rhs_layout == TW_ROW_MAJOR) {
    // Packing interleaves vectors only for steps of up to 64 bits.
    if (kernel->k0 * kernel->rhs_size > 8) return (uint64_t)k * TW_PANEL_GATHER_TICKS;
    // A row of a panel takes a cycle, however narrow it is.
    return (uint64_t)k * tw_max(tw_copying_ticks(core, kernel->rhs_size), tw_quotient(TW_TICKS_PER_CYCLE, kernel->n0));
  }
  if (request->rhs_layout == TW_STRIDED || k < 4) return (uint64_t)k * TW_PANEL_GATHER_TICKS;
  return (uint64_t)tw_round_up(k, 4) * TW_TICKS_PER_CYCLE / 2;
}

// Whether the tile's streaming kernel suits these layouts. It leaves all prefetching to the hardware.
TW_INLINE bool tw_may_stream(const tw_request *request, const tw_core *core, const tw_kernel_facts *kernel) {
  return kernel->pass_steps && !core->prefetches_steps && request->rhs_layout == TW_ROW_MAJOR &&
         (!kernel->converts_lhs || request->lhs_layout == TW_ROW_MAJOR) && !kernel->converts_rhs;
}

// For each byte of a rhs that is streamed. One pass is best, and from memory two lines of a row at a time.
TW_INLINE tw_index tw_streaming_ticks(const tw_request *request, const tw_facts *facts, const tw_kernel_facts *kernel) {
  enum { PASS_TICKS = TW_TICKS_PER_CYCLE / 256 };
  const tw_core *core = facts->core;
  if (request->m > core->streamed_rows || request->rhs_layout != TW_ROW_MAJOR) return 0;
  tw_index ticks = tw_ceil_div(request->m, kernel->m0) * PASS_TICKS;
  if (request->m <= core->memory_bound_rows && tw_is_far(tw_rhs_bytes(request, facts), core)) {
    ticks += tw_max(kernel->n0 * kernel->rhs_size - 2 * TW_CACHE_LINE, 0) * PASS_TICKS / TW_CACHE_LINE;
  }
  return ticks;
}

TW_INLINE tw_index tw_size_class(tw_index size) { return size <= TW_MOST_RANKED_SIZE ? size : TW_LARGE; }
TW_INLINE tw_index tw_ranked_depth(tw_index k) { return tw_min(k, 1 << 20); }

// The ticks of a product of this class of sizes, with the packing that the kernel cannot do without. The request's
// sizes are at least 1.
TW_INLINE uint64_t tw_cost(const tw_request *request, const tw_facts *facts, const tw_kernel_facts *kernel) {
  const tw_core *core = facts->core;
  // Weights are packed before any M is known. With one row, the time goes with the size of the panels; with many,
  // with the multiplies.
  const bool is_prepacked = request->rhs_layout == TW_PREPACKED;
  const tw_index m = is_prepacked ? TW_LARGE : tw_size_class(request->m), n = tw_size_class(request->n);
  const tw_index k = is_prepacked ? TW_LARGE : tw_ranked_depth(request->k);
  const tw_tile_ticks tiles = tw_ticks_of_tiles(core, kernel, m, n);
  const uint64_t multiplying = tw_times(tiles.step, tw_ceil_div(k, kernel->k0));
  // A thin tile would widen narrow weights too often, so it gets no credit for their size.
  const bool is_thin = kernel->m0 <= core->memory_bound_rows;
  if (is_prepacked) {
    // With few columns, how well the tile fits them counts for much more than their size.
    enum { FIT_WEIGHT = 64 };
    const tw_index size = is_thin ? tw_max(kernel->lhs_size, kernel->rhs_size) : kernel->rhs_size;
    return tw_times(multiplying, n < core->small_size ? FIT_WEIGHT + size : size);
  }

  uint64_t ticks = multiplying + tiles.rest;
  const bool packs_rhs = !tw_reads_rhs_in_place(request, kernel);
  if (packs_rhs) {
    ticks += tw_packing_ticks(kernel, n, kernel->n0, k, tw_column_ticks(request, core, kernel, k));
    ticks += (uint64_t)n * k * tw_decoding_ticks(kernel);
  } else {
    ticks += (uint64_t)n * k * facts->rhs_size * tw_streaming_ticks(request, facts, kernel);
    // Below 512 bits, a masked load of 16-bit elements is a branch for each lane.
    if (kernel->rhs_size == 2 && !kernel->along_k && kernel->atom_n < 16 && (uintptr_t)n % kernel->atom_n) {
      ticks += (uint64_t)tw_ceil_div(m, kernel->m0) * k * kernel->atom_n * TW_TICKS_PER_CYCLE;
    }
  }
  // Short lines of narrow elements are loaded one element at a time: see dense/dot.h.
  if (kernel->along_k && k < kernel->k0 && kernel->rhs_size < 4) ticks += tw_times(tiles.step, k);
  const uint64_t row_ticks = (uint64_t)k * tw_copying_ticks(core, kernel->lhs_size);
  if (request->lhs_layout == TW_ROW_MAJOR) {
    if (kernel->converts_lhs || (!kernel->along_k && (uintptr_t)k % kernel->k0)) {
      ticks += m * (row_ticks + core->edge_cycles * TW_TICKS_PER_CYCLE) + TW_PACKER_TICKS;
    }
  } else if (kernel->along_k) {
    ticks += tw_packing_ticks(kernel, m, 1, k, (uint64_t)k * TW_GATHER_TICKS);
  } else if (packs_rhs || kernel->converts_lhs) {
    const bool gathers = request->lhs_layout == TW_STRIDED;
    ticks += tw_packing_ticks(kernel, m, kernel->m0, k, gathers ? (uint64_t)k * TW_PANEL_GATHER_TICKS : row_ticks);
  }
  return ticks;
}

// Vectors along K pay only if those along N would be half empty, or would need a transposed rhs packed for few rows.
TW_INLINE bool tw_is_candidate(const tw_request *request, const tw_core *core, const tw_kernel_facts *kernel) {
  if (!kernel->along_k) return true;
  const bool is_transposed = request->rhs_layout == TW_COLUMN_MAJOR &&
                             request->m <= (request->lhs_layout == TW_ROW_MAJOR ? core->dot_rows : core->streamed_rows);
  // Whichever way a strided rhs lies, the cache lines of a short column stay in L1 for the next.
  const bool is_gathered =
      request->rhs_layout == TW_STRIDED && request->m <= core->memory_bound_rows && request->k <= core->small_size;
  return (request->n <= core->dot_columns || is_transposed || is_gathered) &&
         tw_allows(request, kernel, TW_BY_DOT);
}

typedef struct {
  tw_index kernel;
  uint64_t cost;
} tw_ranked;

// Start with TW_UNRANKED, `tw_consider` each kernel in turn, and ask for `tw_winner`. The first of equals wins.
typedef struct {
  tw_ranked best;
  bool is_best_along_k;
  // The kernel of large products: its ticks for so many multiplies, and its cost for this product.
  tw_ranked main;
  uint64_t main_ticks, main_multiplies;
} tw_ranking;
#define TW_UNRANKED ((tw_ranking){.best = {0, UINT64_MAX}, .main_ticks = 1})

// Whether its multiplies alone take longer than the best kernel so far, and than the main one on large products.
// That rules out the older instruction sets for a few cycles each.
TW_INLINE bool tw_is_outrun(const tw_ranking *ranking, const tw_request *request, const tw_kernel_facts *kernel) {
  const uint64_t atom_multiplies = kernel->atom_m * kernel->atom_n * kernel->k0;
  if (kernel->along_k || request->rhs_layout == TW_PREPACKED) return false;
  if (kernel->atom_ticks * ranking->main_multiplies <= ranking->main_ticks * atom_multiplies) return false;
  const uint64_t multiplies =
      (uint64_t)tw_size_class(request->m) * tw_size_class(request->n) * tw_ranked_depth(request->k);
  return tw_times(multiplies, kernel->atom_ticks) > tw_times(ranking->best.cost, atom_multiplies);
}

TW_INLINE void tw_consider(tw_ranking *ranking, const tw_request *request, const tw_facts *facts,
                           const tw_kernel_facts *kernel, tw_index number) {
  if (!tw_is_candidate(request, facts->core, kernel) || tw_is_outrun(ranking, request, kernel)) return;
  const tw_ranked this = {number, tw_cost(request, facts, kernel)};
  if (this.cost < ranking->best.cost) ranking->best = this, ranking->is_best_along_k = kernel->along_k;
  if (kernel->along_k) return;
  const tw_index down = tw_ceil_div(kernel->m0, kernel->atom_m), across = tw_ceil_div(kernel->n0, kernel->atom_n);
  const uint64_t ticks = tw_step_ticks(facts->core, kernel, down, across),
                 multiplies = kernel->m0 * kernel->n0 * kernel->k0;
  const uint64_t own = ticks * ranking->main_multiplies, mains = ranking->main_ticks * multiplies;
  if (own < mains || (own == mains && this.cost < ranking->main.cost)) {
    ranking->main = this, ranking->main_ticks = ticks, ranking->main_multiplies = multiplies;
  }
}

TW_INLINE tw_ranking tw_rank(const tw_request *request, const tw_facts *facts) {
  tw_ranking ranking = TW_UNRANKED;
  TW_UNROLLED
  for (tw_index number = 0; number < facts->kernel_count; ++number) {
    tw_consider(&ranking, request, facts, &facts->kernels[number], number);
  }
  return ranking;
}

// Each further kernel in use costs a compile, or adds to a program. So a product takes the main kernel, that of large
// products, unless another saves a good part of its time.
TW_INLINE tw_ranked tw_winner(const tw_ranking *ranking, const tw_request *request, const tw_core *core) {
  const bool has_rows = request->lhs_layout == TW_ROW_MAJOR;
  // Any gain counts for the shapes that come again and again: small ones, batches, and few or very many rows by
  // weights.
  const tw_index longest = tw_max(tw_max(request->m, request->n), request->k);
  const bool is_small = longest <= core->small_size;
  const bool has_few_rows = request->m <= (has_rows ? core->streamed_rows : core->memory_bound_rows);
  const bool is_tall = has_rows && request->m > core->tall_rows;
  const bool takes_any_gain = is_small || request->batch > 1 || has_few_rows || is_tall || ranking->is_best_along_k;
  // Each layout of lhs has code of its own, and the others are rare. A long product repays it sooner.
  const uint64_t cost = ranking->main.cost, rare_gain = longest > core->tall_rows ? cost / 5 : cost / 2,
                 least_gain = has_rows ? cost / TW_WHOLE_SHARE * core->least_gain_share : rare_gain;
  if (takes_any_gain || request->rhs_layout == TW_PREPACKED || ranking->best.cost + least_gain < cost) {
    return ranking->best;
  }
  return ranking->main;
}

// Whether a kernel can read the weights that were packed for `owner`: as they are, or widened a block at a time.
TW_INLINE bool tw_shares_panels(const tw_kernel_facts *kernel, const tw_kernel_facts *owner) {
  return !kernel->along_k && kernel->n0 == owner->n0 && kernel->k0 == owner->k0 &&
         (kernel->rhs_size == owner->rhs_size || !owner->converts_rhs);
}

// A tile that widens weights in its registers does so again for each M0 rows. With many, once in scratch is less.
TW_INLINE tw_index tw_reader_of_panels(const tw_request *request, const tw_facts *facts, tw_index owner) {
  const tw_core *core = facts->core;
  const tw_kernel_facts *panels = &facts->kernels[owner];
  const tw_index m = tw_size_class(request->m);
  // Wider blocks take more of the caches, which eats up a small gain. With very many rows they win a tie, since no
  // conversion is quite free.
  const uint64_t own_ticks = tw_ticks_of_tiles(core, panels, m, panels->n0).step;
  tw_ranked best = {owner, m > core->medium_rows ? own_ticks + own_ticks / 128 : own_ticks - own_ticks / 32};
  TW_UNROLLED
  for (tw_index number = 0; number < facts->kernel_count; ++number) {
    const tw_kernel_facts *kernel = &facts->kernels[number];
    if (kernel->rhs_size <= panels->rhs_size || !tw_shares_panels(kernel, panels)) continue;
    const tw_index widening = tw_copying_ticks(core, kernel->rhs_size) + tw_decoding_ticks(kernel);
    const uint64_t ticks = tw_ticks_of_tiles(core, kernel, m, kernel->n0).step + kernel->n0 * kernel->k0 * widening;
    if (ticks < best.cost) best = (tw_ranked){number, ticks};
  }
  return best.kernel;
}

#endif
