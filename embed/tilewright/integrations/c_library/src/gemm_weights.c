// A rhs that is packed once: a header, and from the next cache line the panels of one kernel.
#include <string.h>

#include "gemm_arguments.h"

typedef struct {
  uint64_t identity;  // of the kernel, which also tells weights from other bytes
  tw_index n, k;
  tw_index kernel;  // its place in its family's set
  tw_index offset;  // of the panels
} header;

static tw_index column_bytes(const tw_kernel_facts *kernel, tw_index k) {
  return tw_round_up(k, kernel->k0) * kernel->rhs_size;
}

// A product's flags serve, though its list of steps is not at hand.
static int32_t find_types(gemm_types *types, uint32_t flags) {
  return tw_find_types(types, flags & TW_STEPS ? flags & TW_TYPE_MASK : flags, NULL);
}

TW_PUBLIC tw_index tw_gemm_weights_size(uint32_t flags, tw_index n, tw_index k) {
  gemm_types types;
  if (find_types(&types, flags) || (n | k) < 0 || tw_times(n ?: 1, k ?: 1) >= TW_COUNTLESS >> 12) return 0;
  const kernel_set *set = &types.family->set;
  const tw_kernel_facts *kernel = &set->facts.kernels[tw_kernel_for_weights(set, n)];
  return sizeof(header) + TW_CACHE_LINE + tw_round_up(n, kernel->n0) * column_bytes(kernel, k);
}

TW_PUBLIC int32_t tw_gemm_pack_weights(uint32_t flags, tw_index n, tw_index k, const tw_gemm_input *rhs, void *weights,
                                       tw_index weights_size) {
  if (!rhs || !weights) return TW_BAD_ARGUMENT;
  gemm_types types;
  matrix x;
  const int32_t status =
      find_types(&types, flags) ?: read_matrix(&x, *rhs, 0, k, n, 1, types.family->numbers.rhs_size);
  if (status) return status;
  const tw_index needed = tw_gemm_weights_size(flags, n, k);
  if (!needed || weights_size < needed) return TW_BAD_SIZE;
  const kernel_set *set = &types.family->set;
  const tw_index number = tw_kernel_for_weights(set, n);
  const tw_kernel_facts *kernel = &set->facts.kernels[number];
  const tw_index offset = tw_round_up((tw_index)weights + sizeof(header), TW_CACHE_LINE) - (tw_index)weights;
  memcpy(weights, &(header){set->kernels[number]->identity, n, k, number, offset}, sizeof(header));
  if (!n || !k) return TW_DONE;
  set->kernels[number]->pack_rhs((char *)weights + offset, kernel->n0 * column_bytes(kernel, k), x.data, x.across,
                                 x.down, n, k, kernel->n0, kernel->k0);
  return TW_DONE;
}

int32_t tw_read_weights(gemm_job *job, const void *weights) {
  const family *family = job->types.family;
  header found;
  memcpy(&found, weights, sizeof found);
  if (found.n != job->problem.n || found.k != job->problem.k || found.kernel < 0 ||
      found.kernel >= family->set.facts.kernel_count ||
      found.identity != family->set.kernels[found.kernel]->identity ||
      (uintptr_t)found.offset - sizeof found >= TW_CACHE_LINE) {
    return TW_BAD_WEIGHTS;
  }
  const tw_index across = column_bytes(&family->set.facts.kernels[found.kernel], found.k);
  job->rhs = (matrix){.data = (char *)weights + found.offset, .across = across};
  job->weights_kernel = found.kernel;
  return TW_DONE;
}
