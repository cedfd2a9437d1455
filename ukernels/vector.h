// Operations on clang's portable vectors. They are macros so that each works at any length.
#ifndef TW_VECTOR_H
#define TW_VECTOR_H

#include <stdbool.h>
#include <stdint.h>

#define TW_VECTOR(type, lanes) type __attribute__((ext_vector_type(lanes)))
#define TW_LANES(x) __builtin_vectorelements(x)
#define TW_LIKE(type, x) TW_VECTOR(type, TW_LANES(x))
#define TW_CAST(type, x) ({ __auto_type from_ = (x); __builtin_convertvector(from_, TW_LIKE(type, from_)); })
// The same bytes, seen as a vector of another type.
#define TW_AS(type, x) \
  ({ __auto_type bits_ = (x); __builtin_bit_cast(TW_VECTOR(type, sizeof bits_ / sizeof(type)), bits_); })
#define TW_SPLAT(type, lanes, value) ((TW_VECTOR(type, lanes))(type)(value))

// Memory is aligned to its element and no more.
#define TW_IN_MEMORY(type, lanes) \
  struct __attribute__((packed, aligned(_Alignof(type)))) { TW_VECTOR(type, lanes) value; }
#define TW_LOAD(type, lanes, address) (((const TW_IN_MEMORY(type, lanes) *)(address))->value)
#define TW_STORE(type, address, x) \
  ({ __auto_type stored_ = (x); ((TW_IN_MEMORY(type, TW_LANES(stored_)) *)(address))->value = stored_; })

// 0, 1, 2 and so on. LLVM would not fold a load of more than 32 bytes from a table.
#define TW_COUNT_1(n) n
#define TW_COUNT_2(n) n, n + 1
#define TW_COUNT_4(n) TW_COUNT_2(n), TW_COUNT_2(n + 2)
#define TW_COUNT_8(n) TW_COUNT_4(n), TW_COUNT_4(n + 4)
#define TW_COUNT_16(n) TW_COUNT_8(n), TW_COUNT_8(n + 8)
#define TW_COUNT_32(n) TW_COUNT_16(n), TW_COUNT_16(n + 16)
#define TW_COUNT_64(n) TW_COUNT_32(n), TW_COUNT_32(n + 32)
#define TW_COUNT_128(n) TW_COUNT_64(n), TW_COUNT_64(n + 64)
#define TW_NUMBERS(lanes) static const TW_VECTOR(int32_t, lanes) tw_numbers_##lanes = {TW_COUNT_##lanes(0)}
TW_NUMBERS(1); TW_NUMBERS(2); TW_NUMBERS(4); TW_NUMBERS(8);
TW_NUMBERS(16); TW_NUMBERS(32); TW_NUMBERS(64); TW_NUMBERS(128);
#define TW_IF_LANES(lanes) char (*)[lanes]: tw_numbers_##lanes
#define TW_LANE_NUMBERS(lanes) \
  _Generic((char (*)[lanes])0, TW_IF_LANES(1), TW_IF_LANES(2), TW_IF_LANES(4), TW_IF_LANES(8), TW_IF_LANES(16), \
           TW_IF_LANES(32), TW_IF_LANES(64), TW_IF_LANES(128))

// Touch only the first `count` lanes; the others load as zero. A constant full count costs nothing.
#define TW_FIRST(lanes, count) TW_CAST(bool, TW_LANE_NUMBERS(lanes) < (int32_t)(count))
// A vector of one lane takes a branch: with Helium, LLVM 22.1.0 aborts on any masked load or store of one.
#define TW_LOAD_FIRST(type, lanes, address, count) \
  ((lanes) == 1 ? ((int32_t)(count) > 0 ? TW_LOAD(type, lanes, address) : TW_SPLAT(type, lanes, 0)) \
                : __builtin_masked_load(TW_FIRST(lanes, count), (const type *)(address), TW_SPLAT(type, lanes, 0)))
// Below 512 bits, a masked store is slow or missing on most CPUs. Two shorter ones that overlap take its place, unless
// the vector is so short that they would take more code than its elements.
// No mask has just one lane of integers or 16-bit floats: with AVX-512, LLVM 22.1.0 folds a narrowing into such a
// store, and then writes past the lane if the mask is a constant.
#define TW_STORE_FIRST(type, address, x, count) \
  ({ __auto_type all_ = (x); \
     type *to_ = (type *)(address); \
     const intptr_t lanes_ = TW_LANES(all_), count_ = (count); \
     if (lanes_ >= 16 || sizeof all_ >= 64 || (lanes_ > 1 && sizeof all_ < 16)) { \
       if (_Generic(*to_, float: false, double: false, default: count_ == 1)) *to_ = all_[0]; \
       else __builtin_masked_store(TW_FIRST(TW_LANES(all_), count_), all_, to_); \
     } else if (count_ >= lanes_) TW_STORE(type, to_, all_); \
     else if (lanes_ > 4 && count_ >= 4) TW_COPY_ENDS(to_, &all_, count_, 4); \
     else if (lanes_ > 2 && count_ >= 2) TW_COPY_ENDS(to_, &all_, count_, 2); \
     else if (count_ > 0) *to_ = all_[0]; })
#define TW_COPY_ENDS(to, from, count, each) \
  (__builtin_memcpy(to, from, each * sizeof *to), \
   __builtin_memcpy(to + count - each, (__typeof__(to))(from) + count - each, each * sizeof *to))

#define TW_CLAMP(x, low, high) \
  ({ __auto_type held_ = (x); held_ = held_ < low ? low : held_; held_ > high ? high : held_; })

#endif
