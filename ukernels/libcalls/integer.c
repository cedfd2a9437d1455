// Division, and shifts of 64 bits.
#include "libcall.h"

// Long division, from the divisor's highest useful place. A divisor of zero gives zero.
#define DIVISION(bits, suffix) \
  typedef struct { uint##bits##_t quotient, remainder; } division##bits; \
  TW_INLINE division##bits divide##bits(uint##bits##_t rest, uint##bits##_t divisor) { \
    uint##bits##_t quotient = 0; \
    if (divisor && divisor <= rest) { \
      int place = __builtin_clzg(divisor) - __builtin_clzg(rest); \
      TW_ROLLED for (divisor <<= place; place >= 0; --place, divisor >>= 1) { \
        quotient = 2 * quotient + (rest >= divisor); \
        if (rest >= divisor) rest -= divisor; \
      } \
    } \
    return (division##bits){quotient, rest}; \
  } \
  TW_INLINE division##bits divide_signed##bits(int##bits##_t a, int##bits##_t b) { \
    const division##bits d = divide##bits(a < 0 ? -a : a, b < 0 ? -b : b); \
    return (division##bits){(a ^ b) < 0 ? -d.quotient : d.quotient, a < 0 ? -d.remainder : d.remainder}; \
  } \
  uint##bits##_t LIBCALL(__udiv##suffix)(uint##bits##_t a, uint##bits##_t b) { return divide##bits(a, b).quotient; } \
  uint##bits##_t LIBCALL(__umod##suffix)(uint##bits##_t a, uint##bits##_t b) { return divide##bits(a, b).remainder; } \
  int##bits##_t LIBCALL(__div##suffix)(int##bits##_t a, int##bits##_t b) { \
    return divide_signed##bits(a, b).quotient; \
  } \
  int##bits##_t LIBCALL(__mod##suffix)(int##bits##_t a, int##bits##_t b) { \
    return divide_signed##bits(a, b).remainder; \
  }
DIVISION(32, si3)
DIVISION(64, di3)

// Only code that is optimised for size calls these. Here the back end expands the shifts in line.
uint64_t LIBCALL(__ashldi3)(uint64_t x, int count) { return x << count; }
uint64_t LIBCALL(__lshrdi3)(uint64_t x, int count) { return x >> count; }
int64_t LIBCALL(__ashrdi3)(int64_t x, int count) { return x >> count; }

#ifdef AEABI
// A vector is returned in consecutive registers: the quotient, then the remainder.
#define BOTH(bits, division) \
  ({ const __auto_type d = division; (TW_VECTOR(uint##bits##_t, 2)){d.quotient, d.remainder}; })
uint32_t AEABI(uidiv)(uint32_t a, uint32_t b) { return divide32(a, b).quotient; }
int32_t AEABI(idiv)(int32_t a, int32_t b) { return divide_signed32(a, b).quotient; }
TW_VECTOR(uint32_t, 2) AEABI(uidivmod)(uint32_t a, uint32_t b) { return BOTH(32, divide32(a, b)); }
TW_VECTOR(uint32_t, 2) AEABI(idivmod)(int32_t a, int32_t b) { return BOTH(32, divide_signed32(a, b)); }
TW_VECTOR(uint64_t, 2) AEABI(uldivmod)(uint64_t a, uint64_t b) { return BOTH(64, divide64(a, b)); }
TW_VECTOR(uint64_t, 2) AEABI(ldivmod)(int64_t a, int64_t b) { return BOTH(64, divide_signed64(a, b)); }
uint64_t AEABI(llsl)(uint64_t x, int count) { return x << count; }
uint64_t AEABI(llsr)(uint64_t x, int count) { return x >> count; }
int64_t AEABI(lasr)(int64_t x, int count) { return x >> count; }
#endif
