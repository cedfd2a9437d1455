// Layers with constant weights on a microcontroller. There is no cache to block for and no plan, so the loops are short
// and need little scratch memory. The package gives all as constants but the addresses and dynamic sizes.
#ifndef TW_CONV_UNBLOCKED_H
#define TW_CONV_UNBLOCKED_H

#include "conv/window.h"

// In a few whole words, since the count is a constant. If it `repeats`, `from` is a pattern of 8 bytes.
TW_INLINE void tw_write_bytes(char *to, const char *from, tw_index bytes, bool repeats) {
#define WRITE(count) (__builtin_memcpy(to, from, count), to += count, from += repeats ? 0 : count)
  TW_ROLLED
  for (tw_index left = bytes / 8; left > 0; --left) WRITE(8);
  if (bytes & 4) WRITE(4);
  if (bytes & 2) WRITE(2);
  if (bytes & 1) WRITE(1);
#undef WRITE
}

TW_INLINE void tw_fill_elements(char *to, tw_index count, tw_index value, tw_index size) {
  const uint32_t word = tw_padding_word(value, size);
  tw_write_bytes(to, (const char *)(const uint32_t[]){word, word}, count * size, true);
}

#endif
