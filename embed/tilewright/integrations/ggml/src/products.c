#include "products.h"

#include <stdlib.h>
#include <string.h>

#include "buffer.h"

enum { FLOAT = sizeof(float) };

static void *reserve(room *r, size_t size) {
  if (r->data && r->size >= size) return r->data;
  free(r->data);
  r->size = tw_round_up(size + 1, TW_CACHE_LINE);
  return r->data = aligned_alloc(TW_CACHE_LINE, r->size);
}

void tw_free_rooms(multiplier *mu) {
  free(mu->panels.data), free(mu->list.data), free(mu->order.data), free(mu->gathered.data);
}

static bool is_ours(const struct ggml_tensor *tensor) {
  return owner_of(tensor)->buffer && owner_of(tensor)->buffer->buft == &tw_weights_type;
}

// A view can use its owner's panels only if it picks whole matrices.
static bool has_panels(const struct ggml_tensor *weights) {
  const struct ggml_tensor *owner = owner_of(weights);
  layout l;
  if (!tw_becomes_panels(&l, owner) || weights->type != owner->type) return false;
  const size_t bytes = l.n * l.row_bytes;
  return weights->ne[0] == l.k && weights->ne[1] == l.n && weights->nb[1] == l.row_bytes &&
         weights->view_offs % bytes == 0 && weights->nb[2] % bytes == 0 && weights->nb[3] % bytes == 0;
}

bool tw_takes_product(const struct ggml_tensor *node) {
  const struct ggml_tensor *weights = node->src[0], *lhs = node->src[1];
  layout l;
  // A further operand would be something that we do not know.
  if (node->src[node->op == GGML_OP_MUL_MAT ? 2 : 3] || !tw_find_layout(&l, weights)) return false;
  if (node->type != GGML_TYPE_F32 || lhs->type != GGML_TYPE_F32 || !ggml_is_contiguous(node)) return false;
  if ((lhs->nb[0] | lhs->nb[1] | lhs->nb[2] | lhs->nb[3] | lhs->view_offs) % FLOAT) return false;
  if (weights->nb[0] != ggml_type_size(weights->type)) return false;
  if (is_ours(weights)) return has_panels(weights);
  // Weights that have no place yet may come to us. Those that are elsewhere, or are computed, would have to be
  // rearranged for every product, and are better left to ggml.
  return !owner_of(weights)->buffer && owner_of(weights)->op == GGML_OP_NONE;
}

// Matrix (i, j) of the weights starts at `first` + i * steps[0] + j * steps[1].
typedef struct {
  const char *first;
  size_t steps[2];
} matrices;

static bool find_panels(matrices *found, multiplier *mu, const struct ggml_tensor *weights) {
  const layout *l = &mu->layout;
  if (is_ours(weights)) {
    const size_t bytes = l->n * l->row_bytes;
    *found = (matrices){(char *)owner_of(weights)->data + weights->view_offs / bytes * l->matrix_bytes,
                        {weights->nb[2] / bytes * l->matrix_bytes, weights->nb[3] / bytes * l->matrix_bytes}};
    return true;
  }
  // They were put in plain memory after all.
  char *panel = reserve(&mu->panels, l->matrix_bytes * weights->ne[2] * weights->ne[3]);
  *found = (matrices){panel, {l->matrix_bytes, l->matrix_bytes * weights->ne[2]}};
  for (tw_index index = 0; panel && index < weights->ne[2] * weights->ne[3]; ++index) {
    const char *rows =
        (char *)weights->data + index % weights->ne[2] * weights->nb[2] + index / weights->ne[2] * weights->nb[3];
    for (tw_index row = 0; row < l->n; row += l->panel_rows, panel += l->panel_bytes) {
      tw_rows_to_panel(l, panel, rows + row * weights->nb[1], weights->nb[1], tw_min(l->panel_rows, l->n - row));
    }
  }
  return found->first;
}

static void multiply_list(void *argument, tw_index id, tw_index count, char *scratch) {
  // The planner would leave so few rows to one thread, lest it wake the others. But ggml's are awake, and each core
  // adds to the rate at which weights arrive from memory.
  enum { FEW_ROWS = 8, LEAST_COLUMNS = 32 };
  multiplier *mu = argument;
  const layout *l = &mu->layout;
  const tw_index width = tw_round_up(LEAST_COLUMNS, l->panel_rows), strips = tw_ceil_div(l->n, width);
  for (tw_index index = 0; index < mu->count; ++index) {
    product p = ((product *)mu->list.data)[index];
    // Uneven shares go to each thread in turn.
    const tw_index turn = (id + index) % count;
    int32_t status = 0;
    if (p.m > FEW_ROWS) {
      status = tw_multiply_panels(l, &p, turn, count, scratch);
    } else {
      const tw_index first = strips * turn / count * width, end = tw_min(strips * (turn + 1) / count * width, l->n);
      p.panels += first / l->panel_rows * l->panel_bytes, p.out += first, p.n = end - first;
      if (p.n > 0) status = tw_multiply_panels(l, &p, 0, 1, scratch);
    }
    if (status) __atomic_store_n(&mu->status, status, __ATOMIC_RELAXED);
  }
}

static enum ggml_status run_list(multiplier *mu) {
  mu->status = 0;
  return tw_run_team(mu->team, multiply_list, mu) ?: mu->status ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS;
}

static float *row_of(const struct ggml_tensor *tensor, tw_index i1, tw_index i2, tw_index i3) {
  return (float *)((char *)tensor->data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
}

// Makes one taller product of two, if they share their weights and their rows go on evenly.
static bool extend(product *p, const product *next) {
  const tw_index stride = p->m == 1 ? next->lhs - p->lhs : p->lhs_row_stride;
  if (next->panels != p->panels || next->lhs != p->lhs + p->m * stride) return false;
  p->lhs_row_stride = stride, p->m += next->m;
  return true;
}

static enum ggml_status multiply_batch(multiplier *mu, const struct ggml_tensor *node, matrices panels) {
  const struct ggml_tensor *weights = node->src[0], *lhs = node->src[1];
  product *list = reserve(&mu->list, node->ne[2] * node->ne[3] * sizeof *list);
  if (!list) return GGML_STATUS_ALLOC_FAILED;
  for (tw_index j = 0; j < node->ne[3]; ++j) {
    for (tw_index i = 0; i < node->ne[2]; ++i) {
      // Neighbours in the batch share a matrix.
      const char *matrix = panels.first + i / (node->ne[2] / weights->ne[2]) * panels.steps[0] +
                           j / (node->ne[3] / weights->ne[3]) * panels.steps[1];
      const product next = {matrix, row_of(lhs, 0, i, j), row_of(node, 0, i, j), node->ne[1], node->ne[0],
                            lhs->nb[1] / FLOAT, lhs->nb[0] / FLOAT, node->ne[0]};
      if (!mu->count || !extend(&list[mu->count - 1], &next)) list[mu->count++] = next;
    }
  }
  return run_list(mu);
}

// Rows of MUL_MAT_ID's result, sorted by expert, with copies of their operands and results in that order.
typedef struct {
  const struct ggml_tensor *node;
  const tw_index *rows;
  tw_index count;
  float *lhs, *out;
} gathering;

static const float *operand_of(const struct ggml_tensor *node, tw_index row) {
  return row_of(node->src[1], row % node->ne[1] % node->src[1]->ne[1], row / node->ne[1], 0);
}

static int32_t expert_of(const struct ggml_tensor *node, tw_index row) {
  const struct ggml_tensor *ids = node->src[2];
  return *(int32_t *)((char *)ids->data + row % node->ne[1] * ids->nb[0] + row / node->ne[1] * ids->nb[1]);
}

static void gather(void *argument, tw_index id, tw_index count, char *_) {
  const gathering *g = argument;
  const tw_index k = g->node->src[1]->ne[0], stride = g->node->src[1]->nb[0] / FLOAT;
  for (tw_index place = g->count * id / count; place < g->count * (id + 1) / count; ++place) {
    const float *from = operand_of(g->node, g->rows[place]);
    for (tw_index index = 0; index < k; ++index) g->lhs[place * k + index] = from[index * stride];
  }
}

static void scatter(void *argument, tw_index id, tw_index count, char *_) {
  const gathering *g = argument;
  const tw_index n = g->node->ne[0];
  for (tw_index place = g->count * id / count; place < g->count * (id + 1) / count; ++place) {
    memcpy((float *)g->node->data + g->rows[place] * n, g->out + place * n, n * FLOAT);
  }
}

// Sorts by counting, and leaves where each expert's rows end. False if one names no expert.
static bool sort_rows(const struct ggml_tensor *node, tw_index *rows, tw_index *ends) {
  const tw_index experts = node->src[0]->ne[2], total = ggml_nrows(node);
  memset(ends, 0, (experts + 1) * sizeof *ends);
  for (tw_index row = 0; row < total; ++row) {
    const int32_t expert = expert_of(node, row);
    if (expert >= experts) return false;
    // A negative number asks for a row of zeros.
    if (expert < 0) memset((float *)node->data + row * node->ne[0], 0, node->ne[0] * FLOAT);
    if (expert >= 0) ++ends[expert + 1];
  }
  for (tw_index expert = 0; expert < experts; ++expert) ends[expert + 1] += ends[expert];
  for (tw_index row = 0; row < total; ++row) {
    if (expert_of(node, row) >= 0) rows[ends[expert_of(node, row)]++] = row;
  }
  return true;
}

static enum ggml_status multiply_experts(multiplier *mu, const struct ggml_tensor *node, matrices panels) {
  const tw_index experts = node->src[0]->ne[2], total = ggml_nrows(node), n = mu->layout.n, k = mu->layout.k;
  tw_index *rows = reserve(&mu->order, (total + experts + 1) * sizeof *rows);
  product *list = reserve(&mu->list, tw_max(experts, total) * sizeof *list);
  float *copies = reserve(&mu->gathered, total * (k + n) * FLOAT);
  if (!rows || !list || !copies) return GGML_STATUS_ALLOC_FAILED;
  tw_index *ends = rows + total;
  if (!sort_rows(node, rows, ends)) return GGML_STATUS_FAILED;
  gathering g = {node, rows, ends[experts - 1], copies, copies + total * k};
  // One token's rows each have an expert of their own, so they stay where they are.
  if (node->ne[2] == 1) {
    for (; mu->count < g.count; ++mu->count) {
      const tw_index row = rows[mu->count];
      list[mu->count] = (product){panels.first + expert_of(node, row) * panels.steps[0], operand_of(node, row),
                                  row_of(node, row, 0, 0), 1, n, k, node->src[1]->nb[0] / FLOAT, n};
    }
    return run_list(mu);
  }
  for (tw_index expert = 0, start = 0; expert < experts; start = ends[expert++]) {
    if (start == ends[expert]) continue;
    list[mu->count++] = (product){panels.first + expert * panels.steps[0], g.lhs + start * k, g.out + start * n,
                                  ends[expert] - start, n, k, 1, n};
  }
  return tw_run_team(mu->team, gather, &g) ?: run_list(mu) ?: tw_run_team(mu->team, scatter, &g);
}

enum ggml_status tw_compute_product(multiplier *mu, const struct ggml_tensor *node) {
  const struct ggml_tensor *weights = node->src[0];
  mu->count = 0;
  if (!tw_find_layout(&mu->layout, weights) || (is_ours(weights) && !has_panels(weights))) return GGML_STATUS_FAILED;
  matrices panels;
  if (!find_panels(&panels, mu, weights)) return GGML_STATUS_ALLOC_FAILED;
  return (node->op == GGML_OP_MUL_MAT ? multiply_batch : multiply_experts)(mu, node, panels);
}

const char *tw_latest_tile(const multiplier *mu) {
  return mu->count ? tw_tile_for_panels(&mu->layout, mu->list.data) : NULL;
}
