// Applies a function to blocks of consecutive floats. Across one, the true function is as good as a cubic.
#include "vector.h"

enum { BLOCK = 4096, LANES = 16 };
typedef void function(float *out, const float *x, intptr_t count);

// `cubics` has four coefficients for each block, of a float's place in it. Infinity counts as 2^128.
static void scan(function *apply, double *worst, const uint32_t *starts, const double *cubics, intptr_t blocks) {
  static _Alignas(64) float x[BLOCK], y[BLOCK];
  static _Alignas(64) double places[BLOCK];
  for (int i = 0; i < BLOCK; ++i) places[i] = i;
  for (const double *c = cubics; blocks--; c += 4, ++starts, ++worst) {
    for (int i = 0; i < BLOCK; i += LANES) TW_STORE(uint32_t, x + i, TW_CAST(uint32_t, tw_numbers_16) + (*starts + i));
    apply(y, x, BLOCK);
    TW_VECTOR(double, LANES) most = 0, total = 0;
    for (int i = 0; i < BLOCK; i += LANES) {
      const __auto_type t = TW_LOAD(double, LANES, places + i);
      const __auto_type got = TW_CAST(double, TW_LOAD(float, LANES, y + i));
      const __auto_type wanted = c[0] + t * (c[1] + t * (c[2] + t * c[3]));
      const __auto_type error = __builtin_elementwise_abs((got > 0x1p128 ? 0x1p128 : got) - wanted);
      most = most > error ? most : error;
      total += error;
    }
    // The total remembers a NaN.
    for (int i = 0; i < LANES; ++i) *worst = (*worst < most[i] ? most[i] : *worst) + 0 * total[i];
  }
}
