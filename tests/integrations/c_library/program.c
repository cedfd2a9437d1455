// Multiplies from two threads at once, and again in the child of a fork. Prints the core, the tile and the threads.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tilewright/cblas.h>
#include <tilewright/gemm.h>
#include <unistd.h>

enum { M = 131, N = 149, K = 157 };

static float lhs[M][K], rhs[K][N], sums[M][N];

// What Linux says.
static int threads_alive(void) {
  FILE *file = fopen("/proc/self/status", "r");
  char line[4096];
  int count = 0;
  while (fgets(line, sizeof line, file) && sscanf(line, "Threads: %d", &count) != 1) {}
  fclose(file);
  return count;
}

static void *check(void *unused) {
  float(*out)[N] = malloc(sizeof sums);
  const int sizes[][2] = {{M, N}, {1, N}, {M, 1}, {5, 7}};
  for (int number = 0; number < 4; ++number) {
    const int m = sizes[number][0], n = sizes[number][1];
    memcpy(out, sums, sizeof sums);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, K, 3, *lhs, K, *rhs, N, -2, *out, N);
    if (memcmp(out, sums, sizeof sums)) exit(3);
  }
  free(out);
  return unused;
}

int main(void) {
  static float out[M][N];
  for (int k = 0; k < K; ++k) {
    for (int i = 0; i < M; ++i) lhs[i][k] = rand() % 9 + 1;
    for (int j = 0; j < N; ++j) rhs[k][j] = rand() % 9 + 1;
  }
  for (int i = 0; i < M; ++i) {
    for (int j = 0; j < N; ++j) {
      int sum = 0;
      for (int k = 0; k < K; ++k) sum += (int)lhs[i][k] * (int)rhs[k][j];
      sums[i][j] = sum;
    }
  }
  tw_gemm_args args = {TW_F32F32F32, M, N, K, .lhs = {lhs, K, 1}, .rhs = {rhs, N, 1}, .out = {out, N, 1}};
  const int before = threads_alive();
  const int32_t status = tw_gemm(&args);
  if (status != TW_DONE) return puts(tw_status_text(status)), 2;
  if (memcmp(out, sums, sizeof sums)) return 4;
  printf("%s %s %d %d\n", tw_core_name(), tw_gemm_tile(&args), (int)tw_threads(), threads_alive() - before + 1);
  fflush(stdout);

  const tw_index size = tw_gemm_weights_size(args.flags, N, K);
  void *weights = malloc(size);
  tw_gemm_pack_weights(args.flags, N, K, &args.rhs, weights, size);
  args.weights = weights, memset(out, 0, sizeof out);
  if (tw_gemm(&args) != TW_DONE || memcmp(out, sums, sizeof sums)) return 5;

  pthread_t other;
  pthread_create(&other, NULL, check, NULL);
  check(NULL);
  // QEMU cannot start threads in the child of a process that has some.
  int ending = 0;
  if (!getenv("NO_FORK") && !fork()) check(NULL), _exit(threads_alive() == tw_threads() ? 0 : 6);
  wait(&ending);
  pthread_join(other, NULL);
  return ending != 0;
}
