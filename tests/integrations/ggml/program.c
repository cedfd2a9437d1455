// Uses the back end as llama.cpp does, with weights in its buffer, and compares it with ggml's CPU back end.
// usage: program BACKEND THREADS TYPE,M,N,K,SEED...; it prints the tiles of one row and of M for each. N is 5 or more.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
  ((condition) ? 0 : (fprintf(stderr, "line %d, %s: %s\n", __LINE__, subject, #condition), exit(1), 0))

enum { MATRICES = 3 };
typedef struct ggml_tensor tensor;

static const char *subject = "start";
static int M, K;
static long seed;
static ggml_backend_dev_t device;
static ggml_backend_t ours, cpu;
static struct ggml_context *context;

static int threads_started;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
  ++threads_started;
  return ((__typeof__(&pthread_create))dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, start, argument);
}

static struct ggml_context *new_context(void) { return ggml_init((struct ggml_init_params){4 << 20, NULL, true}); }

static char *random_rows(enum ggml_type type, int64_t rows) {
  float *values = malloc(rows * K * sizeof *values);
  for (int64_t i = 0; i < rows * K; ++i) values[i] = drand48() * 2 - 1;
  char *bytes = malloc(rows * ggml_row_size(type, K));
  ggml_quantize_chunk(type, values, bytes, 0, rows, K, NULL);
  return free(values), bytes;
}

static void check_contents(const tensor *t, const char *expected) {
  const size_t size = ggml_nbytes(t), offset = lrand48() % size, part = lrand48() % (size - offset);
  char *found = malloc(size);
  ggml_backend_tensor_get(t, found, 0, size);
  CHECK(!memcmp(found, expected, size));
  ggml_backend_tensor_get(t, found, offset, part);
  CHECK(!memcmp(found, expected + offset, part));
  free(found);
}

// Leaves `bytes` in the tensor.
static void check_transfers(tensor *weights, tensor *view, const char *bytes) {
  const size_t size = ggml_nbytes(weights);
  char *expected = memset(malloc(size), 0x5a, size);
  ggml_backend_buffer_clear(weights->buffer, 0x5a);
  check_contents(weights, expected);
  for (int trial = 0; trial < 8; ++trial) {
    const size_t offset = lrand48() % size, part = lrand48() % (size - offset) >> trial;
    const char *from = bytes + offset;
    if (trial % 3) ggml_backend_tensor_set(weights, from, offset, part), memcpy(expected + offset, from, part);
    else ggml_backend_tensor_memset(weights, trial, offset, part), memset(expected + offset, trial, part);
    check_contents(weights, expected);
  }
  ggml_backend_tensor_set(view, bytes, 0, ggml_nbytes(view));
  memcpy(expected + view->view_offs, bytes, ggml_nbytes(view));
  check_contents(weights, expected), check_contents(view, bytes);
  ggml_backend_tensor_set(weights, bytes, 0, size);
  check_contents(weights, bytes);
  free(expected);
}

static tensor *input(enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
  tensor *t = ggml_new_tensor_4d(context, type, ne0, ne1, ne2, ne3);
  ggml_backend_alloc_ctx_tensors(context, cpu);
  for (int64_t i = 0; i < ggml_nelements(t); ++i) {
    if (type == GGML_TYPE_F32) ((float *)t->data)[i] = drand48() * 2 - 1;
    else ((int32_t *)t->data)[i] = (i / ne0 + i % ne0) % MATRICES;
  }
  return t;
}

// The first TAKEN must run on our back end, and the others must not.
enum { ONE_ROW, MANY_ROWS, BROADCAST, PERMUTED, ONE_MATRIX, ONE_TOKEN, EXPERTS, TAKEN };
enum { SOME_ROWS = TAKEN, LOOK_UP, CASES };

static tensor *build(int which, tensor *w) {
  const int64_t n = w->ne[1];
  tensor *last = ggml_view_2d(context, w, K, n, w->nb[1], 2 * w->nb[2]);
  srand48(seed + which);
#define FLOATS(...) input(GGML_TYPE_F32, K, __VA_ARGS__)
  switch (which) {
    case ONE_ROW: return ggml_mul_mat(context, w, FLOATS(1, MATRICES, 1));
    case MANY_ROWS: return ggml_mul_mat(context, w, FLOATS(M, MATRICES, 1));
    case BROADCAST: return ggml_mul_mat(context, w, FLOATS(3, 2 * MATRICES, 2));
    case PERMUTED: return ggml_mul_mat(context, last, ggml_permute(context, FLOATS(4, 5, 1), 0, 2, 1, 3));
    case ONE_MATRIX: return ggml_mul_mat(context, last, FLOATS(1, 11, 1));
    case SOME_ROWS:
      return ggml_mul_mat(context, ggml_view_2d(context, w, K, 9, w->nb[1], 5 * w->nb[1]), FLOATS(2, 1, 1));
    case LOOK_UP: return ggml_get_rows(context, last, input(GGML_TYPE_I32, 2, 1, 1, 1));
  }
  const int tokens = which == EXPERTS ? 29 : 1;
  tensor *lhs = FLOATS(2, tokens, 1);
  return ggml_mul_mat_id(context, w, lhs, input(GGML_TYPE_I32, 2, tokens, 1, 1));
}

static float *compute(int which, tensor *weights, ggml_backend_t expected, int64_t *count) {
  context = new_context();
  tensor *out = build(which, weights);
  struct ggml_cgraph *graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, out);
  ggml_backend_sched_t scheduler = ggml_backend_sched_new((ggml_backend_t[]){ours, cpu}, NULL, 2, 64, false, true);
  CHECK(ggml_backend_sched_graph_compute(scheduler, graph) == GGML_STATUS_SUCCESS);
  CHECK(ggml_backend_sched_get_tensor_backend(scheduler, out) == expected && ggml_backend_buffer_is_host(out->buffer));
  float *values = memcpy(malloc(ggml_nbytes(out)), out->data, ggml_nbytes(out));
  *count = ggml_nelements(out);
  ggml_backend_sched_free(scheduler), ggml_free(context);
  return values;
}

static tensor *new_weights(ggml_backend_buffer_type_t place, enum ggml_type type, int64_t n, tensor **view) {
  struct ggml_context *own = new_context();
  tensor *weights = ggml_new_tensor_3d(own, type, K, n, MATRICES);
  *view = ggml_view_2d(own, weights, K, n, weights->nb[1], 7 * weights->nb[1]);
  ggml_backend_alloc_ctx_tensors_from_buft(own, place);
  ggml_backend_buffer_set_usage(weights->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  return weights;
}

static void check_type(enum ggml_type type, int64_t n) {
  const char *(*latest_tile)(ggml_backend_t) =
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "tilewright_latest_tile");
  char *bytes = random_rows(type, n * MATRICES);
  tensor *view, *plain = new_weights(ggml_backend_cpu_buffer_type(), type, n, &view);
  tensor *packed = new_weights(ggml_backend_dev_buffer_type(device), type, n, &view);
  ggml_backend_tensor_set(plain, bytes, 0, ggml_nbytes(plain));
  check_transfers(packed, view, bytes);
  printf("%s %d", subject, (int)n);
  for (int which = 0; which < CASES; ++which) {
    int64_t count;
    const float *expected = compute(which, plain, cpu, &count);
    const float *found = compute(which, packed, which < TAKEN ? ours : cpu, &count);
    double error = 0, size = 0;
    for (int64_t i = 0; i < count; ++i) {
      error += (found[i] - expected[i]) * (found[i] - expected[i]), size += expected[i] * expected[i];
    }
    CHECK(error < 2e-4 * size);
    if (which <= MANY_ROWS) printf(" %s", latest_tile(ours));
  }
  printf("\n");
}

int main(int count, char **words) {
  ggml_backend_reg_t registry = ggml_backend_load(words[1]);
  if (!registry) return 3;
  device = ggml_backend_reg_dev_get(registry, 0), ours = ggml_backend_dev_init(device, NULL);
  cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
  const int threads = atoi(words[2]);
  // In the order in which llama.cpp does it.
  ggml_backend_reg_t cpu_registry = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
  struct ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
  parameters.poll = 0;
  ggml_threadpool_t pool = ggml_threadpool_new(&parameters);
  ((__typeof__(&ggml_backend_cpu_set_threadpool))ggml_backend_reg_get_proc_address(
      cpu_registry, "ggml_backend_cpu_set_threadpool"))(cpu, pool);
  ((ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads"))(
      ours, threads);
  ggml_backend_cpu_set_n_threads(cpu, threads);
  for (int word = 3; word < count; ++word) {
    int type, n;
    CHECK(sscanf(words[word], "%d,%d,%d,%d,%ld", &type, &M, &n, &K, &seed) == 5);
    subject = ggml_type_name(type);
    srand48(seed), check_type(type, n);
  }
  // Both back ends have used one set of them.
  CHECK(threads_started == threads - 1);
  ggml_backend_free(ours), ggml_backend_free(cpu), ggml_threadpool_free(pool);
  return 0;
}
