// What ggml sees: a registry of one accelerator, which works beside its CPU back end.
#include <stdlib.h>
#include <string.h>
#include <tilewright/runtime.h>

#include "buffer.h"
#include "ggml_source.h"
#include "identity.h"
#include "products.h"

static const char NAME[] = "Tilewright", DESCRIPTION[] = "Tilewright's kernels on the CPU";

// llama.cpp puts weights in the buffer type of the registered device, and results in that of a running back end's
// device. Ours differ in just that, so results are in the CPU's memory and nothing is copied between the two.
static struct ggml_backend_device registered_device, running_device;

static bool is_product(enum ggml_op op) { return op == GGML_OP_MUL_MAT || op == GGML_OP_MUL_MAT_ID; }

static bool needs_no_work(enum ggml_op op) {
  return op == GGML_OP_NONE || op == GGML_OP_RESHAPE || op == GGML_OP_VIEW || op == GGML_OP_PERMUTE ||
         op == GGML_OP_TRANSPOSE;
}

static enum ggml_status compute(ggml_backend_t backend, struct ggml_cgraph *graph) {
  for (int index = 0; index < ggml_graph_n_nodes(graph); ++index) {
    const struct ggml_tensor *node = ggml_graph_node(graph, index);
    if (needs_no_work(node->op) || ggml_is_empty(node) || !tw_has_all(node->flags, COMPUTE_FLAG)) continue;
    const enum ggml_status status =
        is_product(node->op) ? tw_compute_product(backend->context, node) : GGML_STATUS_FAILED;
    if (status != GGML_STATUS_SUCCESS) return status;
  }
  return GGML_STATUS_SUCCESS;
}

static void free_backend(ggml_backend_t backend) {
  multiplier *mu = backend->context;
  tw_free_team(mu->team), tw_free_rooms(mu);
  free(backend);
}

static const char *backend_name(ggml_backend_t _) { return NAME; }

static ggml_backend_t new_backend(ggml_backend_dev_t _, const char *parameters) {
  static ggml_guid guid = "tilewright ggml";
  struct {
    struct ggml_backend backend;
    multiplier multiplier;
  } *made = calloc(1, sizeof *made);
  if (!made || !(made->multiplier.team = tw_new_team())) return free(made), NULL;
  made->backend = (struct ggml_backend){
      .guid = &guid, .device = &running_device, .context = &made->multiplier,
      .iface = {.get_name = backend_name, .free = free_backend, .graph_compute = compute},
  };
  return &made->backend;
}

static bool takes_operation(ggml_backend_dev_t _, const struct ggml_tensor *node) {
  return needs_no_work(node->op) || (is_product(node->op) && tw_takes_product(node));
}

static bool reads_buffers(ggml_backend_dev_t _, ggml_backend_buffer_type_t type) {
  return type == &tw_weights_type || ggml_backend_buft_is_host(type);
}

static ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device) {
  return device == &registered_device ? &tw_weights_type : ggml_backend_cpu_buffer_type();
}

static const char *device_name(ggml_backend_dev_t _) { return NAME; }
static const char *description(ggml_backend_dev_t _) { return DESCRIPTION; }
static enum ggml_backend_dev_type kind(ggml_backend_dev_t _) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; }
// It has none of its own.
static void memory(ggml_backend_dev_t _, size_t *unused, size_t *total) { *unused = *total = 0; }

static void properties(ggml_backend_dev_t device, struct ggml_backend_dev_props *found) {
  *found = (struct ggml_backend_dev_props){.name = NAME, .description = DESCRIPTION, .type = kind(device)};
}

static void set_threads(ggml_backend_t backend, int threads) {
  tw_set_team_size(((multiplier *)backend->context)->team, threads);
}

// llama.cpp prints these with its system information.
static struct ggml_backend_feature features[] = {{"CORE"}, {0}};
static struct ggml_backend_feature *list_features(ggml_backend_reg_t _) { return features; }
static const char *latest_tile(ggml_backend_t backend) { return tw_latest_tile(backend->context); }

static void *look_up(ggml_backend_reg_t _, const char *name) {
  if (!strcmp(name, "ggml_backend_set_n_threads")) return set_threads;
  if (!strcmp(name, "ggml_backend_get_features")) return list_features;
  return strcmp(name, "tilewright_latest_tile") ? NULL : latest_tile;
}

static const char *registry_name(ggml_backend_reg_t _) { return NAME; }
static size_t device_count(ggml_backend_reg_t _) { return 1; }
static ggml_backend_dev_t device_at(ggml_backend_reg_t _, size_t index) { return &registered_device; }

TW_PUBLIC ggml_backend_reg_t ggml_backend_init(void) {
  static struct ggml_backend_reg registry = {
      .api_version = GGML_BACKEND_API_VERSION,
      .iface = {.get_name = registry_name, .get_device_count = device_count, .get_device = device_at,
                .get_proc_address = look_up},
  };
  const char *refusal = tw_ggml_refusal();
  // Not through ggml's log, which most programs silence.
  if (refusal) return fprintf(stderr, "tilewright: the ggml back end is not used: %s\n", refusal), NULL;
  registered_device = running_device = (struct ggml_backend_device){
      .reg = &registry,
      .iface = {.get_name = device_name, .get_description = description, .get_memory = memory, .get_type = kind,
                .get_props = properties, .init_backend = new_backend, .get_buffer_type = buffer_type,
                .supports_op = takes_operation, .supports_buft = reads_buffers},
  };
  tw_weights_type.device = &registered_device;
  features->value = tw_core_name();
  tw_watch_thread_pools();
  return &registry;
}
