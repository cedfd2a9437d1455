# By LLVM's names for CPUs. arch/cores.yaml explains the keys. An entry from a guide has the vendor's published
# caches and rates, and the blocks of the measured core that it extends.

skylake-avx512:
  source: measured
  stands_for: [avx512f]
  l2_kib: 1024
  l3_kib: 32768
  prefetches_steps: true
  output_prefetch_bytes: 256
  deep_l3_share: 0.167
  direct_rows: 64
  rates: {vcvtph2ps: 0.86}
  blocks:
    resident: &deep {kc_bytes: 3072, l2_share: 0.5625, prefetches_rhs: false}
    # Packing takes much of the time, and is fastest from long pieces of few rows.
    thin_lhs: &flat {kc_bytes: 384, l2_share: 0.3125}
    short_lhs: *flat
    medium_lhs: *deep
    medium_packed_lhs: *deep
    short_lhs_transposed_rhs: {kc_bytes: 1024, l2_share: 0.0625}
    medium_lhs_transposed_rhs: {kc_bytes: 1024, l2_share: 0.25}
cascadelake: {source: guide, extends: skylake-avx512}
cooperlake: {source: guide, extends: skylake-avx512}
icelake-server: {source: guide, extends: skylake-avx512, l1_kib: 48, l2_kib: 1280}
sapphirerapids: {source: guide, extends: icelake-server, l2_kib: 2048, l3_kib: 65536}
emeraldrapids: {source: guide, extends: sapphirerapids}
graniterapids: {source: guide, extends: sapphirerapids}

skylake: {source: guide, extends: skylake-avx512, l2_kib: 256, l3_kib: 8192, pipe_bits: 256}
haswell:
  source: guide
  extends: skylake
  latency: 5
  rates: &one_integer_multiplier {pmaddwd: 0.5, vpmaddwd: 0.5, vpmaddubsw: 0.5}
broadwell: {source: guide, extends: haswell}
icelake-client: {source: guide, extends: skylake, l1_kib: 48, l2_kib: 512}
rocketlake: {source: guide, extends: icelake-client, l3_kib: 16384}
tigerlake: {source: guide, extends: icelake-client, l2_kib: 1280, l3_kib: 12288}
# The performance cores.
alderlake: {source: guide, extends: tigerlake, l3_kib: 30720, loads: 3}
raptorlake: {source: guide, extends: alderlake, l2_kib: 2048}
meteorlake: {source: guide, extends: raptorlake, l3_kib: 24576}

# L3 is that of one complex of cores.
znver3:
  source: measured
  stands_for: [sse4a]
  l3_kib: 32768
  output_prefetch_bytes: 256
  pipe_bits: 256
  blocks:
    # Nothing prefetches the first block of a work item, so it should be small.
    prepacked: {l2_share: 0.1875}
znver2: {source: guide, extends: znver3, l3_kib: 16384, latency: 5, rates: *one_integer_multiplier}
# A 512-bit instruction takes a pipe for two cycles, so the AVX2 tiles are close rivals.
znver4: {source: guide, extends: znver3, l2_kib: 1024, least_gain_share: 0.25}
znver5: {source: guide, extends: znver4, stands_for: [sse4a, avx512f], l1_kib: 48, pipe_bits: 512}
