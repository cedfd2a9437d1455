// The loops of the baseline. plain.py defines the macros, from the list of products in scheme.py.
#include <stdint.h>

// The runs of one output, from the entries `start` to `stop` of a compressed matrix.
static inline void combine(int start, int stop, const int *inputs, const real *restrict values,
                           const real *restrict x, int x_step, real *restrict y, int accumulate) {
  real sum[RUNS];
  for (int run = 0; run < RUNS; ++run) sum[run] = accumulate ? y[run] : 0;
  for (int entry = start; entry < stop; ++entry) {
// Unrolled early, this loop would leave GCC to vectorise the one around it, with gathers.
#pragma GCC unroll 1
    for (int run = 0; run < RUNS; ++run) sum[run] += values[entry] * x[inputs[entry] * x_step + run];
  }
  for (int run = 0; run < RUNS; ++run) y[run] = sum[run];
}

static inline void mix_quantities(const int *starts, const int *inputs, const real *values, int modes,
                                  const real *x, int x_modes, real *y, int y_modes, int accumulate) {
  for (int i = 0; i < 9; ++i) {
    for (int k = 0; k < modes; ++k) {
      combine(starts[i], starts[i + 1], inputs, values, x + k * RUNS, x_modes * RUNS,
              y + (i * y_modes + k) * RUNS, accumulate);
    }
  }
}

static inline void mix_modes(const int *starts, const int *inputs, const real *values, int modes,
                             const real *x, int x_modes, real *y, int y_modes, int accumulate) {
  for (int i = 0; i < 9; ++i) {
    for (int l = 0; l < modes; ++l) {
      combine(starts[l], starts[l + 1], inputs, values, x + i * x_modes * RUNS, RUNS,
              y + (i * y_modes + l) * RUNS, accumulate);
    }
  }
}

#define ARGUMENTS                                                                                         \
  real *states, real *integrals, const real *stars, const real *own_fluxes, const real *neighbour_fluxes, \
      const real *taylor, const int64_t *neighbours, const int64_t *contacts, real *first, real *second,  \
      real *third, int64_t start, int64_t stop

void local_pass(ARGUMENTS) {
  for (int64_t element = start; element < stop; ++element) {
    real *state = states + element * STATE_SIZE, *integral = integrals + element * INTEGRAL_SIZE;
    const real *star = stars + element * STAR_SIZE, *own_flux = own_fluxes + element * OWN_FLUX_SIZE;
    LOCAL_UPDATE
  }
}

void neighbour_pass(ARGUMENTS) {
  for (int64_t element = start; element < stop; ++element) {
    real *state = states + element * STATE_SIZE;
    const real *neighbour_flux = neighbour_fluxes + element * NEIGHBOUR_FLUX_SIZE;
    for (int face = 0; face < 4; ++face) {
      const real *neighbour = integrals + neighbours[4 * element + face] * INTEGRAL_SIZE;
      switch (contacts[4 * element + face]) { CASES_BY_CONTACT }
      switch (face) { CASES_BY_FACE }
    }
  }
}
