// What the vector skeleton and its atoms' snippets are written with. A word is the elements that one
// row of lhs gives to one step.
#ifndef TW_ATOM_H
#define TW_ATOM_H

#include "byte_order.h"
#include "kernel.h"

#define TW_WORD(bytes) unsigned _BitInt(8 * (bytes))
#define TW_WORD_OF(x, words) TW_WORD(sizeof(x) / (words))
#define TW_LOAD_WORDS(bytes, words, address, count) TW_LOAD_FIRST(TW_WORD(bytes), words, address, count)

// A vector like `x`, which has this many words, with its word `index` in each.
#define TW_REPEAT_WORD(x, words, index) \
  __builtin_bit_cast(__typeof__(x), TW_SPLAT(TW_WORD_OF(x, words), words, TW_AS(TW_WORD_OF(x, words), x)[index]))

// The same from memory, where a broadcast is a load and no shuffle. Such loads are slow while the store is
// still in flight, so lhs is prepared this many steps early, in a ring of twice as many.
enum { TW_STAGED_AHEAD = 16, TW_STAGED_STEPS = 2 * TW_STAGED_AHEAD };
#define TW_STAGE(ring, words, step, height, index, x) \
  __builtin_memcpy((TW_WORD_OF(x, words) *)(ring) + ((step) & (TW_STAGED_STEPS - 1)) * (height) + (index), \
                   &(x), sizeof(x))
#define TW_REPEAT_STAGED(ring, words, step, height, index, x) \
  __builtin_bit_cast(__typeof__(x), TW_SPLAT(TW_WORD_OF(x, words), words, \
      ((const TW_WORD_OF(x, words) *)(ring))[((step) & (TW_STAGED_STEPS - 1)) * (height) + (index)]))

// Whether lhs is a whole packed panel. It is false unless that is known when the tile is compiled,
// so that the loop for panels costs nothing where it might not run.
#define TW_KNOWN_PANEL(height, word, rows, row_stride, step_stride) \
  (__builtin_constant_p((rows) + (row_stride) + (step_stride)) & ((rows) == (height)) & \
   ((row_stride) == (word)) & ((step_stride) == (height) * (word)))

// A loop's condition. Unless it hears that the loop is long, LLVM spills in a tile that seldom runs.
#define TW_GOES_ON(condition) __builtin_expect_with_probability(condition, 1, 0.999)

// Left alone, LLVM regroups the integer additions of an unrolled loop and moves its loads up, until there
// are more values than registers. It moves nothing across this, which costs no instruction.
#define TW_PIN(name, sum) \
  ({ register __auto_type held_ __asm__(name) = (sum); __asm__ volatile("" : "+r"(held_)); sum = held_; })

// The same for a sum of one lane, in any general register.
#define TW_PIN_SCALAR(sum) ({ __auto_type held_ = (sum)[0]; __asm__ volatile("" : "+r"(held_)); sum = held_; })

// What was loaded through this pointer is loaded again, where LLVM would keep it and spill.
#define TW_FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

// Whether a scalar load can take this distance as part of its instruction, and so needs no pointer of its own.
#define TW_IS_NEAR(bytes) (__builtin_constant_p(bytes) && (uintptr_t)(bytes) < 4000)

// `x`, with as many of its first bytes as `over` has replaced by those.
#define TW_OVERLAID(x, over) \
  ({ __auto_type under_ = (x); __auto_type over_ = (over); \
     __builtin_memcpy(&under_, &over_, sizeof under_ < sizeof over_ ? sizeof under_ : sizeof over_); under_; })

// Two vectors of 32-bit lanes as one, for sums that fill two registers.
#define TW_JOIN(first, second) \
  ({ __auto_type first_ = TW_AS(uint32_t, first); TW_VECTOR(uint32_t, 2 * TW_LANES(first_)) both_; \
     both_.lo = first_; both_.hi = TW_AS(uint32_t, second); both_; })

// The 4-bit elements of each byte, in order, one to a byte, as unsigned numbers.
#define TW_NIBBLES_TO_BYTES(x) \
  ({ __auto_type pairs_ = TW_CAST(uint16_t, TW_AS(uint8_t, x)); \
     TW_AS(uint8_t, TW_LITTLE_16((pairs_ | pairs_ << 4) & 0x0f0f)); })

// The same, one to each 16 bits, and signed if `type` is.
#define TW_NIBBLES_TO_HALVES(type, x) \
  ({ __auto_type pairs_ = TW_CAST(uint32_t, TW_AS(uint8_t, x)); \
     (type)-1 < 0 ? TW_AS(type, TW_LOW_HALF_FIRST(pairs_ << 12 | pairs_ << 24)) >> 12 \
                  : TW_AS(type, TW_LOW_HALF_FIRST((pairs_ | pairs_ << 12) & 0x000f000f)); })

#endif
