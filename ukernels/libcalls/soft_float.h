// IEEE 754 arithmetic on integers, rounding to nearest even. The including file defines `word`, the
// unsigned type to compute in: it needs four bits more than the exact significands that it holds.
#include "libcall.h"

typedef struct {
  int exponent_bits, fraction_bits;
} format;

// The leading one of a significand is at bit TOP. Its lowest bit also stands for all that was shifted out.
enum { WORD_BITS = 8 * sizeof(word), TOP = WORD_BITS - 2 };
typedef struct {
  enum { FINITE, ZERO, INFINITE, NOT_A_NUMBER } kind;
  bool negative;
  int exponent;
  word significand;
} number;

TW_INLINE int bias(format f) { return (1 << (f.exponent_bits - 1)) - 1; }

TW_INLINE word shift_down(word x, int count) {
  return count >= WORD_BITS ? x != 0 : x >> count | ((x & (((word)1 << count) - 1)) != 0);
}

// The number ±significand × 2^(exponent - TOP).
TW_INLINE number normalized(bool negative, int exponent, word significand) {
  if (significand >> (TOP + 1)) return (number){FINITE, negative, exponent + 1, shift_down(significand, 1)};
  if (significand >> TOP) return (number){FINITE, negative, exponent, significand};
  if (!significand) return (number){ZERO, negative};
  const int shift = __builtin_clzg(significand) - 1;
  return (number){FINITE, negative, exponent - shift, significand << shift};
}

TW_INLINE number decode(format f, word bits) {
  const bool negative = bits >> (f.exponent_bits + f.fraction_bits);
  const int field = (int)(bits >> f.fraction_bits) & (2 * bias(f) + 1);
  const word fraction = (bits & (((word)1 << f.fraction_bits) - 1)) << (TOP - f.fraction_bits);
  if (field == 0) return normalized(negative, 1 - bias(f), fraction);
  if (field > 2 * bias(f)) return (number){fraction ? NOT_A_NUMBER : INFINITE, negative};
  return (number){FINITE, negative, field - bias(f), fraction | (word)1 << TOP};
}

TW_INLINE word encode(format f, number x) {
  const word sign = (word)x.negative << (f.exponent_bits + f.fraction_bits);
  const word infinity = (word)(2 * bias(f) + 1) << f.fraction_bits;
  if (x.kind == ZERO) return sign;
  if (x.kind == NOT_A_NUMBER) return infinity | (word)1 << (f.fraction_bits - 1);
  if (x.kind == INFINITE || x.exponent > bias(f)) return sign | infinity;
  int field = x.exponent + bias(f);
  if (field < 1) {
    x.significand = shift_down(x.significand, 1 - field);
    field = 1;
  }
  const int spare = TOP - f.fraction_bits;
  const word rounded = (x.significand + ((word)1 << (spare - 1)) - 1 + (x.significand >> spare & 1)) >> spare;
  // The leading one, and any carry from rounding, add to the exponent's field.
  return sign | (((word)(field - 1) << f.fraction_bits) + rounded);
}

TW_INLINE number negated(number x) { return x.negative = !x.negative, x; }

TW_INLINE number add(number a, number b) {
  if (a.kind != FINITE || b.kind != FINITE) {
    if (a.kind == b.kind && a.negative != b.negative) return (number){a.kind == ZERO ? ZERO : NOT_A_NUMBER};
    return a.kind == ZERO ? b : b.kind == ZERO || a.kind > b.kind ? a : b;
  }
  const bool swap = b.exponent > a.exponent || (b.exponent == a.exponent && b.significand > a.significand);
  const number large = swap ? b : a, small = swap ? a : b;
  const word aligned = shift_down(small.significand, large.exponent - small.exponent);
  const word total = a.negative == b.negative ? large.significand + aligned : large.significand - aligned;
  return normalized(large.negative && total, large.exponent, total);
}

// The product, when a factor is zero, infinite or NaN.
TW_INLINE number special_product(number a, number b) {
  if (a.kind != FINITE && b.kind != FINITE && a.kind != b.kind) return (number){NOT_A_NUMBER};
  return (number){a.kind > b.kind ? a.kind : b.kind, a.negative != b.negative};
}

// Exact, for two numbers of the format.
TW_INLINE number multiply(format f, number a, number b) {
  if (a.kind != FINITE || b.kind != FINITE) return special_product(a, b);
  const int spare = TOP - f.fraction_bits;
  const word product = (a.significand >> spare) * (b.significand >> spare);
  return normalized(a.negative != b.negative, a.exponent + b.exponent, product << (TOP - 2 * f.fraction_bits));
}

TW_INLINE number divide(format f, number a, number b) {
  if (a.kind != FINITE || b.kind != FINITE) {
    // Only the kind of the reciprocal matters.
    b.kind = b.kind == ZERO ? INFINITE : b.kind == INFINITE ? ZERO : b.kind;
    return special_product(a, b);
  }
  const int digits = f.fraction_bits + 4;
  word quotient = 0, rest = a.significand;
  TW_ROLLED
  for (int digit = 0; digit < digits; ++digit, rest <<= 1) {
    quotient = 2 * quotient + (rest >= b.significand);
    if (rest >= b.significand) rest -= b.significand;
  }
  return normalized(a.negative != b.negative, a.exponent - b.exponent, quotient << (TOP + 1 - digits) | (rest != 0));
}

// One bit at a time. `rest` is what the root's square still lacks, divided by that bit.
TW_INLINE number square_root(number x) {
  enum { HEADROOM = 3 };
  if (x.kind != ZERO && x.negative) return (number){NOT_A_NUMBER};
  if (x.kind != FINITE) return x;
  word root = 0, rest = x.significand >> HEADROOM << (x.exponent & 1);
  TW_ROLLED
  for (word bit = (word)1 << (TOP - HEADROOM); bit; bit >>= 1, rest <<= 1) {
    if (rest >= 2 * root + bit) rest -= 2 * root + bit, root += bit;
  }
  return (number){FINITE, false, x.exponent >> 1, root << HEADROOM | (rest != 0)};
}

TW_INLINE word magnitude(format f, word bits) { return bits & (((word)1 << (f.exponent_bits + f.fraction_bits)) - 1); }
TW_INLINE bool is_nan(format f, word bits) { return magnitude(f, bits) > (word)(2 * bias(f) + 1) << f.fraction_bits; }

// -1, 0 or 1 as a is below, equal to or above b.
TW_INLINE int compare(format f, word a, word b, int unordered) {
  if (is_nan(f, a) || is_nan(f, b)) return unordered;
  const word middle = (word)1 << (WORD_BITS - 1);
  a = a == magnitude(f, a) ? middle + a : middle - magnitude(f, a);
  b = b == magnitude(f, b) ? middle + b : middle - magnitude(f, b);
  return (a > b) - (a < b);
}

// Between C's types and numbers. The names are those of the routines.
#ifdef __FLT16_MAX__
// Not every such target has __bf16, and those that do pass it in the same way.
typedef _Float16 hf, bf;
#else
// A target that has no such types passes their bits.
typedef uint16_t hf, bf;
#endif
typedef float sf;
typedef double df;
#define FORMAT_hf ((format){5, 10})
#define FORMAT_bf ((format){8, 7})
#define FORMAT_sf ((format){8, 23})
#define FORMAT_df ((format){11, 52})
#define UNSIGNED(type) unsigned _BitInt(8 * sizeof(type))
#define BITS(type, x) ((word)BIT_CAST(UNSIGNED(type), x))
#define IN(type, x) decode(FORMAT_##type, BITS(type, x))
#define OUT(type, x) BIT_CAST(type, (UNSIGNED(type))encode(FORMAT_##type, x))

#define COMPARISON(name, type, unordered) \
  intptr_t LIBCALL(__##name##type##2)(type a, type b) { \
    return compare(FORMAT_##type, BITS(type, a), BITS(type, b), unordered); \
  }

// All that needs no more room than the format's own bits.
#define NARROW_ROUTINES(type, suffix) \
  type LIBCALL(__add##type##3)(type a, type b) { return OUT(type, add(IN(type, a), IN(type, b))); } \
  type LIBCALL(__sub##type##3)(type a, type b) { return OUT(type, add(IN(type, a), negated(IN(type, b)))); } \
  type LIBCALL(__div##type##3)(type a, type b) { return OUT(type, divide(FORMAT_##type, IN(type, a), IN(type, b))); } \
  COMPARISON(eq, type, 1) COMPARISON(ne, type, 1) COMPARISON(lt, type, 1) COMPARISON(le, type, 1) \
  COMPARISON(gt, type, -1) COMPARISON(ge, type, -1) \
  intptr_t LIBCALL(__unord##type##2)(type a, type b) { \
    return is_nan(FORMAT_##type, BITS(type, a)) || is_nan(FORMAT_##type, BITS(type, b)); \
  } \
  type LIBCALL(sqrt##suffix)(type x) { return OUT(type, square_root(IN(type, x))); } \
  type LIBCALL(fmin##suffix)(type a, type b) { return a < b || b != b ? a : b; } \
  type LIBCALL(fmax##suffix)(type a, type b) { return a > b || b != b ? a : b; }

// Arm's own names for those, where a type may have no instructions. `letter` is f or d.
#define AEABI_BINARY(type, name, routine) type AEABI(name)(type a, type b) { return LIBCALL(routine)(a, b); }
#define AEABI_COMPARISON(type, letter, name, routine, test) \
  int AEABI(letter##cmp##name)(type a, type b) { return LIBCALL(__##routine##type##2)(a, b) test 0; }
#define AEABI_NARROW_ROUTINES(type, letter) \
  AEABI_BINARY(type, letter##add, __add##type##3) \
  AEABI_BINARY(type, letter##sub, __sub##type##3) \
  AEABI_BINARY(type, letter##div, __div##type##3) \
  AEABI_COMPARISON(type, letter, eq, eq, ==) AEABI_COMPARISON(type, letter, un, unord, !=) \
  AEABI_COMPARISON(type, letter, lt, lt, <) AEABI_COMPARISON(type, letter, le, le, <=) \
  AEABI_COMPARISON(type, letter, gt, gt, >) AEABI_COMPARISON(type, letter, ge, ge, >=)

// All that needs room for a whole product.
#define WIDE_ROUTINES(type, suffix) \
  type LIBCALL(__mul##type##3)(type a, type b) { \
    return OUT(type, multiply(FORMAT_##type, IN(type, a), IN(type, b))); \
  } \
  type LIBCALL(fma##suffix)(type a, type b, type c) { \
    return OUT(type, add(multiply(FORMAT_##type, IN(type, a), IN(type, b)), IN(type, c))); \
  }
