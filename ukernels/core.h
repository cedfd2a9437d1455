// What the planners know about a core. arch/cores.yaml explains each member, and gives the usual values.
#ifndef TW_CORE_H
#define TW_CORE_H

#include "basics.h"

// A share is a fraction in 1024ths, so a share of so many KiB is their product in bytes.
enum { TW_WHOLE_SHARE = 1024 };

typedef struct {
  tw_index kc_bytes, l2_share, prefetches_rhs;
} tw_block_sizes;

typedef struct {
  tw_block_sizes resident, packed_lhs, prepacked, matrix_unit;
  tw_block_sizes thin_lhs, short_lhs, medium_lhs, medium_packed_lhs;
  tw_block_sizes short_lhs_transposed_rhs, medium_lhs_transposed_rhs;
  tw_block_sizes filter, far_filter;
} tw_regime_blocks;

typedef struct {
  tw_index l1_kib, l2_kib, l3_kib;
  tw_index loads, latency, row_registers, tile_cycles, edge_cycles;
  tw_index small_size, tall_rows, least_gain_share;
  tw_index thread_cycles, bytes_per_cycle;
  tw_index streams, prefetches_steps, output_prefetch_bytes;
  tw_index memory_bound_rows, streamed_rows, direct_rows, dot_rows, dot_columns;
  tw_index thin_rows, short_rows, medium_rows;
  tw_index deep_l3_share, deep_kc, deep_nc_bytes;
  tw_regime_blocks blocks;
} tw_core;

TW_INLINE tw_index tw_l1(const tw_core *core) { return core->l1_kib << 10; }
TW_INLINE tw_index tw_l2(const tw_core *core) { return core->l2_kib << 10; }
TW_INLINE tw_index tw_l3(const tw_core *core) { return core->l3_kib << 10; }

#endif
