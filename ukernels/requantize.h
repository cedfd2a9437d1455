// x * multiplier * 2^(shift - 31) on int32 vectors of one length, in integers alone, rounded as TensorFlow Lite does.
// docs/epilogues.md has the definitions.
#ifndef TW_REQUANTIZE_H
#define TW_REQUANTIZE_H

#include "vector.h"

// Declares `raised_`, `factor_` and `right_`, such that the result is raised * factor / 2^31 / 2^right. The quotient by
// 2^31 fits in an int32, because the two are never both INT32_MIN. Most of this depends on the column alone.
#define TW_SPLIT_SHIFT(x, multiplier, shift) \
  const __auto_type sum_ = (x); \
  const __auto_type multiplier_ = (multiplier); \
  const __auto_type shift_ = (shift); \
  const __auto_type left_ = TW_CLAMP(shift_, 0, 30); \
  const __auto_type right_ = -TW_CLAMP(shift_, -31, 0); \
  const __auto_type factor_ = shift_ < -31 ? 0 : multiplier_; \
  const __auto_type most_ = INT32_MAX >> left_; \
  const __auto_type least_ = INT32_MIN - (__builtin_elementwise_abs(multiplier_) >> 31); \
  const __auto_type raised_ = __builtin_elementwise_max(TW_CLAMP(sum_, ~most_, most_) << left_, least_)

// Rounds twice: the product's upper half with ties upwards, and then the right shift with ties away from zero.
#define TW_REQUANTIZE(x, multiplier, shift) ({ \
  TW_SPLIT_SHIFT(x, multiplier, shift); \
  const __auto_type product_ = TW_CAST(int64_t, raised_) * TW_CAST(int64_t, factor_); \
  const __auto_type high_ = TW_CAST(int32_t, (product_ + (1 << 30)) >> 31); \
  const __auto_type dropped_ = ~(-1 << right_); \
  (high_ >> right_) - ((high_ & dropped_) > (dropped_ >> 1) - (high_ >> 31)); })

// Rounds once, with ties away from zero.
#define TW_WIDE_MAGNITUDE(x) TW_CAST(uint64_t, TW_CAST(uint32_t, __builtin_elementwise_abs(x)))
#define TW_REQUANTIZE_ONCE(x, multiplier, shift) ({ \
  TW_SPLIT_SHIFT(x, multiplier, shift); \
  const __auto_type halves_ = TW_CAST(uint32_t, TW_WIDE_MAGNITUDE(raised_) * TW_WIDE_MAGNITUDE(factor_) >> 30); \
  const __auto_type size_ = TW_CAST(int32_t, ((halves_ >> right_) + 1) >> 1); \
  (raised_ ^ factor_) < 0 ? -size_ : size_; })

#endif
