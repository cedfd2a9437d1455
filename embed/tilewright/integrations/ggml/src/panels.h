// ggml's weight matrices as the panels that our kernels read.
#ifndef TW_GGML_PANELS_H
#define TW_GGML_PANELS_H

#include "ggml.h"
#include "machine.h"
#include "plan.h"

// Of one matrix: n of ggml's rows, each k long. Every `panel_rows` of them make one panel.
typedef struct {
  uint32_t flags;  // a format, or else a dense product
  bool is_quantized;
  tw_index kernel;  // of dense weights, as in a gemm_job. If it is negative they stay rows, one to a panel
  tw_index n, k, row_bytes, panel_rows, panel_bytes, matrix_bytes;
} layout;

// False if we multiply no matrices of this tensor's type and size.
bool tw_find_layout(layout *, const struct ggml_tensor *);

// Whether ggml's types have the blocks that our formats expect.
bool tw_types_agree(void);

// One panel from `count` rows that are `stride` bytes apart, and back to rows with no gaps.
void tw_rows_to_panel(const layout *, char *panel, const char *rows, tw_index stride, tw_index count);
void tw_panel_to_rows(const layout *, const char *panel, char *rows, tw_index count);

// out[m, n] = lhs[m, k] @ panels. Strides count floats.
typedef struct {
  const char *panels;
  const float *lhs;
  float *out;
  tw_index m, n, lhs_row_stride, lhs_column_stride, out_row_stride;
} product;

// Part `id` of `count`, with TW_QGEMM_SCRATCH bytes that start on a cache line. Returns a status.
int32_t tw_multiply_panels(const layout *, const product *, tw_index id, tw_index count, char *scratch);
const char *tw_tile_for_panels(const layout *, const product *);

#endif
