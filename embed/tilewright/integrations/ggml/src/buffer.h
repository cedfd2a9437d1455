// The memory that holds weights. To ggml, its tensors are rows as ever; inside, those that we multiply are panels.
#ifndef TW_GGML_BUFFER_H
#define TW_GGML_BUFFER_H

#include "ggml-backend-impl.h"
#include "panels.h"

// Its device is filled in when the back end is loaded.
extern struct ggml_backend_buffer_type tw_weights_type;

// The tensor that owns the memory.
TW_INLINE const struct ggml_tensor *owner_of(const struct ggml_tensor *tensor) { return tensor->view_src ?: tensor; }

// Whether such a buffer would hold this tensor as panels, one matrix after another.
bool tw_becomes_panels(layout *, const struct ggml_tensor *);

#endif
