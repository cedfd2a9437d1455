#include "team.h"

#include <stdlib.h>
#include <string.h>
#include <tilewright/quantized.h>

// A CPU back end that the program has given a thread pool. It is alive for as long as no such back end is freed.
typedef struct {
  ggml_backend_t backend;
  uint64_t frees;
} loan;

struct team {
  ggml_backend_t own;  // with OpenMP, every CPU back end has the same threads
  loan borrowed;
  ggml_backend_set_n_threads_t set_threads;
  struct ggml_context *context;
  struct ggml_cgraph *graph;
  tw_index size, scratch_count;
  char *scratch;
  team_work *work;
  void *argument;
};

// Without OpenMP, the workers of a pool spin between graphs, so any other threads would compete with them. llama.cpp
// shows its pool only to the CPU back end, just before it tells us the number of threads. We listen in on that call.
static const char SET_POOL[] = "ggml_backend_cpu_set_threadpool";
static void *(*cpu_look_up)(ggml_backend_reg_t, const char *);
static void (*cpu_set_pool)(ggml_backend_t, ggml_threadpool_t);
static void (*cpu_free)(ggml_backend_t);
static uint64_t frees;
static _Thread_local loan offered;

static void free_lender(ggml_backend_t backend) {
  __atomic_add_fetch(&frees, 1, __ATOMIC_SEQ_CST);
  __atomic_load_n(&cpu_free, __ATOMIC_SEQ_CST)(backend);
}

static void set_pool(ggml_backend_t backend, ggml_threadpool_t pool) {
  if (backend->iface.free != free_lender) __atomic_store_n(&cpu_free, backend->iface.free, __ATOMIC_SEQ_CST);
  backend->iface.free = free_lender;
  offered = (loan){backend, __atomic_load_n(&frees, __ATOMIC_SEQ_CST)};
  cpu_set_pool(backend, pool);
}

static void *look_up(ggml_backend_reg_t registry, const char *name) {
  return strcmp(name, SET_POOL) ? cpu_look_up(registry, name) : set_pool;
}

static bool has_openmp(ggml_backend_reg_t registry) {
  const ggml_backend_get_features_t features = ggml_backend_reg_get_proc_address(registry, "ggml_backend_get_features");
  for (const struct ggml_backend_feature *each = features ? features(registry) : NULL; each && each->name; ++each) {
    if (!strcmp(each->name, "OPENMP")) return true;
  }
  return false;
}

void tw_watch_thread_pools(void) {
  const ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (!cpu || cpu_look_up || has_openmp(cpu->reg)) return;
  if (!(cpu_set_pool = ggml_backend_reg_get_proc_address(cpu->reg, SET_POOL))) return;
  cpu_look_up = cpu->reg->iface.get_proc_address, cpu->reg->iface.get_proc_address = look_up;
}

static void do_part(struct ggml_tensor *_, int id, int count, void *given) {
  const team *t = given;
  if (id < t->size) t->work(t->argument, id, tw_min(count, t->size), t->scratch + (size_t)id * TW_QGEMM_SCRATCH);
}

team *tw_new_team(void) {
  const ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  team *t = cpu ? calloc(1, sizeof *t) : NULL;
  if (!t) return NULL;
  enum { NODES = 1 };
  const size_t bytes = ggml_tensor_overhead() + ggml_graph_overhead_custom(NODES, false);
  t->own = ggml_backend_dev_init(cpu, NULL);
  t->context = ggml_init((struct ggml_init_params){.mem_size = bytes, .no_alloc = true});
  t->set_threads = ggml_backend_reg_get_proc_address(cpu->reg, "ggml_backend_set_n_threads");
  if (!t->own || !t->context || !t->set_threads) return tw_free_team(t), NULL;
  t->graph = ggml_new_graph_custom(t->context, NODES, false);
  ggml_build_forward_expand(
      t->graph, ggml_custom_4d(t->context, GGML_TYPE_F32, 1, 1, 1, 1, NULL, 0, do_part, GGML_N_TASKS_MAX, t));
  tw_set_team_size(t, GGML_DEFAULT_N_THREADS);
  return t;
}

void tw_free_team(team *t) {
  ggml_backend_free(t->own);
  ggml_free(t->context);
  free(t->scratch);
  free(t);
}

void tw_set_team_size(team *t, int threads) {
  t->size = tw_max(threads, 1), t->borrowed = offered, offered = (loan){0};
  t->set_threads(t->own, t->size);
}

enum ggml_status tw_run_team(team *t, team_work *work, void *argument) {
  if (t->scratch_count < t->size) {
    free(t->scratch);
    t->scratch = aligned_alloc(TW_CACHE_LINE, t->size * TW_QGEMM_SCRATCH);
    t->scratch_count = t->scratch ? t->size : 0;
    if (!t->scratch) return GGML_STATUS_ALLOC_FAILED;
  }
  if (t->size == 1) return work(argument, 0, 1, t->scratch), GGML_STATUS_SUCCESS;
  t->work = work, t->argument = argument;
  const bool may_borrow = t->borrowed.backend && t->borrowed.frees == __atomic_load_n(&frees, __ATOMIC_SEQ_CST);
  return ggml_backend_graph_compute(may_borrow ? t->borrowed.backend : t->own, t->graph);
}
