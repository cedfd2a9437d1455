#include "identity.h"

#include <string.h>

#include "ggml-backend-impl.h"
#include "ggml_source.h"
#include "panels.h"

// Old releases lack them.
const char *ggml_version(void) __attribute__((weak));
const char *ggml_commit(void) __attribute__((weak));

// Either may be abbreviated, have "-dirty" after it, or be "unknown".
static bool is_same_commit(const char *a, const char *b) {
  const char digits[] = "0123456789abcdef";
  return !strncmp(a, b, tw_min(strspn(a, digits), strspn(b, digits)));
}

// Whether `read`, a function of ggml's, finds this member where our headers have it. The members follow the tables of
// functions, so they move when one is added.
#define FINDS(type, member, read)        \
  ({                                     \
    type padded[4] = {0};                \
    padded->member = (void *)padded;     \
    (void *)read(padded) == padded;      \
  })

static bool has_our_structs(void) {
  struct ggml_tensor tensor = {0};
  return FINDS(struct ggml_backend_buffer_type, device, ggml_backend_buft_get_device) &&
         FINDS(struct ggml_backend_buffer, buft, ggml_backend_buffer_get_type) &&
         FINDS(struct ggml_backend, device, ggml_backend_get_device) &&
         FINDS(struct ggml_backend_device, reg, ggml_backend_dev_backend_reg) && ggml_get_name(&tensor) == tensor.name;
}

static bool has_our_operations(void) {
#define NAMES(op) !strcmp(ggml_op_name(GGML_OP_##op), #op)
  return NAMES(MUL_MAT) && NAMES(MUL_MAT_ID) && NAMES(RESHAPE) && NAMES(VIEW) && NAMES(PERMUTE) && NAMES(TRANSPOSE);
}

const char *tw_ggml_refusal(void) {
  if (!tw_this_machine()->is_supported) return "it was exported for a CPU with instructions that this one lacks";
  const char *version = ggml_version ? ggml_version() : "0", *commit = ggml_commit ? ggml_commit() : "unknown";
  const bool is_same_source = (!*SOURCE_VERSION || !strcmp(version, SOURCE_VERSION)) &&
                              is_same_commit(commit, SOURCE_COMMIT);
  if (is_same_source && has_our_structs() && has_our_operations() && tw_types_agree()) return NULL;
  static _Thread_local char text[320];
  snprintf(text, sizeof text,
           "it was built for ggml %s (commit %.9s), but this is ggml %.40s (commit %.20s)%s; "
           "export it again with --ggml-source set to this one's source",
           *SOURCE_VERSION ? SOURCE_VERSION : "of no version", SOURCE_COMMIT, version, commit,
           is_same_source ? ", whose headers differ" : "");
  return text;
}
