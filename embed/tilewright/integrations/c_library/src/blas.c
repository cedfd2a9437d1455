// GEMM as BLAS defines it, under its C and its Fortran names.
#include <stdio.h>
#include <stdlib.h>
#include <tilewright/cblas.h>

#include "blas_tables.h"
#include "gemm_job.h"

// A program or another BLAS may have these. Defining them here would replace theirs for all of their routines.
__attribute__((weak)) TW_PUBLIC void xerbla_(const char *name, const int *position, size_t length);
__attribute__((weak)) TW_PUBLIC void cblas_xerbla(int position, const char *name, const char *format, ...);
__attribute__((weak)) TW_PUBLIC extern int RowMajorStrg;
// MKL, which PyTorch holds too, has a cblas_xerbla with other parameters.
__attribute__((weak)) TW_PUBLIC int MKL_Get_Max_Threads(void);

typedef struct {
  const char *c_name, *fortran_name;
  uint32_t product;
  tw_index size;
  void (*scale)(const scaling *, char *out, tw_index stride, const char *sums, tw_index count);
} routine;

// All matrices are column-major.
typedef struct {
  CBLAS_TRANSPOSE transa, transb;
  int m, n, k;
  double alpha;
  const void *a;
  int lda;
  const void *b;
  int ldb;
  double beta;
  void *c;
  int ldc;
} call;

// Those of the Fortran routine.
enum { TRANSA = 1, TRANSB, M, N, K, LDA = 8, LDB = 10, LDC = 13 };

static bool is_transpose(CBLAS_TRANSPOSE given) { return CblasNoTrans <= given && given <= CblasConjTrans; }

// The position of the first one, or 0.
static int bad_argument(const call *x) {
  if (!is_transpose(x->transa)) return TRANSA;
  if (!is_transpose(x->transb)) return TRANSB;
  if ((x->m | x->n | x->k) < 0) return x->m < 0 ? M : x->n < 0 ? N : K;
  if (x->lda < tw_max(x->transa == CblasNoTrans ? x->m : x->k, 1)) return LDA;
  if (x->ldb < tw_max(x->transb == CblasNoTrans ? x->k : x->n, 1)) return LDB;
  return x->ldc < tw_max(x->m, 1) ? LDC : 0;
}

// The transpose of an operand.
static matrix rows_of(const void *data, CBLAS_TRANSPOSE transpose, tw_index leading, tw_index size) {
  if (transpose == CblasNoTrans) return (matrix){(char *)data, leading * size, size};
  return (matrix){(char *)data, size, leading * size};
}

// The kernels store rows, so this computes the transpose of C.
static void multiply(const routine *routine, const call *x) {
  const tw_index size = routine->size;
  const scaling scaling = {routine->scale, x->alpha, x->beta};
  if (!x->m || !x->n) return;
  if (x->alpha == 0 || !x->k) {
    for (tw_index j = 0; x->beta != 1 && j < x->n; ++j) {
      routine->scale(&scaling, (char *)x->c + j * x->ldc * size, size, NULL, x->m);
    }
    return;
  }
  gemm_job job;
  job.lhs = rows_of(x->b, x->transb, x->ldb, size), job.rhs = rows_of(x->a, x->transa, x->lda, size);
  job.out = rows_of(x->c, CblasNoTrans, x->ldc, size);
  job.addend = x->alpha == 1 && x->beta == 1 ? job.out : (matrix){0};
  job.scaling = x->alpha == 1 && (x->beta == 0 || x->beta == 1) ? NULL : &scaling;
  job.weights_kernel = -1;
  job.problem = (tw_problem){.m = x->n, .n = x->m, .k = x->k, .batch = 1};
  const int32_t refusal = tw_find_types(&job.types, routine->product, NULL);
  if (!refusal && tw_run_gemm(&job, tw_threads())) return;
  // BLAS has no way to say so, and going on would give wrong numbers.
  fprintf(stderr, "tilewright: %s: %s\n", routine->c_name, tw_status_text(refusal ?: TW_NO_SCRATCH));
  abort();
}

static void complain(const char *name, int position) {
  fprintf(stderr, "tilewright: %s: argument %d has an illegal value\n", name, position);
}

static CBLAS_TRANSPOSE from_letter(const char *letter) {
  const char lower = *letter | ('a' - 'A');
  return lower == 'n' ? CblasNoTrans : lower == 't' || lower == 'c' ? CblasTrans : 0;
}

static void from_fortran(const routine *routine, const call *x) {
  const int position = bad_argument(x);
  if (!position) return multiply(routine, x);
  if (xerbla_) return xerbla_(routine->fortran_name, &position, 6);
  complain(routine->fortran_name, position);
}

static void from_c(const routine *routine, CBLAS_LAYOUT layout, const call *given) {
  const bool has_rows = layout == CblasRowMajor, has_layout = has_rows || layout == CblasColMajor;
  // A row-major product is the column-major one of the other sides.
  const call swapped = {given->transb, given->transa, given->n, given->m, given->k, given->alpha, given->b, given->ldb,
                        given->a, given->lda, given->beta, given->c, given->ldc};
  const call *x = has_rows ? &swapped : given;
  int position = has_layout ? bad_argument(x) : 0;
  if (has_layout && !position) return multiply(routine, x);
  if (position == TRANSA || position == TRANSB) position = is_transpose(given->transa) ? TRANSB : TRANSA;
  // The reference's cblas_xerbla swaps the positions back itself, if its RowMajorStrg says so.
  if (cblas_xerbla && &RowMajorStrg) {
    RowMajorStrg = has_rows;
  } else if (has_rows) {
    if (position == M || position == N) position = M + N - position;
    if (position == LDA || position == LDB) position = LDA + LDB - position;
  }
  // The layout comes first.
  if (cblas_xerbla && (&RowMajorStrg || !MKL_Get_Max_Threads)) return cblas_xerbla(position + 1, routine->c_name, "");
  complain(routine->c_name, position + 1);
}

// With no sums, it only scales. With beta = 0 it never reads `out`, whose NaNs must vanish.
#define DEFINE_GEMM(prefix, PREFIX, real, product)                                                                \
  static void prefix##scale(const scaling *by, char *start, tw_index stride, const char *from, tw_index count) {  \
    const real alpha = by->alpha, beta = by->beta, *restrict sums = (const real *)from;                           \
    real *restrict out = (real *)start;                                                                           \
    const tw_index step = stride / (tw_index)sizeof(real);                                                        \
    if (!sums) {                                                                                                  \
      for (tw_index i = 0; i < count; ++i) out[i * step] = beta == 0 ? 0 : beta * out[i * step];                  \
    } else if (beta == 0) {                                                                                       \
      for (tw_index i = 0; i < count; ++i) out[i * step] = alpha * sums[i];                                       \
    } else {                                                                                                      \
      for (tw_index i = 0; i < count; ++i) out[i * step] = alpha * sums[i] + beta * out[i * step];                \
    }                                                                                                             \
  }                                                                                                               \
  static const routine prefix##gemm = {"cblas_" #prefix "gemm", #PREFIX "GEMM ", product, sizeof(real),           \
                                       prefix##scale};                                                            \
  TW_PUBLIC void cblas_##prefix##gemm(CBLAS_LAYOUT layout, CBLAS_TRANSPOSE transa, CBLAS_TRANSPOSE transb, int m, \
                                      int n, int k, real alpha, const real *a, int lda, const real *b, int ldb,   \
                                      real beta, real *c, int ldc) {                                              \
    from_c(&prefix##gemm, layout, &(call){transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc});         \
  }                                                                                                               \
  TW_PUBLIC void prefix##gemm_(const char *transa, const char *transb, const int *m, const int *n, const int *k,  \
                               const real *alpha, const real *a, const int *lda, const real *b, const int *ldb,   \
                               const real *beta, real *c, const int *ldc) {                                       \
    from_fortran(&prefix##gemm, &(call){from_letter(transa), from_letter(transb), *m, *n, *k, *alpha, a, *lda, b, \
                                        *ldb, *beta, c, *ldc});                                                   \
  }

#ifdef HAS_F32F32F32
DEFINE_GEMM(s, S, float, TW_F32F32F32)
#endif
#ifdef HAS_F64F64F64
DEFINE_GEMM(d, D, double, TW_F64F64F64)
#endif
