// Instructions that QEMU lacks, after the Intel 64 and IA-32 Architectures Software Developer's Manual.
#include "model.h"

#define DOT(name, lhs_t, rhs_t) \
  MODEL(name, uint32_t *result, const uint32_t *sums, const lhs_t *a, const rhs_t *b) { \
    enum { K = 4 / sizeof(lhs_t) }; \
    EACH_LANE(i) { \
      result[i] = sums[i]; \
      EACH(q, K) result[i] += (uint32_t)a[K * i + q] * (uint32_t)b[K * i + q]; \
    } \
  }
DOT(vpdpbusd, uint8_t, int8_t)
DOT(vpdpbssd, int8_t, int8_t)
DOT(vpdpbsud, int8_t, uint8_t)
DOT(vpdpbuud, uint8_t, uint8_t)
DOT(vpdpwssd, int16_t, int16_t)

MODEL(pmaddw_d, uint32_t *result, const int16_t *a, const int16_t *b) {
  EACH_LANE(i) result[i] = (uint32_t)(a[2 * i] * b[2 * i]) + (uint32_t)(a[2 * i + 1] * b[2 * i + 1]);
}

MODEL(pmaddubs_w, int16_t *result, const uint8_t *a, const int8_t *b) {
  EACH_LANE(i) {
    const int sum = a[2 * i] * b[2 * i] + a[2 * i + 1] * b[2 * i + 1];
    result[i] = sum < INT16_MIN ? INT16_MIN : sum > INT16_MAX ? INT16_MAX : sum;
  }
}

MODEL(pshuf_b, uint8_t *result, const uint8_t *table, const uint8_t *places) {
  EACH_LANE(i) result[i] = places[i] & 0x80 ? 0 : table[i / 16 * 16 + places[i] % 16];
}

// The bf16 instructions read subnormals as zero, and write them as zero.
static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
static float add_product(float sum, uint16_t a, uint16_t b) {
  return flushed(flushed(sum) + (double)flushed(from_bf16(a)) * flushed(from_bf16(b)));
}

MODEL(dpbf16ps, float *result, const float *sums, const uint16_t *a, const uint16_t *b) {
  EACH_LANE(i) result[i] = add_product(add_product(sums[i], a[2 * i + 1], b[2 * i + 1]), a[2 * i], b[2 * i]);
}

MODEL(cvtneps2bf16, uint16_t *result, const float *x) {
  EACH_LANE(i) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, flushed(x[i]));
    result[i] = x[i] != x[i] ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

// AMX, with palette 1.
enum { TILES = 8, MOST_ROWS = 16, MOST_BYTES = 64 };
typedef struct {
  int rows, bytes;
  _Alignas(4) uint8_t data[MOST_ROWS][MOST_BYTES];
} tile;
static tile tiles[TILES];
static bool configured;

intptr_t holds_state(void) { return configured; }

// Linux, which lets a process use the tiles once it has asked. They are there from the start unless a test
// calls start_process.
static bool permitted = true, refuses;
static intptr_t requests, products;

void start_process(intptr_t will_be_refused) { permitted = false, refuses = will_be_refused, requests = products = 0; }
intptr_t count_requests(void) { return requests; }
intptr_t count_tile_products(void) { return products; }

intptr_t modelled_system_call(intptr_t number, intptr_t code, intptr_t feature) {
  enum { ARCH_PRCTL = 158, ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18, EPERM = 1 };
  REQUIRE(number == ARCH_PRCTL && code == ARCH_REQ_XCOMP_PERM && feature == XFEATURE_XTILEDATA);
  ++requests;
  permitted = !refuses;
  return permitted ? 0 : -EPERM;
}

static void clear(tile *t) { EACH(i, MOST_ROWS) EACH(j, MOST_BYTES) t->data[i][j] = 0; }

static tile *valid(const uint8_t *number) {
  REQUIRE(permitted && configured && *number < TILES && tiles[*number].rows && tiles[*number].bytes % 4 == 0);
  return &tiles[*number];
}

MODEL(ldtilecfg, void *result, const uint8_t *const *address) {
  const uint8_t *config = *address;
  REQUIRE(config[0] == 1);
  // Byte 1 is the row at which an interrupted load resumes, and the rest are reserved.
  EACH(i, 15) REQUIRE(config[1 + i] == 0);
  EACH(number, 16) {
    const int bytes = config[16 + 2 * number] | config[17 + 2 * number] << 8, rows = config[48 + number];
    REQUIRE(number < TILES ? rows <= MOST_ROWS && bytes <= MOST_BYTES && !rows == !bytes : !rows && !bytes);
    if (number < TILES) tiles[number].rows = rows, tiles[number].bytes = bytes, clear(&tiles[number]);
  }
  configured = true;
}

MODEL(tilerelease, void *result) { configured = false; }

MODEL(tilezero, void *result, const uint8_t *number) { clear(valid(number)); }

MODEL(tileloadd64, void *result, const uint8_t *number, const uint8_t *const *base, const intptr_t *stride) {
  tile *t = valid(number);
  clear(t);
  EACH(i, t->rows) EACH(j, t->bytes) t->data[i][j] = (*base)[i * *stride + j];
}

MODEL(tileloaddt164, void *result, const uint8_t *number, const uint8_t *const *base, const intptr_t *stride) {
  model_tileloadd64(size, result, number, base, stride);
}

MODEL(tilestored64, void *result, const uint8_t *number, uint8_t *const *base, const intptr_t *stride) {
  const tile *t = valid(number);
  EACH(i, t->rows) EACH(j, t->bytes) (*base)[i * *stride + j] = t->data[i][j];
}

#define TILE_PRODUCT(name, ...) \
  MODEL(name, void *result, const uint8_t *sums, const uint8_t *lhs, const uint8_t *rhs) { \
    tile *c = valid(sums), *a = valid(lhs), *b = valid(rhs); \
    ++products; \
    REQUIRE(c != a && c != b && a != b); \
    REQUIRE(c->rows == a->rows && c->bytes == b->bytes && a->bytes / 4 == b->rows); \
    EACH(m, c->rows) EACH(n, c->bytes / 4) { __VA_ARGS__; } \
  }
#define ROW(type, t, row) ((type *)t->data[row])
#define BYTE_PRODUCT(name, lhs_t, rhs_t) \
  TILE_PRODUCT(name, EACH(k, b->rows) EACH(q, 4) \
    ROW(uint32_t, c, m)[n] += ROW(lhs_t, a, m)[4 * k + q] * ROW(rhs_t, b, k)[4 * n + q])
BYTE_PRODUCT(tdpbssd, int8_t, int8_t)
BYTE_PRODUCT(tdpbsud, int8_t, uint8_t)
BYTE_PRODUCT(tdpbusd, uint8_t, int8_t)
BYTE_PRODUCT(tdpbuud, uint8_t, uint8_t)

// The even and the odd elements are summed apart.
TILE_PRODUCT(tdpbf16ps,
  float halves[2] = {0, 0};
  EACH(k, b->rows) EACH(q, 2)
    halves[q] = add_product(halves[q], ROW(uint16_t, a, m)[2 * k + q], ROW(uint16_t, b, k)[2 * n + q]);
  ROW(float, c, m)[n] = flushed(flushed(ROW(float, c, m)[n]) + flushed(halves[0] + halves[1])))
