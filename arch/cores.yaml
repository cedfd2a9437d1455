# What the planners assume of a core, unless its entry in arch/<arch>/cores.yaml says otherwise. The rules that use
# these numbers are in docs/architecture.md. They were measured on Zen 3, but for the caches, which nearly any core has.
generic:
  source: measured
  # Data caches. `tw.matmul` takes the sizes that the system reports in place of these.
  l1_kib: 32
  l2_kib: 512
  l3_kib: 8192
  # Its memory is near and scarce. A compiled function's layers then block for no cache, and save code and RAM.
  is_microcontroller: false

  # The vector multipliers and their width. An atom's `per_cycle` is for two that are as wide as its registers.
  pipes: 2
  pipe_bits: 65536
  # By instruction, a factor for an atom that is faster or slower than that suggests.
  rates: {}
  # Vector loads in a cycle, and the cycles from one multiply-add to the next on the same accumulator.
  loads: 2
  latency: 4
  # The rows of lhs whose addresses stay in registers.
  row_registers: 10
  # Cycles for a tile apart from its steps of K, and more for each piece of an edge.
  tile_cycles: 15
  edge_cycles: 3
  # A product that is neither this small nor this tall takes the kernel of large ones, unless another saves this share
  # of its time.
  small_size: 64
  tall_rows: 512
  least_gain_share: 0.125
  # What a copy moves in a cycle, and the work that pays for waking one more thread.
  bytes_per_cycle: 16
  thread_cycles: 20000

  # The rows of rhs that the hardware can prefetch in at once.
  streams: 8
  # The hardware does not bring rhs into L1 in time, so each step of K asks for a later one.
  prefetches_steps: false
  # A tile with no more bytes than this in a row of lhs loses more by prefetching its output than it gains.
  output_prefetch_bytes: 0
  # With steps that prefetch, a rhs within this share of L3 is read in place, in deep and narrow blocks.
  deep_l3_share: 0
  deep_kc: 384
  deep_nc_bytes: 768

  # The most rows of lhs for which: the time is that of reading rhs; rhs is streamed; a wide tile reads it from L2
  # in place; and a transposed rhs is read along K. Then the most columns for which any rhs is.
  memory_bound_rows: 2
  streamed_rows: 8
  direct_rows: 256
  dot_rows: 64
  dot_columns: 8
  # The most rows in a thin, a short and a medium lhs. Up to the last, a block of lhs stays in L2.
  thin_rows: 31
  short_rows: 64
  medium_rows: 256

  # For each regime of a blocked product: KC, as bytes in a row of lhs; the share of L2 that a KC×NC block of rhs
  # takes; and whether the next one is prefetched.
  blocks:
    # Many rows pass over each block, or all of rhs fits in L2.
    resident: {kc_bytes: 4096, l2_share: 0.375, prefetches_rhs: false}
    # Packing lhs, which is repeated for each block of rhs, favours wide blocks.
    packed_lhs: {kc_bytes: 1024, l2_share: 0.5, prefetches_rhs: false}
    prepacked: {kc_bytes: 4096, l2_share: 0.25, prefetches_rhs: true}
    matrix_unit: {kc_bytes: 4096, l2_share: 0.375, prefetches_rhs: false}
    # rhs is larger than L2, which holds the packed block, the source of the next one, and all of lhs at that depth.
    thin_lhs: {kc_bytes: 768, l2_share: 0.375, prefetches_rhs: true}
    short_lhs: &short {kc_bytes: 2048, l2_share: 0.1875, prefetches_rhs: true}
    medium_lhs: &medium {kc_bytes: 4096, l2_share: 0.375, prefetches_rhs: true}
    medium_packed_lhs: {kc_bytes: 1024, l2_share: 0.25, prefetches_rhs: true}
    short_lhs_transposed_rhs: *short
    medium_lhs_transposed_rhs: *medium
    # A convolution's blocks, whose depth is some taps and their channels. The second is for a packed filter that is
    # larger than L2, and for no more pixels than a medium lhs has rows.
    filter: {kc_bytes: 5120, l2_share: 0.375, prefetches_rhs: false}
    far_filter: {kc_bytes: 5120, l2_share: 0.125, prefetches_rhs: true}
