// Applies a function to blocks of consecutive floats. Across one, the true function is as good as a cubic.
#include "vector.h"

enum { BLOCK = 4096, PART = 1024, LANES = 16 };
typedef void function(float *out, const float *x, intptr_t count);
// The true value of a block's float number t is `first` + (c[0] + c[1] t + c[2] t^2 + c[3] t^3) / `scale`.
typedef struct { float start, first, scale, c[4]; } block;

// Gives each block's worst error times its scale. They are compared as bits, so that a NaN is the worst of all.
static void scan(function *apply, uint32_t *worst, const block *blocks, intptr_t count) {
  static _Alignas(64) float x[PART], y[PART];
  while (count--) {
    const block b = blocks[count];
    __auto_type bits = TW_AS(uint32_t, TW_SPLAT(float, LANES, b.start)) + TW_CAST(uint32_t, TW_LANE_NUMBERS(LANES));
    __auto_type t = TW_CAST(float, TW_LANE_NUMBERS(LANES));
    TW_VECTOR(uint32_t, LANES) most = 0;
    for (int done = 0; done < BLOCK; done += PART) {
      for (int i = 0; i < PART; i += LANES, bits += LANES) TW_STORE(uint32_t, x + i, bits);
      apply(y, x, PART);
      for (int i = 0; i < PART; i += LANES, t += LANES) {
        const __auto_type got = TW_LOAD(float, LANES, y + i);
        const __auto_type rise = got == b.first ? 0 : got - b.first;
        const __auto_type error = rise * b.scale - (b.c[0] + t * (b.c[1] + t * (b.c[2] + t * b.c[3])));
        most = __builtin_elementwise_max(most, TW_AS(uint32_t, error) & INT32_MAX);
      }
    }
    worst[count] = __builtin_reduce_max(most);
  }
}
