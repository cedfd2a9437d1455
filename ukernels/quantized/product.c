// Products with block-quantised weights.
#include "quantized/region.h"

#include "quantized/format.h"
#include "select.h"

TW_INLINE int32_t multiply(tw_quantized_kernel *kernel, const tw_format *format, const float *lhs, tw_index lhs_stride,
                           const void *weights, void *out, tw_index out_stride, tw_index M, tw_index N, tw_index K,
                           tw_index block, uint32_t flags, const tw_epilogue *epilogue, void *scratch,
                           tw_index scratch_size) {
  const uint32_t out_element = TW_OUTPUT_OF(flags) ? TW_OUTPUT_OF(flags) : TW_F32;
  if (!kernel || !format || !tw_has_blocks(format, K, block)) return TW_REFUSED;
  if (!tw_can_finish(TW_F32, out_element, flags, epilogue)) return TW_REFUSED;
  if (M < 0 || N < 0 || K < 0) return TW_REFUSED;
  if (M == 0 || N == 0) return 0;
  const tw_index out_bytes = tw_bytes(out_element, out_stride);
  tw_quantized_region region = {
      .rows = M,
      .columns = N,
      .depth = K,
      .lhs = (const char *)lhs,
      .lhs_row_stride = lhs_stride * (tw_index)sizeof *lhs,
      .lhs_depth_stride = sizeof *lhs,
      .rhs = weights,
      .output = {.addend = flags & TW_ACCUMULATE ? out : NULL, .addend_stride = out_bytes, .out = out,
                 .out_stride = out_bytes},
      .scratch = scratch,
      .scratch_size = scratch_size,
  };
  tw_copy_epilogue(&region.output.epilogue, epilogue, flags);
  kernel(&region, block, (flags & TW_EPILOGUE_MASK) | TW_OUTPUT(out_element));
  return 0;
}

// This one stands apart so that flags which are no constant bring in the kernels of two formats, and not of all.
int32_t tw_matmul_quantized(const float *lhs, tw_index lhs_stride, const void *weights, void *out,
                            tw_index out_stride, tw_index M, tw_index N, tw_index K, tw_index block, uint32_t flags,
                            const tw_epilogue *epilogue, void *scratch, tw_index scratch_size,
                            const uint64_t *cpu_data) {
  if (scratch_size < TW_QUANTIZED_LEAST_SCRATCH) return TW_REFUSED;
  return multiply(tw_select_quantized(flags, M, cpu_data[0]), tw_quantizing_format(flags), lhs, lhs_stride, weights,
                  out, out_stride, M, N, K, block, flags, epilogue, scratch, scratch_size);
}

int32_t tw_matmul_imported(const float *lhs, tw_index lhs_stride, const void *weights, void *out, tw_index out_stride,
                           tw_index M, tw_index N, tw_index K, tw_index block, uint32_t flags,
                           const tw_epilogue *epilogue, void *scratch, tw_index scratch_size,
                           const uint64_t *cpu_data) {
  if (scratch_size < TW_IMPORTED_LEAST_SCRATCH) return TW_REFUSED;
  return multiply(tw_select_imported(flags, M, cpu_data[0]), tw_format_of(flags), lhs, lhs_stride, weights, out,
                  out_stride, M, N, K, block, flags, epilogue, scratch, scratch_size);
}

void tw_quantized_items(const tw_problem *p, tw_index id, tw_index count, char *scratch, tw_index scratch_size,
                        const tw_facts *facts, tw_quantized_kernel *kernel, tw_index block, uint32_t flags) {
  tw_item item;
  TW_ROLLED
  for (uintptr_t number = id; tw_find_item(&item, p, number); number += count) {
    const tw_index row = item.row, column = item.column;
    TW_ROLLED
    for (tw_index index = item.first; index < item.end; ++index) {
      tw_quantized_region region = {
          .rows = item.rows,
          .columns = item.columns,
          .depth = p->k,
          .lhs = p->lhs + index * p->lhs_stride_batch + row * p->lhs_stride_m,
          .lhs_row_stride = p->lhs_stride_m,
          .lhs_depth_stride = p->lhs_stride_k,
          .rhs = p->rhs + column / TW_PANEL * p->rhs_stride_n,
          .output = {.addend_stride = p->addend_stride_m,
                     .out = p->out + index * p->out_stride_batch + row * p->out_stride_m + column * facts->out_size,
                     .out_stride = p->out_stride_m, .epilogue = p->epilogue, .batch = index,
                     .first_row = row, .first_column = column},
          .scratch = scratch,
          .scratch_size = scratch_size,
          .l2_size = tw_l2(facts->core),
          .prefetches_steps = facts->core->prefetches_steps,
          .kc = p->blocks.kc < TW_WHOLE ? p->blocks.kc : 0,
          .interrupt = p->interrupt,
      };
      if (p->addend) {
        region.output.addend =
            p->addend + index * p->addend_stride_batch + row * p->addend_stride_m + column * facts->sum_size;
      }
      kernel(&region, block, flags);
    }
  }
}

void tw_quantized_workgroup(const tw_problem *p, tw_index id, tw_index count, char *scratch, const tw_facts *facts,
                            tw_quantized_kernel *kernel, tw_index block, uint32_t flags) {
  tw_quantized_items(p, id, count, scratch, TW_MOST_SCRATCH, facts, kernel, block, flags);
}
