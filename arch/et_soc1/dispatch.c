// Shares a product among harts whose caches are not coherent. docs/new-chip.md has the contract.
#include <stdbool.h>

#include "arguments.h"

enum { LINE = 64, SHIRES = 32, MINIONS_IN_A_SHIRE = 32 };

typedef void tw_padded_tile(char *out, const char *acc, int64_t out_stride, const char *lhs, int64_t lhs_stride,
                            const char *rhs, int64_t rhs_stride, int64_t blocks);

// 64 * shire + 2 * minion + thread. Unlike mhartid, this CSR can be read in user mode.
static uint64_t this_hart(void) {
  uint64_t hart;
  __asm__("csrr %0, 0xcd0" : "=r"(hart));
  return hart;
}

// Writes up to 16 lines back as far as L3, where every shire sees them.
static void evict(const char *first, int64_t bytes) {
  const uint64_t to_l3 = 2ull << 58, last_line = (bytes - 1) / LINE;
  register int64_t stride __asm__("x31") = LINE;
  __asm__ volatile("csrw 0x89f, %0" : : "r"(to_l3 | (uintptr_t)first | last_line), "r"(stride) : "memory");
}

// The tensor unit would silently round an address down, and a misaligned out would share lines among harts.
static bool usable(const tw_et_soc1_arguments *given, bool accumulates) {
  const uintptr_t acc = accumulates ? (uintptr_t)given->acc : LINE;
  const uintptr_t addresses = (uintptr_t)given->lhs | (uintptr_t)given->rhs | (uintptr_t)given->out | acc;
  const uintptr_t strides = given->lhs_stride | given->rhs_stride | given->out_stride;
  return given->version == TW_ET_SOC1_VERSION && (given->m | given->n | given->k) >= 0 && acc &&
         (addresses | strides) % LINE == 0;
}

// A share is m0 rows of `share_columns`: whole tiles, and whole lines of out, so each line has one writer.
// Every argument after `workers` is a constant of the tile.
int tw_et_soc1_dispatch(const tw_et_soc1_arguments *arguments, int64_t worker, int64_t workers,
                        tw_padded_tile *tile, int64_t m0, int64_t n0, int64_t k0, int64_t share_columns,
                        int64_t rhs_column_bytes, int64_t out_column_bytes, bool accumulates, bool uses_unit) {
  const tw_et_soc1_arguments given = *arguments;
  if (!usable(&given, accumulates) || worker < 0 || workers < 1) return TW_ET_SOC1_REFUSED;
  const int64_t across = (given.n + share_columns - 1) / share_columns;
  const int64_t shares = (given.m + m0 - 1) / m0 * across;
  // Only the even hart of a minion may command the tensor unit.
  if (uses_unit && workers > SHIRES * MINIONS_IN_A_SHIRE) workers = SHIRES * MINIONS_IN_A_SHIRE;
  if (worker >= workers || worker >= shares) return 0;
  if (uses_unit && this_hart() % 2) return TW_ET_SOC1_REFUSED;
  const int64_t blocks = given.k > k0 ? (given.k + k0 - 1) / k0 : 1;
#pragma clang loop unroll(disable)
  for (int64_t share = worker; share < shares; share += workers) {
    const int64_t row = share / across * m0, first = share % across * share_columns;
    int64_t column = first;
#pragma clang loop unroll(disable)
    do {
      const int64_t place = row * given.out_stride + column * out_column_bytes;
      tile(given.out + place, accumulates ? given.acc + place : 0, given.out_stride,
           given.lhs + row * given.lhs_stride, given.lhs_stride, given.rhs + column * rhs_column_bytes,
           given.rhs_stride, blocks);
      column += n0;
    } while (column < first + share_columns && column < given.n);
    // A tensor store passes the caches by, and its lines must not be evicted.
    if (!uses_unit) {
      __asm__ volatile("fence" : : : "memory");
      for (int64_t each = row; each < row + m0; ++each)
        evict(given.out + each * given.out_stride + first * out_column_bytes, (column - first) * out_column_bytes);
    }
  }
  if (!uses_unit) __asm__ volatile("csrwi 0x830, 6" : : : "memory");  // waits for the evictions
  return 0;
}

// Numbers the even harts of the shires from 0, and the odd ones after them. The last two arguments are constants.
int tw_et_soc1_dispatch_on_shires(const tw_et_soc1_arguments *arguments, uint64_t shires, tw_et_soc1_product *product,
                                  bool uses_unit) {
  // The next shire runs the firmware, and would not start all of its harts.
  if (!shires || shires >> SHIRES) return TW_ET_SOC1_REFUSED;
  const uint64_t hart = this_hart(), minion = hart / 2, own_shire = 1ull << minion / MINIONS_IN_A_SHIRE;
  if (!(shires & own_shire)) return 0;
  const int64_t minions = __builtin_popcountll(shires) * MINIONS_IN_A_SHIRE;
  const int64_t before = __builtin_popcountll(shires & (own_shire - 1)) * MINIONS_IN_A_SHIRE;
  const int64_t worker = hart % 2 * minions + before + minion % MINIONS_IN_A_SHIRE;
  return product(arguments, worker, uses_unit ? minions : 2 * minions);
}

// A function restores the callee-saved f registers with loads. By the erratum they must then be touched, or
// the next read of one is illegal, even if it is only the next call saving it again.
void tw_et_soc1_touch_restored(void) {
  __asm__ volatile(".irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n fmv.x.w x0, fs\\number\n .endr");
}
