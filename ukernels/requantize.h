// x * multiplier * 2^(shift - 31) on int32 vectors of one length, in integers alone, rounded as TensorFlow Lite does.
// docs/elementary-functions.md has the definition.
#ifndef TW_REQUANTIZE_H
#define TW_REQUANTIZE_H

#include "vector.h"

// Rounds twice: the product's upper half with ties upwards, and then the right shift with ties away from zero.
#define TW_REQUANTIZE(x, multiplier, shift) ({ \
  const __auto_type sum_ = (x); \
  const __auto_type factor_ = (multiplier); \
  const __auto_type shift_ = (shift); \
  const __auto_type left_ = TW_CLAMP(shift_, 0, 31); \
  const __auto_type right_ = -TW_CLAMP(shift_, -31, 0); \
  const __auto_type raised_ = sum_ << left_ >> left_ == sum_ ? sum_ << left_ : sum_ >> 31 ^ INT32_MAX; \
  const __auto_type product_ = TW_CAST(int64_t, raised_) * TW_CAST(int64_t, shift_ < -31 ? 0 : factor_); \
  __auto_type high_ = TW_CAST(int32_t, (product_ + (1 << 30)) >> 31); \
  high_ += high_ == INT32_MIN; \
  const __auto_type dropped_ = ~(-1 << right_); \
  (high_ >> right_) - ((high_ & dropped_) > (dropped_ >> 1) - (high_ >> 31)); })

#endif
