// The entry points of attention.
#include "attention/problem.h"

TW_INLINE bool are_valid(const tw_attention_sizes *sizes) {
  return (sizes->batch | sizes->heads | sizes->queries | sizes->keys | sizes->depth | sizes->value_depth) >= 0 &&
         tw_divides_heads(sizes->key_heads, sizes->heads) && tw_divides_heads(sizes->value_heads, sizes->heads);
}

TW_INLINE bool is_real(uint32_t element) { return element == TW_F32 || element == TW_F16 || element == TW_BF16; }

// The caller's memory may start anywhere in a cache line.
TW_INLINE tw_index scratch_of(const tw_attention_plan *plan) { return plan->scratch + TW_CACHE_LINE; }

tw_index tw_attention_scratch_size(const tw_attention_sizes *sizes, const uint64_t *cpu_data) {
  const tw_attention_facts *facts = tw_select_attention(cpu_data[0]);
  if (!facts || !are_valid(sizes)) return -1;
  tw_attention_plan plan;
  tw_plan_attention(&plan, sizes, false, 1, facts);
  return scratch_of(&plan);
}

enum { BATCH, HEADS, TOKENS, LAST, AXES };

TW_INLINE tw_attention_operand in_bytes(tw_index bytes[AXES], const void *data, const tw_index *strides,
                                        uint32_t element) {
  const tw_index size = tw_attention_bytes(element);
  bytes[BATCH] = strides[BATCH] * size, bytes[HEADS] = strides[HEADS] * size, bytes[TOKENS] = strides[TOKENS] * size;
  return (tw_attention_operand){(char *)data, bytes};
}

int32_t tw_attention(const void *q, const tw_index *q_strides, const void *k, const tw_index *k_strides,
                     const void *v, const tw_index *v_strides, const void *mask, const tw_index *mask_strides,
                     void *out, const tw_index *out_strides, const tw_attention_sizes *sizes, const float *scale,
                     uint32_t flags, void *scratch, tw_index scratch_size, tw_index id, tw_index count,
                     const uint64_t *cpu_data) {
  const uint32_t element = flags & TW_TYPE_MASK, mask_element = TW_MASK_OF(flags);
  const tw_attention_facts *facts = tw_select_attention(cpu_data[0]);
  if (flags != (element | TW_MASK(mask_element) | (flags & TW_CAUSAL)) || !is_real(element)) return TW_REFUSED;
  if (mask_element && mask_element != TW_U8 && mask_element != TW_F32 && mask_element != element) return TW_REFUSED;
  if (!facts || !scale || !are_valid(sizes) || id < 0 || id >= count) return TW_REFUSED;
  if (!sizes->batch || !sizes->heads || !sizes->queries || !sizes->value_depth) return 0;

  // This keeps the products of the planner in range. Workgroups past the last item have nothing to do.
  enum { MOST_THREADS = 1 << 16 };
  tw_attention_plan plan;
  tw_plan_attention(&plan, sizes, flags & TW_CAUSAL, tw_min(count, MOST_THREADS), facts);
  if (scratch_size < scratch_of(&plan)) return TW_REFUSED;

  tw_index q_bytes[AXES], k_bytes[AXES], v_bytes[AXES], mask_bytes[AXES], out_bytes[AXES];
  tw_attention_problem problem = {
      .sizes = *sizes,
      .blocks = plan.blocks,
      .batch_rank = 1,
      .batch_shape = &sizes->batch,
      .q = in_bytes(q_bytes, q, q_strides, element),
      .k = in_bytes(k_bytes, k, k_strides, element),
      .v = in_bytes(v_bytes, v, v_strides, element),
      .out = in_bytes(out_bytes, out, out_strides, element),
      .scale = scale,
      .is_causal = flags & TW_CAUSAL,
  };
  if (mask_element) {
    problem.mask = in_bytes(mask_bytes, mask, mask_strides, mask_element);
    mask_bytes[LAST] = mask_strides[LAST] * tw_attention_bytes(mask_element);
  }
  char *aligned = (char *)scratch + -(uintptr_t)scratch % TW_CACHE_LINE;
  tw_attention_with_tile(&problem, id, count, aligned, plan.tile, flags & ~TW_CAUSAL, cpu_data[0]);
  return 0;
}
