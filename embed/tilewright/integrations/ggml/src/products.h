// MUL_MAT and MUL_MAT_ID.
#ifndef TW_GGML_PRODUCTS_H
#define TW_GGML_PRODUCTS_H

#include "panels.h"
#include "team.h"

// Memory that only grows.
typedef struct {
  void *data;
  size_t size;
} room;

// Zero but for `team` at the start.
typedef struct {
  team *team;
  room panels, list, order, gathered;

  // Of the latest node.
  layout layout;
  tw_index count;  // of the products in `list`
  int32_t status;
} multiplier;

bool tw_takes_product(const struct ggml_tensor *node);
enum ggml_status tw_compute_product(multiplier *, const struct ggml_tensor *node);

// The tile of the latest product, or null.
const char *tw_latest_tile(const multiplier *);
void tw_free_rooms(multiplier *);

#endif
