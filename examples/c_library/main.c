// A layer with a bias and ReLU, from libtilewright: once with prepacked weights and an epilogue, and once through BLAS.
#include <stdio.h>
#include <stdlib.h>
#include <tilewright/cblas.h>
#include <tilewright/gemm.h>

enum { M = 200, N = 300, K = 400 };

static float inputs[M][K], weights[K][N], bias[N], fused[M][N], sums[M][N];

static void check(int32_t status) {
  if (status == TW_DONE) return;
  fprintf(stderr, "layer: %s\n", tw_status_text(status));
  exit(EXIT_FAILURE);
}

int main(void) {
  // Small whole numbers, whose sums are exact in any order.
  for (int k = 0; k < K; ++k) {
    for (int i = 0; i < M; ++i) inputs[i][k] = rand() % 9 - 4;
    for (int j = 0; j < N; ++j) weights[k][j] = rand() % 9 - 4;
  }
  for (int j = 0; j < N; ++j) bias[j] = rand() % 99;

  const tw_index size = tw_gemm_weights_size(TW_F32F32F32, N, K);
  void *packed = malloc(size);
  check(tw_gemm_pack_weights(TW_F32F32F32, N, K, &(tw_gemm_input){weights, N, 1}, packed, size));

  const float zero = 0;
  const tw_gemm_args layer = {
      .flags = TW_F32F32F32 | TW_BIAS | TW_LOW,
      .m = M, .n = N, .k = K,
      .lhs = {inputs, K, 1},
      .weights = packed,
      .out = {fused, N, 1},
      .epilogue = &(tw_epilogue){.bias = bias, .low = &zero},
  };
  check(tw_gemm(&layer));

  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, M, N, K, 1, *inputs, K, *weights, N, 0, *sums, N);
  int differences = 0;
  for (int i = 0; i < M; ++i) {
    for (int j = 0; j < N; ++j) differences += fused[i][j] != (sums[i][j] + bias[j] > 0 ? sums[i][j] + bias[j] : 0);
  }
  printf("%d differences, with %s on %s\n", differences, tw_gemm_tile(&layer), tw_core_name());
  free(packed);
  return differences != 0;
}
