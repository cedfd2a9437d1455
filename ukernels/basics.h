// The macros and the arithmetic on sizes that all of the library uses.
#ifndef TW_BASICS_H
#define TW_BASICS_H

#include <stdbool.h>
#include <stddef.h>

#include "tilewright.h"

#define TW_INLINE static inline __attribute__((always_inline))
// The library holds one copy of such a function, which is inlined only when it is linked.
#define TW_INLINE_LATER static inline
#define TW_UNROLLED _Pragma("clang loop unroll(full)")
#define TW_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")

TW_INLINE tw_index tw_min(tw_index a, tw_index b) { return a < b ? a : b; }
TW_INLINE tw_index tw_max(tw_index a, tw_index b) { return a > b ? a : b; }
TW_INLINE tw_index tw_at_most(uint64_t a, tw_index most) { return a < (uint64_t)most ? (tw_index)a : most; }

// These take no negative numbers, so that a constant divisor needs no correction.
TW_INLINE tw_index tw_quotient(tw_index a, tw_index b) { return (tw_index)((uintptr_t)a / (uintptr_t)b); }
TW_INLINE tw_index tw_ceil_div(tw_index a, tw_index b) { return tw_quotient(a + b - 1, b); }
TW_INLINE tw_index tw_round_up(tw_index a, tw_index multiple) { return tw_ceil_div(a, multiple) * multiple; }
TW_INLINE tw_index tw_power_of_two_from(uint32_t a) { return a > 1 ? (tw_index)2 << (31 - __builtin_clz(a - 1)) : 1; }

// The size of the fewest equal parts of at most `most`, rounded up to a `multiple`. It is at least one multiple.
TW_INLINE tw_index tw_even_block(tw_index whole, tw_index most, tw_index multiple) {
  const tw_index units = tw_ceil_div(whole, multiple);
  if ((uintptr_t)(units * multiple) <= (uintptr_t)most) return units * multiple;
  return tw_ceil_div(units, tw_ceil_div(units, tw_max(tw_quotient(most, multiple), 1))) * multiple;
}

TW_INLINE bool tw_has_all(uint64_t cpu, uint64_t features) { return (cpu & features) == features; }

#endif
