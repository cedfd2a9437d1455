// Copying and filling memory.
#include "libcall.h"

enum { CHUNK = 16 };

// Each chunk is read whole before it is written, so the two ranges may overlap.
TW_INLINE void move(uint8_t *to, const uint8_t *from, size_t size) {
  if ((uintptr_t)to - (uintptr_t)from >= size) {
    TW_ROLLED for (; size >= CHUNK; size -= CHUNK, to += CHUNK, from += CHUNK) {
      TW_STORE(uint8_t, to, TW_LOAD(uint8_t, CHUNK, from));
    }
    TW_ROLLED while (size--) *to++ = *from++;
  } else {
    TW_ROLLED for (; size >= CHUNK; size -= CHUNK) {
      TW_STORE(uint8_t, to + size - CHUNK, TW_LOAD(uint8_t, CHUNK, from + size - CHUNK));
    }
    TW_ROLLED while (size--) to[size] = from[size];
  }
}

TW_INLINE void fill(uint8_t *to, uint8_t value, size_t size) {
  TW_ROLLED for (; size >= CHUNK; size -= CHUNK, to += CHUNK) TW_STORE(uint8_t, to, TW_SPLAT(uint8_t, CHUNK, value));
  TW_ROLLED while (size--) *to++ = value;
}

void *LIBCALL(memmove)(void *to, const void *from, size_t size) { return move(to, from, size), to; }
void *LIBCALL(memcpy)(void *to, const void *from, size_t size) { return move(to, from, size), to; }
void *LIBCALL(memset)(void *to, int value, size_t size) { return fill(to, value, size), to; }
void LIBCALL(bzero)(void *to, size_t size) { fill(to, 0, size); }
void LIBCALL(__bzero)(void *to, size_t size) { fill(to, 0, size); }

#ifdef AEABI
// The suffix is an alignment that the caller vouches for.
#define ALIGNED_TO(suffix) \
  void AEABI(memcpy##suffix)(void *to, const void *from, size_t size) { move(to, from, size); } \
  void AEABI(memmove##suffix)(void *to, const void *from, size_t size) { move(to, from, size); } \
  void AEABI(memset##suffix)(void *to, size_t size, int value) { fill(to, value, size); } \
  void AEABI(memclr##suffix)(void *to, size_t size) { fill(to, 0, size); }
ALIGNED_TO()
ALIGNED_TO(4)
ALIGNED_TO(8)
#endif
