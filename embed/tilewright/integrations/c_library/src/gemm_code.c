#include "gemm_code.h"

#include <pthread.h>
#include <string.h>
#include <tilewright/runtime.h>

typedef struct {
  uint32_t code, out_code;
  family *family;
} product_entry;

#include "gemm_tables.h"

// Room for every kernel of every family.
static tw_kernel_facts set_facts[KERNEL_COUNT];
static const kernel_entry *set_kernels[KERNEL_COUNT];
static tw_index set_rows;

static kernel_set gather(const family *family, const tw_machine *machine) {
  const kernel_entry **kernels = set_kernels + set_rows;
  tw_kernel_facts *rows = set_facts + set_rows;
  tw_index count = 0;
  bool has_own_tile = false;
  for (const kernel_entry *each = family->kernels; each->name; ++each) {
    if (!tw_has_all(machine->features, each->needs)) continue;
    // The generic tiles come after all others that run along N.
    if (each->is_generic && has_own_tile) continue;
    rows[count] = kernel_facts[each->facts[machine->core_number]];
    has_own_tile |= !each->is_generic && !rows[count].along_k;
    kernels[count++] = each;
  }
  set_rows += count;
  kernel_set set = {family->numbers, kernels};
  set.facts.core = &machine->core, set.facts.kernels = rows, set.facts.kernel_count = count;
  return set;
}

static bool is_supported;

static void start(void) {
  const tw_machine *machine = tw_this_machine();
  // The child of a fork starts again if its parent was in here.
  is_supported = machine->is_supported, set_rows = 0;
  for (family *each = families; is_supported && each < families + TW_COUNT(families); ++each) {
    each->set = gather(each, machine);
    for (tw_index number = 0; !each->finish; ++number) each->finish = each->set.kernels[number]->finish;
  }
}

int32_t tw_find_types(gemm_types *types, uint32_t flags, const tw_epilogue *epilogue) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  if (!is_supported) return TW_BAD_CPU;
  const product_entry *product = products;
  while (product->family && product->code != (flags & TW_TYPE_MASK)) ++product;
  const uint32_t steps = flags & TW_EPILOGUE_MASK, out_code = TW_OUTPUT_OF(flags);
  if (!product->family || flags != (product->code | steps | TW_OUTPUT(out_code))) return TW_BAD_TYPE;
  const family *family = product->family;
  epilogue_facts facts;
  const int32_t refusal = tw_describe_epilogue(&facts, family->sum_code, family->real_code, flags, epilogue);
  if (refusal) return refusal;
  const output_entry *out = facts.value == family->sum_code ? family->outputs : family->scaled_outputs;
  while (out->size && out->code != (out_code ?: product->out_code)) ++out;
  *types = (gemm_types){family, facts.flags | TW_OUTPUT(out->code), out->size, out->most_depth, facts.column_steps,
                        facts.follows_rows};
  return out->size ? TW_DONE : TW_BAD_TYPE;
}

tw_index tw_kernel_for_weights(const kernel_set *set, tw_index n) {
  const tw_request request = {.m = 1, .n = n, .k = 1, .batch = 1, .rhs_layout = TW_PREPACKED, .threads = 1};
  tw_plan plan;
  tw_plan_dense(&plan, &request, &set->facts);
  return plan.choice.kernel;
}

// How far a variant is from a plan's, or INTPTR_MAX if it cannot run that plan.
static tw_index distance(tw_index bits, tw_index planned) {
  // A variant without these only has more tests.
  enum { SHORTCUTS = TW_ONE_BLOCK | TW_ONE_TILE | TW_NARROW | TW_PREFETCHES_NO_BLOCKS };
  tw_index changes = (bits ^ planned) & ((1 << TW_KERNEL_SHIFT) - 1);
  if (planned & TW_PACKS_LHS) changes &= ~TW_LHS_LAYOUT_MASK;
  return changes & ~((planned & SHORTCUTS) | TW_PREFETCHES_STEPS) ? INTPTR_MAX : changes;
}

// Whether the library has a variant with these flags that can run the plan. It takes the nearest.
static bool plan_with(gemm_code *code, const tw_request *request, kernel_set set, uint32_t flags) {
  tw_plan_dense(&code->plan, request, &set.facts);
  code->kernel = set.kernels[code->plan.choice.kernel], code->facts = &set.facts.kernels[code->plan.choice.kernel];
  code->function = code->kernel->general;
  tw_index least = INTPTR_MAX;
  for (const variant_entry *each = code->kernel->variants; each->function; ++each) {
    const tw_index found = distance(each->bits, code->plan.variant);
    if (each->flags == flags && found < least) least = found, code->function = each->function;
  }
  return least < INTPTR_MAX;
}

// The best that the library has: a fused variant, a plain one, or the general workgroup.
static void find_code(gemm_code *code, const gemm_types *types, bool may_fuse, const tw_request *request,
                      tw_index kernel) {
  kernel_set set = types->family->set;
  // The planner takes weights to be in the panels that it would have chosen, but another CPU may have packed them.
  if (kernel >= 0 && kernel != tw_kernel_for_weights(&set, request->n)) {
    set.kernels += kernel, set.facts.kernels += kernel, set.facts.kernel_count = 1;
  }
  kernel_set fused = set;
  fused.facts.out_size = types->out_size;
  fused.facts.converts_sums = TW_OUTPUT_OF(types->flags) != types->family->sum_code;
  code->is_fused = may_fuse && plan_with(code, request, fused, types->flags);
  if (!code->is_fused) plan_with(code, request, set, TW_OUTPUT(types->family->sum_code));
}

// Planning takes longer than a small product, so each thread remembers some plans.
typedef struct {
  const family *family;
  tw_index fused_flags, kernel;
  tw_request request;
} question;

enum { MEMO_BITS = 4 };

static _Thread_local struct {
  question question;
  gemm_code code;
} memo[1 << MEMO_BITS];

const gemm_code *tw_code_for(const gemm_types *types, bool may_fuse, const tw_request *request, tw_index kernel) {
  const question asked = {types->family, may_fuse ? types->flags : 0, kernel, *request};
  const uint32_t hash = asked.fused_flags + request->m * 961 + request->n * 31 + request->k + request->rhs_layout * 7;
  const __auto_type known = &memo[hash * 0x9e3779b1u >> (32 - MEMO_BITS)];
  if (memcmp(&known->question, &asked, sizeof asked)) {
    known->question = asked;
    find_code(&known->code, types, may_fuse, request, kernel);
  }
  return &known->code;
}
