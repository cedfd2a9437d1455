// From a case to its plan, and from the plan to the loops. These are not entry points.
#include "dense/compiled.h"

#include "dense/ranking.h"
#include "select.h"

// An addend that is not a matrix of sums is converted into one, in scratch memory, up to this much at a time.
enum { ADDEND_BYTES = 256 << 10 };

TW_INLINE tw_ranked winner(const tw_request *request, const tw_facts *facts) {
  const tw_ranking ranking = tw_rank(request, facts);
  return tw_winner(&ranking, request, facts->core);
}

// Each kernel adds to the code and to the time to compile, so one for M = 1 or N = 1 must be 1.5 times as fast as
// the main one.
TW_INLINE tw_index kernel_for_vector(const tw_request *request, const tw_facts *facts, tw_index main) {
  const tw_ranked found = winner(request, facts);
  if (facts->kernels[found.kernel].along_k != facts->kernels[main].along_k) return found.kernel;
  return 2 * tw_cost(request, facts, &facts->kernels[main]) > 3 * found.cost ? found.kernel : main;
}

// Compiled code has one kernel for its weights. So they are stored wider, if that saves enough time at a known M.
TW_INLINE tw_index kernel_for_weights(const tw_request *request, const tw_facts *facts, tw_index owner) {
  const tw_index reader = tw_reader_of_panels(request, facts, owner);
  const tw_kernel_facts *narrow = &facts->kernels[owner], *wide = &facts->kernels[reader];
  const uint64_t ticks = tw_ticks_of_tiles(facts->core, narrow, TW_LARGE, TW_LARGE).step;
  const uint64_t least_gain = ticks / TW_WHOLE_SHARE * facts->core->least_gain_share;
  return tw_ticks_of_tiles(facts->core, wide, TW_LARGE, TW_LARGE).step + least_gain < ticks ? reader : owner;
}

TW_INLINE tw_index known_or(tw_index known, tw_index otherwise) { return known == TW_UNKNOWN ? otherwise : known; }

void tw_choose_kernels(tw_kernel_set *set, const tw_request *known, const tw_facts *facts) {
  tw_request large = *known;
  large.m = known_or(known->m, TW_LARGE), large.n = known_or(known->n, TW_LARGE),
  large.k = known_or(known->k, TW_LARGE);
  large.batch = known_or(known->batch, 2);
  large = tw_at_least_one(large);
  tw_index main = winner(&large, facts).kernel;
  if (known->rhs_layout == TW_PREPACKED && known->m != TW_UNKNOWN) main = kernel_for_weights(&large, facts, main);
  *set = (tw_kernel_set){main, main, main};
  if (known->rhs_layout == TW_PREPACKED) return;
  tw_request row = large, column = large;
  row.m = column.n = 1;
  if (known->m == TW_UNKNOWN) set->one_row = kernel_for_vector(&row, facts, main);
  if (known->n == TW_UNKNOWN) set->one_column = kernel_for_vector(&column, facts, main);
}

// The problem with all that the case knows of it as constants.
TW_INLINE tw_problem restated(const tw_problem *given, const tw_case *c) {
  tw_problem p = {.lhs = given->lhs, .rhs = given->rhs, .out = given->out, .reduce_count = 1};
#define TAKE(member) p.member = known_or(c->known.member, given->member)
  TAKE(m), TAKE(n), TAKE(k), TAKE(batch);
  TAKE(lhs_stride_m), TAKE(lhs_stride_k), TAKE(rhs_stride_k), TAKE(rhs_stride_n), TAKE(addend_stride_m),
      TAKE(out_stride_m);
  TAKE(lhs_stride_batch), TAKE(rhs_stride_batch), TAKE(addend_stride_batch), TAKE(out_stride_batch);
#undef TAKE
  if (c->has_addend) p.addend = given->addend;
  tw_copy_epilogue(&p.epilogue, &given->epilogue, c->flags);
  return p;
}

// Where weights of these sizes lie, once they are packed at `p->rhs`.
TW_INLINE void find_panels(tw_problem *p, const tw_case *c) {
  const tw_kernel_facts *kernel = c->facts->kernels;
  p->rhs += c->records_permission ? TW_CACHE_LINE : c->weights_offset;
  p->rhs_stride_n = tw_round_up(p->k, kernel->k0) * kernel->rhs_size;
  p->rhs_stride_batch = tw_round_up(p->n, kernel->n0) * p->rhs_stride_n;
}

TW_INLINE tw_request request_for(const tw_problem *p, const tw_case *c, tw_index threads) {
  return (tw_request){p->m, p->n, p->k, p->batch, c->lhs_layout, c->rhs_layout, .threads = threads};
}

TW_INLINE bool runs_on(uint64_t cpu, const tw_case *c) {
  return tw_has_all(cpu, (uint64_t)c->needs_high << 32 | (uint32_t)c->needs_low);
}

TW_INLINE bool is_static(const tw_case *c) {
  return c->known.m != TW_UNKNOWN && c->known.n != TW_UNKNOWN && c->known.k != TW_UNKNOWN;
}

TW_INLINE tw_plan plan_for(const tw_problem *p, const tw_case *c, tw_index threads) {
  const tw_request request = request_for(p, c, threads);
  tw_plan plan;
  tw_plan_dense(&plan, &request, c->facts);
  return plan;
}

// The converted addend follows the plan's own scratch memory.
TW_INLINE tw_index with_addend(tw_index scratch, tw_index rows, tw_index columns, const tw_case *c) {
  if (!c->convert_addend) return scratch;
  return tw_round_up(scratch, TW_CACHE_LINE) +
         tw_at_most(tw_times(tw_times(rows, columns), c->facts->sum_size), ADDEND_BYTES);
}

// Enough for this case on any CPU, at these sizes and at smaller ones, and at least `others`.
tw_index tw_case_scratch(const tw_problem *given, tw_index others, uint64_t cpu, const tw_case *c) {
  const tw_problem p = restated(given, c);
  if ((c->leaves_one_row && p.m <= 1) || (c->leaves_one_column && p.n <= 1)) return others;
  tw_index bytes;
  if (is_static(c)) {
    const tw_plan plan = plan_for(&p, c, 1);
    bytes = with_addend(plan.scratch, p.m, tw_min(p.n, plan.blocks.nc), c);
  } else {
    const tw_request request = tw_at_least_one(request_for(&p, c, 1));
    bytes = with_addend(tw_dense_scratch_bound(&request, c->facts, c->known.k != TW_UNKNOWN), request.m, request.n, c);
  }
  return tw_max(others, bytes ? bytes + TW_CACHE_LINE : 0);
}

// Kernels add only a matrix of sums, so any other addend is turned into one, a block at a time.
TW_INLINE void convert_and_multiply(tw_problem p, const tw_variant *v, const tw_case *c, tw_index index,
                                    tw_item item, char *scratch, char *converted) {
  enum { FEWEST_TILES_DOWN = 8 };
  const tw_index m0 = c->facts->kernels->m0, n0 = c->facts->kernels->n0,
                 most_sums = tw_quotient(ADDEND_BYTES, v->sum_size);
  const tw_index width =
      tw_min(tw_min(item.columns, p.blocks.nc), tw_quotient(most_sums, FEWEST_TILES_DOWN * m0 * n0) * n0);
  const tw_index height = tw_quotient(most_sums, width * m0) * m0, row_stride = p.addend_stride_m;
  const char *addend = p.addend + index * p.addend_stride_batch;
  p.addend_stride_batch = 0, p.addend_stride_m = width * v->sum_size;
  TW_ROLLED
  for (tw_index row = item.row; row < item.row + item.rows; row += height) {
    TW_ROLLED
    for (tw_index column = item.column; column < item.column + item.columns; column += width) {
      const tw_index rows = tw_min(height, item.row + item.rows - row),
                     columns = tw_min(width, item.column + item.columns - column);
      c->convert_addend(converted, p.addend_stride_m, addend + row * row_stride + column * c->addend_step, row_stride,
                        c->addend_step, rows, columns, 1, 1);
      p.addend = (const char *)((uintptr_t)converted - row * p.addend_stride_m - column * v->sum_size);
      tw_multiply_region(&p, v, index, row, column, rows, columns, scratch);
    }
  }
}

// One copy of the loops. It has code for both values of any bit of `variant` that is not constant.
TW_INLINE void run(tw_problem p, const tw_plan *plan, tw_index variant, tw_index id, tw_index count, char *scratch,
                   const tw_case *c) {
  p.blocks = plan->blocks;
  if (!c->convert_addend) return tw_dense_workgroup(&p, id, count, scratch, c->facts, c->code, variant, c->flags);
  const tw_variant v = tw_specialise_dense(&p, c->facts, c->code, variant, c->flags);
  tw_item item;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_item(&item, &p, number); number += count) {
    TW_ROLLED
    for (tw_index index = item.first; index < item.end; ++index) {
      convert_and_multiply(p, &v, c, index, item, scratch, scratch + tw_round_up(plan->scratch, TW_CACHE_LINE));
    }
  }
}

// The plan's variant, worked out anew so that LLVM sees which bits are the same for all plans.
TW_INLINE tw_index variant_with(bool short_k, const tw_request *request, const tw_facts *facts) {
  const tw_index of_long_k = tw_dense_variant(request, facts, request->rhs_layout == TW_PREPACKED ? TW_BY_PREPACKED
                                                              : facts->kernels->along_k           ? TW_BY_DOT
                                                                                                  : TW_BY_PACKED);
  const bool may_be_short =
      tw_allows(request, facts->kernels, TW_BY_DIRECT) || tw_allows(request, facts->kernels, TW_BY_STREAMED);
  return may_be_short && short_k ? tw_dense_variant(request, facts, TW_BY_STREAMED) : of_long_k;
}

// The plan for known sizes. Only its work items depend on the threads, so all the rest folds to constants.
TW_INLINE tw_plan static_plan(const tw_problem *p, const tw_case *c, tw_index threads) {
  tw_plan plan = plan_for(p, c, 1);
  const tw_blocks shared = plan_for(p, c, threads).blocks;
  plan.blocks.item_batch = shared.item_batch, plan.blocks.item_m = shared.item_m, plan.blocks.item_n = shared.item_n;
  return plan;
}

TW_INLINE int32_t plan_and_run(const tw_problem *given, tw_index id, tw_index count, char *scratch, const tw_case *c) {
  const tw_facts *facts = c->facts;
  tw_problem p = restated(given, c);
  if (c->rhs_layout == TW_PREPACKED) find_panels(&p, c);
  const tw_request request = tw_at_least_one(request_for(&p, c, count));
  const tw_plan plan = is_static(c) ? static_plan(&p, c, count) : plan_for(&p, c, count);
  if ((plan.scratch || c->convert_addend) && !scratch) return TW_NO_SCRATCH;
  scratch += -(uintptr_t)scratch % TW_CACHE_LINE;

  // A test in each step of K would cost too much, so tiles that prefetch their steps have a copy of their own. Where
  // all packed blocks go to that one, the other needs no packing.
  const bool short_k = plan.variant & TW_SHORT_K;
  const bool has_steps = tw_may_prefetch_steps(facts->core, facts->kernels) && !facts->kernels->along_k;
  const bool steps_take_packed = has_steps && tw_allows(&request, facts->kernels, TW_BY_DIRECT);
  if (tw_may_stream(&request, facts->core, facts->kernels) && plan.variant & TW_STREAMING_KERNEL) {
    run(p, &plan, variant_with(true, &request, facts) | TW_STREAMING_KERNEL, id, count, scratch, c);
  } else if (has_steps && (plan.choice.prefetch_steps || (steps_take_packed && !short_k))) {
    run(p, &plan, variant_with(short_k, &request, facts) | TW_PREFETCHES_STEPS, id, count, scratch, c);
  } else {
    run(p, &plan, variant_with(short_k || steps_take_packed, &request, facts), id, count, scratch, c);
  }
  return TW_DONE;
}

TW_INLINE bool takes_sizes(const tw_problem *p, const tw_case *c) {
  if ((c->leaves_one_row && p->m == 1) || (c->leaves_one_column && p->n == 1)) return false;
  return known_or(c->known.m, p->m) == p->m && known_or(c->known.n, p->n) == p->n;
}

// A tw_part, once its last argument is a constant.
int32_t tw_run_case(const tw_problem *p, tw_index id, tw_index count, char *scratch, uint64_t cpu, const tw_case *c) {
  if (p->m <= 0 || p->n <= 0 || p->batch <= 0) return TW_DONE;
  bool takes = runs_on(cpu, c) && takes_sizes(p, c);
  if (c->needs_permission) {
    // Weights that were packed for this kernel suit no other.
    if (c->records_permission) takes = takes && *p->rhs;
    if (takes && !tw_has_permission()) {
      if (c->records_permission) return TW_NO_PERMISSION;
      takes = false;
    }
  }
  if (takes || !c->next) return plan_and_run(p, id, count, scratch, c);
  // With a copy, only this branch has to keep the problem in memory.
  const tw_problem copy = *p;
  return c->next(&copy, id, count, scratch, cpu);
}

// Does one product whose output is its sums, if its operands fit in L1 and their panels on the stack. It is then one
// block, so there is nothing to plan, and the code is short enough to inline into a loop.
int32_t tw_run_if_small(const tw_problem *given, const tw_case *c) {
  const tw_facts *facts = c->facts;
  const tw_kernel_facts *kernel = facts->kernels;
  const tw_problem p = restated(given, c);
  const tw_index most = tw_quotient(tw_l1(facts->core), tw_max(facts->lhs_size, facts->rhs_size));
  if ((uintptr_t)(p.m | p.n | p.k) > (uintptr_t)most || (uint64_t)(p.m + p.n) * p.k > (uint64_t)most) return false;

  const tw_request request = request_for(&p, c, 1);
  tw_index variant = (variant_with(true, &request, facts) & ~TW_PACKS_LHS_ROWS) | TW_SHORT_K;
  // Rows would take too much of the stack.
  if (kernel->converts_lhs || (kernel->along_k ? c->lhs_layout != TW_ROW_MAJOR : kernel->k0 > 1)) {
    variant |= TW_PACKS_LHS_PANELS;
  }
  const tw_index depth = tw_round_up(p.k, kernel->k0);
  const tw_index rhs_bytes = variant & TW_PACKS_RHS ? depth * tw_round_up(p.n, kernel->n0) * kernel->rhs_size : 0;
  const tw_index lhs_bytes = variant & TW_PACKS_LHS_PANELS ? depth * kernel->m0 * kernel->lhs_size : 0;
  const tw_plan whole = {.blocks = {.item_batch = 1,
                                    .item_m = p.m,
                                    .item_n = p.n,
                                    .mc = kernel->m0,
                                    .lhs_offset = tw_round_up(rhs_bytes, TW_CACHE_LINE)}};
  if (whole.blocks.lhs_offset + lhs_bytes > TW_STACK_BYTES) return false;
  _Alignas(TW_CACHE_LINE) char scratch[TW_STACK_BYTES];
  run(p, &whole, variant | TW_ONE_BLOCK, 0, 1, scratch, c);
  return true;
}

// A tw_packer, once its last two arguments are constants. Constants do not reach one that only some plans call.
void tw_pack_operand(char *panels, tw_index panel_stride, const char *from, tw_index row_stride, tw_index depth_stride,
                     tw_index rows, tw_index depth, tw_index height, tw_index K0, tw_index is_lhs, const tw_case *c) {
  const tw_kernel_facts *kernel = c->facts->kernels;
  const bool keeps_rows = is_lhs ? tw_packs_lhs_as_rows(c->lhs_layout, kernel) : kernel->along_k;
  height = keeps_rows ? 1 : is_lhs ? kernel->m0 : kernel->n0;
  K0 = kernel->along_k ? 1 : kernel->k0;
  row_stride = known_or(is_lhs ? c->known.lhs_stride_m : c->known.rhs_stride_n, row_stride);
  depth_stride = known_or(is_lhs ? c->known.lhs_stride_k : c->known.rhs_stride_k, depth_stride);
  (is_lhs ? c->code->pack_lhs : c->code->pack_rhs)(panels, panel_stride, from, row_stride, depth_stride, rows, depth,
                                                   height, K0);
}

// The bytes of packed weights on this CPU. `later` is the answer for the cases after this one.
tw_index tw_case_weights_size(const tw_problem *sizes, tw_index later, uint64_t cpu, const tw_case *c) {
  if (!runs_on(cpu, c)) return later;
  tw_problem p = *sizes;
  find_panels(&p, c);
  const tw_index bytes = (c->records_permission ? TW_CACHE_LINE : 0) + p.batch * p.rhs_stride_batch;
  return c->needs_permission ? tw_max(bytes, later) : bytes;
}

// Packs `dense->rhs` into `dense->out`, unless an earlier case `has_packed` it. Returns whether one now has.
tw_index tw_case_pack_weights(const tw_problem *dense, tw_index has_packed, uint64_t cpu, const tw_case *c) {
  if (has_packed || !runs_on(cpu, c)) return has_packed;
  if (c->needs_permission && !(*dense->out = tw_has_permission())) return false;
  const tw_kernel_facts *kernel = c->facts->kernels;
  tw_problem packed = *dense;
  packed.rhs = dense->out;
  find_panels(&packed, c);
  TW_ROLLED
  for (tw_index index = 0; index < dense->batch; ++index) {
    c->code->pack_rhs((char *)packed.rhs + index * packed.rhs_stride_batch, kernel->n0 * packed.rhs_stride_n,
                      dense->rhs + index * dense->rhs_stride_batch, dense->rhs_stride_n, dense->rhs_stride_k, dense->n,
                      dense->k, kernel->n0, kernel->k0);
  }
  return true;
}
