// Elementary functions on vectors of float or double, of any length, with no call of the C library.
// docs/epilogues.md has their bounds.
//
// Each `a * b + c` fuses where the target can, and the bounds hold either way.
#ifndef TW_ELEMENTARY_H
#define TW_ELEMENTARY_H

#include "polynomials.h"
#include "vector.h"

// The choice that suits the lanes of the variable x.
#define TW_BY_TYPE(x, if_float, if_double) _Generic(x[0], float: if_float, double: if_double)
#define TW_FITTED(name, x) TW_BY_TYPE(x, TW_FITTED_##name##_FLOAT(x), TW_FITTED_##name##_DOUBLE(x))
#define TW_BITS(x) __builtin_bit_cast(TW_LIKE(__typeof__(TW_BY_TYPE(x, 0u, 0ull)), x), x)

// Comparisons like these keep a NaN, and are one instruction on x86.
#define TW_AT_LEAST(x, low) (x < low ? low : x)
#define TW_AT_MOST(x, high) (x > high ? high : x)

// Adding 1.5 * 2^23, or 1.5 * 2^52, rounds to an integer n and leaves it in the low bits. With the exponent's bias
// added too, a shift turns those bits into 2^n. That is 0 just below the normal range, and infinity just above.
#define TW_ROUNDER(x, biases) TW_BY_TYPE(x, 0x1.8p23f + biases * 127, 0x1.8p52 + biases * 1023)
#define TW_POWER_OF_TWO(x, bits) __builtin_bit_cast(__typeof__(x), (bits) << TW_BY_TYPE(x, 23, 52))

// Declares `rest_` and `exponent_`, the bits of n, such that ±x = n ln 2 + rest. The first part of ln 2 is so short
// that n times it is exact.
#define TW_REDUCE(sign, x, biases) \
  const __auto_type rounded_ = x * sign TW_BY_TYPE(x, 1.442695f, 1.4426950408889634) + TW_ROUNDER(x, biases); \
  const __auto_type exponent_ = TW_BITS(rounded_); \
  const __auto_type whole_ = rounded_ - TW_ROUNDER(x, biases); \
  const __auto_type rest_ = whole_ * TW_BY_TYPE(x, -0x1.7f7d1cp-20f, -0x1.ef35793c7673p-45) + \
                            (whole_ * TW_BY_TYPE(x, -0x1.62e4p-1f, -0x1.62e42fefa38p-1) sign x)

// 2^n is applied in two halves, since it may be out of range when the result is not.
#define TW_EXP(x) ({ \
  __auto_type power_ = (x); \
  power_ = TW_AT_LEAST(power_, TW_BY_TYPE(power_, -104.0f, -746.0)); \
  power_ = TW_AT_MOST(power_, TW_BY_TYPE(power_, 89.0f, 710.0)); \
  TW_REDUCE(+, power_, 2); \
  ((TW_FITTED(EXPM1, rest_) * (rest_ * rest_) + rest_) + 1) * TW_POWER_OF_TWO(rest_, exponent_ >> 1) * \
      TW_POWER_OF_TWO(rest_, exponent_ - (exponent_ >> 1)); })

// 2^x for x <= 0, in half the instructions of TW_EXP. A softmax can fold log2(e) into its scale.
#define TW_EXP2_NONPOSITIVE(x) ({ \
  __auto_type power_ = (x); \
  power_ = TW_AT_LEAST(power_, TW_BY_TYPE(power_, -127.0f, -1023.0)); \
  const __auto_type rounded_ = power_ + TW_ROUNDER(power_, 1); \
  const __auto_type rest_ = power_ - (rounded_ - TW_ROUNDER(power_, 1)); \
  (TW_FITTED(EXP2, rest_) * rest_ + 1) * TW_POWER_OF_TWO(rest_, TW_BITS(rounded_)); })

// m / (m + 2), where m = e^2|x| - 1 is found without cancellation.
#define TW_TANH(x) ({ \
  const __auto_type signed_ = (x); \
  __auto_type power_ = __builtin_elementwise_abs(signed_ + signed_); \
  power_ = TW_AT_MOST(power_, 40); \
  TW_REDUCE(+, power_, 1); \
  const __auto_type scale_ = TW_POWER_OF_TWO(rest_, exponent_); \
  const __auto_type grown_ = (TW_FITTED(EXPM1, rest_) * (rest_ * rest_) + rest_) * scale_ + (scale_ - 1); \
  __builtin_elementwise_copysign(grown_ / (grown_ + 2), signed_); })

// An odd polynomial below 1, and 1 - erfc from there.
#define TW_ERF(x) ({ \
  const __auto_type signed_ = (x); \
  __auto_type size_ = __builtin_elementwise_abs(signed_); \
  size_ = TW_AT_MOST(size_, TW_BY_TYPE(size_, 4.0f, 6.0)); \
  const __auto_type square_ = size_ * size_; \
  const __auto_type beyond_ = size_ - 1; \
  __auto_type root_ = TW_FITTED(ERFC, beyond_); \
  root_ *= root_; \
  __builtin_elementwise_copysign(size_ < 1 ? TW_FITTED(ERF, square_) * size_ + size_ : 1 - root_ * root_, signed_); })

// 1 + e^-x, for a variable that is at least TW_LOWEST_LOGIT. There it has become infinite.
#define TW_LOWEST_LOGIT(x) TW_BY_TYPE(x, -89.0f, -710.0)
#define TW_ONE_PLUS_EXP_OF_MINUS(x) ({ \
  const __auto_type power_ = TW_AT_MOST(x, 40); \
  TW_REDUCE(-, power_, 1); \
  (TW_FITTED(EXP, rest_) * rest_ + 1) * TW_POWER_OF_TWO(rest_, exponent_) + 1; })

#define TW_SIGMOID(x) ({ \
  __auto_type logit_ = (x); \
  logit_ = TW_AT_LEAST(logit_, TW_LOWEST_LOGIT(logit_)); \
  1 / TW_ONE_PLUS_EXP_OF_MINUS(logit_); })

#define TW_SILU(x) ({ \
  __auto_type logit_ = (x); \
  logit_ = TW_AT_LEAST(logit_, TW_LOWEST_LOGIT(logit_)); \
  logit_ / TW_ONE_PLUS_EXP_OF_MINUS(logit_); })

// Both GELUs are relu(x) - |x| t(|x|). The tail t is the fourth power of a polynomial, and is dropped from `end` on.
#define TW_RELU_LESS_TAIL(x, end, root) ({ \
  __auto_type size_ = __builtin_elementwise_abs(x); \
  size_ = size_ < end ? size_ : 0; \
  __auto_type tail_ = root; \
  tail_ *= tail_; \
  tail_ *= tail_; \
  TW_AT_LEAST(x, 0) - size_ * tail_; })

#define TW_GELU(x) ({ \
  const __auto_type signed_ = (x); \
  TW_RELU_LESS_TAIL(signed_, TW_BY_TYPE(signed_, 5.75f, 8.5), TW_FITTED(GELU, size_)); })

// A double would need too long a polynomial. It takes x sigmoid(2u), which equals x (1 + tanh(u)) / 2.
#define TW_GELU_TANH(x) ({ \
  const __auto_type signed_ = (x); \
  TW_BY_TYPE(signed_, TW_RELU_LESS_TAIL(signed_, 5.25f, TW_FITTED_GELU_TANH_FLOAT(size_)), ({ \
    const __auto_type held_ = TW_AT_LEAST(signed_, -32); \
    held_ * TW_SIGMOID((held_ * held_ * 0.07135481627260025 + 1.5957691216057308) * held_); })); })

#endif
