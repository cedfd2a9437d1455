#include "panels.h"

#include <string.h>
#include <tilewright/quantized.h>

#include "gemm_job.h"

typedef struct {
  uint32_t flags;
  enum ggml_type type;
  bool is_quantized;
  tw_index block, block_bytes;
} type_entry;

#include "ggml_types.h"

bool tw_types_agree(void) {
  for (const type_entry *each = types; each->flags; ++each) {
    if (each->type >= GGML_TYPE_COUNT) continue;
    if (ggml_blck_size(each->type) != each->block || ggml_type_size(each->type) != each->block_bytes) return false;
  }
  return true;
}

static const kernel_set *kernels_of(uint32_t flags) {
  gemm_types found;
  return tw_find_types(&found, flags, NULL) ? NULL : &found.family->set;
}

static void find_dense_panels(layout *l, tw_index element_bytes) {
  const kernel_set *set = kernels_of(l->flags);
  const tw_index number = tw_kernel_for_weights(set, l->n);
  const tw_kernel_facts *kernel = &set->facts.kernels[number];
  // Widened weights would take twice the memory.
  if (kernel->rhs_size != element_bytes || kernel->along_k) return;
  l->kernel = number, l->panel_rows = kernel->n0;
  l->panel_bytes = kernel->n0 * tw_round_up(l->k, kernel->k0) * element_bytes;
}

bool tw_find_layout(layout *l, const struct ggml_tensor *tensor) {
  const type_entry *entry = types;
  while (entry->flags && entry->type != tensor->type) ++entry;
  if (!entry->flags || ggml_is_empty(tensor)) return false;
  const tw_index k = tensor->ne[0], row_bytes = k / entry->block * entry->block_bytes;
  *l = (layout){entry->flags, entry->is_quantized, -1, tensor->ne[1], k, row_bytes, 1, row_bytes};
  if (l->is_quantized) {
    l->panel_rows = TW_QUANTIZED_PANEL, l->panel_bytes = tw_qgemm_weights_size(l->flags, l->panel_rows, k, 0);
  } else {
    find_dense_panels(l, entry->block_bytes);
  }
  l->matrix_bytes = tw_ceil_div(l->n, l->panel_rows) * l->panel_bytes;
  return l->panel_bytes > 0;
}

void tw_rows_to_panel(const layout *l, char *panel, const char *rows, tw_index stride, tw_index count) {
  if (l->is_quantized) {
    tw_qgemm_import(l->flags, count, l->k, rows, stride, panel, l->panel_bytes);
  } else if (l->kernel < 0) {
    memcpy(panel, rows, l->row_bytes);
  } else {
    const kernel_set *set = kernels_of(l->flags);
    const tw_kernel_facts *kernel = &set->facts.kernels[l->kernel];
    set->kernels[l->kernel]->pack_rhs(panel, l->panel_bytes, rows, stride, kernel->rhs_size, count, l->k, kernel->n0,
                                      kernel->k0);
  }
}

void tw_panel_to_rows(const layout *l, const char *panel, char *rows, tw_index count) {
  if (l->is_quantized) {
    tw_qgemm_export(l->flags, count, l->k, panel, rows, l->row_bytes);
  } else if (l->kernel < 0) {
    memcpy(rows, panel, l->row_bytes);
  } else {
    const tw_kernel_facts *kernel = &kernels_of(l->flags)->facts.kernels[l->kernel];
    const tw_index step = kernel->k0 * kernel->rhs_size;
    for (tw_index start = 0; start < l->row_bytes; start += step, panel += kernel->n0 * step) {
      for (tw_index row = 0; row < count; ++row) {
        memcpy(rows + row * l->row_bytes + start, panel + row * step, tw_min(step, l->row_bytes - start));
      }
    }
  }
}

static tw_qgemm_args quantized_arguments(const layout *l, const product *p) {
  return (tw_qgemm_args){
      .flags = l->flags | TW_S8, .m = p->m, .n = p->n, .k = l->k,
      .lhs = {p->lhs, p->lhs_row_stride, p->lhs_column_stride},
      .weights = p->panels, .out = p->out, .out_stride = p->out_row_stride, .threads = 1,
  };
}

// tw_gemm would want a header before the panels, which a range of them cannot have.
static void plan_dense(gemm_job *job, const layout *l, const product *p, tw_index threads) {
  const tw_index size = sizeof(float);
  *job = (gemm_job){
      .lhs = {(char *)p->lhs, p->lhs_row_stride * size, p->lhs_column_stride * size},
      .rhs = {(char *)p->panels, l->kernel < 0 ? l->row_bytes / l->k : 0, l->panel_bytes / l->panel_rows},
      .out = {(char *)p->out, p->out_row_stride * size, size},
      .weights_kernel = l->kernel,
      .problem = {.m = p->m, .n = p->n, .k = l->k, .batch = 1},
  };
  tw_find_types(&job->types, l->flags, NULL);
  tw_plan_gemm(job, threads);
}

int32_t tw_multiply_panels(const layout *l, const product *p, tw_index id, tw_index count, char *scratch) {
  if (l->is_quantized) {
    const tw_qgemm_args args = quantized_arguments(l, p);
    return tw_qgemm_part(&args, id, count, scratch, TW_QGEMM_SCRATCH);
  }
  gemm_job job;
  plan_dense(&job, l, p, count);
  tw_gemm_workgroup(&job, id, count, scratch);
  return TW_DONE;
}

const char *tw_tile_for_panels(const layout *l, const product *p) {
  if (l->is_quantized) {
    const tw_qgemm_args args = quantized_arguments(l, p);
    return tw_qgemm_tile(&args);
  }
  gemm_job job;
  plan_dense(&job, l, p, 1);
  return job.kernel->name;
}
