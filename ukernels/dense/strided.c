// Products of row-major matrices where they lie, with no scratch memory from the caller.
#include "select.h"

// Some tiles need their operands packed, and some outputs cannot hold unfinished sums. These bound
// what then goes on the stack.
enum { PACKED_RHS_BYTES = 8192, PACKED_LHS_BYTES = 4096, SUMS_BYTES = 16384 };

// An f32 sum stops growing once it is 2²⁴ times its terms, so a K longer than this is summed in parts.
enum { LONGEST_F32_SUM = 1 << 16, PART_SUMS_BYTES = 4096 };

// About what a vector tile does in the time that it takes to ask for a matrix unit and set it up.
enum { MULTIPLIES_WORTH_A_REQUEST = 1 << 16 };

TW_INLINE void multiply_by_rows(const tw_problem *p, const tw_variant *v, tw_index M, tw_index N, char *scratch) {
  TW_ROLLED
  for (tw_index row = 0; row < M && N > 0; row += p->blocks.item_m) {
    tw_multiply_region(p, v, 0, row, 0, tw_min(p->blocks.item_m, M - row), N, scratch);
  }
}

TW_INLINE int32_t multiply(tw_problem *p, tw_variant *v, tw_index M, tw_index N, uint32_t types, bool is_narrowed,
                           uint64_t cpu, char *scratch, char *part_sums) {
  if (!tw_select_kernel(v, NULL, types, cpu)) return TW_REFUSED;
  p->blocks.item_m = M;
  if (v->pack_lhs || v->pack_rhs) {
    const tw_index depth = tw_min(PACKED_RHS_BYTES / (v->n0 * v->rhs_size), PACKED_LHS_BYTES / (v->m0 * v->lhs_size));
    p->blocks.kc = depth / v->k0 * v->k0;
    p->blocks.nc = v->n0;
    p->blocks.mc = v->m0;
    p->blocks.lhs_offset = PACKED_RHS_BYTES;
    if (is_narrowed) {
      p->blocks.sums_offset = PACKED_RHS_BYTES + PACKED_LHS_BYTES;
      p->blocks.item_m = SUMS_BYTES / (v->m0 * v->n0 * v->sum_size) * v->m0;
    }
  } else if (tw_describe_product(types).sum == TW_F32 && __builtin_expect(p->k > LONGEST_F32_SUM, false)) {
    p->blocks.kc = LONGEST_F32_SUM;
    if (is_narrowed) {
      p->blocks.sums_offset = 0;
      p->blocks.nc = tw_min(v->n0, PART_SUMS_BYTES / v->sum_size);
      p->blocks.item_m = PART_SUMS_BYTES / (p->blocks.nc * v->sum_size);
    }
    // The loops are inlined a second time, because the one over parts would cost a small product a fifth more.
    multiply_by_rows(p, v, M, N, part_sums);
    return 0;
  }
  multiply_by_rows(p, v, M, N, scratch);
  return 0;
}

int32_t tw_batch_reduce(const void *lhs, tw_index lhs_stride, tw_index lhs_batch_stride, const void *rhs,
                        tw_index rhs_stride, tw_index rhs_batch_stride, void *out, tw_index out_stride, tw_index M,
                        tw_index N, tw_index K, tw_index count, uint32_t flags, const tw_epilogue *epilogue,
                        const uint64_t *cpu_data) {
  const tw_product product = tw_describe_product(flags & TW_TYPE_MASK);
  const uint32_t out_element = TW_OUTPUT_OF(flags) ? TW_OUTPUT_OF(flags) : product.out;
  tw_problem p = {
      .lhs = lhs,
      .rhs = rhs,
      .addend = flags & TW_ACCUMULATE ? out : NULL,
      .out = out,
      .k = count > 0 ? K : 0,
      .lhs_stride_k = tw_element_bits(product.lhs) / 8,
      .rhs_stride_n = tw_element_bits(product.rhs) / 8,
      .may_be_part = true,
      .reduce_count = count > 0 ? count : 1,
      .blocks = {.mc = INTPTR_MAX, .nc = INTPTR_MAX, .kc = INTPTR_MAX, .sums_offset = -1},
  };
  tw_variant v = {
      .short_k = true,
      .flags = (flags & TW_EPILOGUE_MASK) | TW_OUTPUT(out_element),
      .sum_size = tw_element_bits(product.sum) / 8,
      .out_size = tw_element_bits(out_element) / 8,
  };
  if (!tw_can_finish(product.sum, out_element, flags, epilogue)) return TW_REFUSED;
  p.lhs_stride_m = lhs_stride * p.lhs_stride_k;
  p.lhs_stride_reduce = lhs_batch_stride * p.lhs_stride_k;
  p.rhs_stride_k = rhs_stride * p.rhs_stride_n;
  p.rhs_stride_reduce = rhs_batch_stride * p.rhs_stride_n;
  p.addend_stride_m = p.out_stride_m = out_stride * v.out_size;
  tw_copy_epilogue(&p.epilogue, epilogue, flags);

  _Alignas(TW_CACHE_LINE) char scratch[PACKED_RHS_BYTES + PACKED_LHS_BYTES + SUMS_BYTES];
  // Apart from the above, so that only the one in use takes room on the stack.
  _Alignas(TW_CACHE_LINE) char part_sums[PART_SUMS_BYTES];
  const bool is_narrowed = out_element != product.sum;
  // Floats keep one tile at any size, since another would round differently in a caller's smaller blocks.
  const bool is_small = product.sum == TW_S32 && (uint64_t)M * N * p.k * p.reduce_count < MULTIPLIES_WORTH_A_REQUEST;
  // Each answer has a branch of its own, so that in each the choice of kernel still folds.
  if (tw_may_need_permission(product.summed_as, cpu_data[0]) && (is_small || !tw_has_permission())) {
    return multiply(&p, &v, M, N, product.summed_as, is_narrowed, cpu_data[0] & ~TW_ON_REQUEST, scratch, part_sums);
  }
  return multiply(&p, &v, M, N, product.summed_as, is_narrowed, cpu_data[0], scratch, part_sums);
}

int32_t tw_matmul_strided(const void *lhs, tw_index lhs_stride, const void *rhs, tw_index rhs_stride, void *out,
                          tw_index out_stride, tw_index M, tw_index N, tw_index K, uint32_t flags,
                          const tw_epilogue *epilogue, const uint64_t *cpu_data) {
  return tw_batch_reduce(lhs, lhs_stride, 0, rhs, rhs_stride, 0, out, out_stride, M, N, K, 1, flags, epilogue,
                         cpu_data);
}
