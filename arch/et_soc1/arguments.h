#ifndef TW_ET_SOC1_ARGUMENTS_H
#define TW_ET_SOC1_ARGUMENTS_H
#include <stdint.h>

#define TW_ET_SOC1_VERSION 1
// The vendor's runtime takes only a negative status for a failure.
#define TW_ET_SOC1_REFUSED (-1)

// out = lhs * rhs + acc, on matrices that are padded with zeros to whole tiles.
// Strides are in bytes, and acc has out's. Addresses and strides are multiples of 64.
typedef struct {
  int64_t version, m, n, k;
  const void *lhs, *rhs;
  void *out;
  const void *acc;
  int64_t lhs_stride, rhs_stride, out_stride;
} tw_et_soc1_arguments;

// Does the share of one of `workers` harts. Returns 0, or TW_ET_SOC1_REFUSED for arguments that it cannot work with.
// A tensor tile has at most 1,024 workers, and refuses an odd hart that is given work.
typedef int tw_et_soc1_product(const tw_et_soc1_arguments *arguments, int64_t worker, int64_t workers);

// The same, but it numbers the workers itself. Call it on all 64 harts of each shire whose bit is set.
typedef int tw_et_soc1_product_on_shires(const tw_et_soc1_arguments *arguments, uint64_t shires);
#endif
