features: [avx2, fma, f16c]
flags: [-DTW_CONVERTS_F16]
vector_bits: 256
registers: 16
pin: ymm
look_up: {"256": "__builtin_ia32_pshufb256($table, $x)"}
atoms:
  - &real
    types: f32f32f32
    shape: 1x8x1
    instruction: vfmadd231ps
    multiply: __builtin_elementwise_fma($lhs, $rhs, $acc)
    paired: true
  - {<<: *real, types: f64f64f64, shape: 1x4x1, instruction: vfmadd231pd}
  - <<: *real
    types: [f16f16f32, f16f16f16]
    lhs: TW_F16_TO_F32($x)
    rhs: TW_F16_TO_F32($x)
    broadcast: staged
    per_cycle: 1.5
  # A broadcast load and one shuffle, which LLVM would turn back into a widening and a shift. Its indices take
  # the last register of a 6×16 tile, so it must stay ahead of the loads of lhs.
  - <<: *real
    types: [bf16bf16f32, bf16bf16bf16]
    lhs: &spread >-
      ({ TW_VECTOR(uint16_t, 16) twice = 0, zero = 0; twice.lo = twice.hi = $x; __asm__("" : "+x"(twice));
         twice = __builtin_shufflevector(zero, twice, 0, 16, 0, 17, 0, 18, 0, 19, 0, 28, 0, 29, 0, 30, 0, 31);
         __auto_type wide = TW_AS(float, twice); __asm__ volatile("" : "+x"(wide)); wide; })
    rhs: *spread
    broadcast: staged
    per_cycle: 1.5
  # `instruction` is the conversion, so that a core on which that occupies a multiplier can lower it in `rates`.
  - {<<: *real, types: f32f16f32, instruction: vcvtph2ps, rhs: "TW_F16_TO_F32($x)", paired: false, per_cycle: 1.98}
  - {<<: *real, types: f32bf16f32, rhs: *spread, paired: false, per_cycle: 1.98}
  # A broadcast load and one shuffle put 16 codes into the upper bytes of f16s. The second half of those is converted
  # from memory, which takes no further shuffle.
  - &small_floats
    <<: *real
    types: f32f8e5m2f32
    shape: 1x16x1
    rhs: >-
      ({ TW_VECTOR(uint8_t, 32) twice = 0, zero = 0; twice.lo = twice.hi = $x; __asm__ volatile("" : "+x"(twice));
         twice = __builtin_shufflevector(zero, twice, 0, 32, 0, 33, 0, 34, 0, 35, 0, 36, 0, 37, 0, 38, 0, 39,
                                                      0, 56, 0, 57, 0, 58, 0, 59, 0, 60, 0, 61, 0, 62, 0, 63);
         __auto_type halves = TW_AS(uint16_t, twice); __auto_type stored = halves; __asm__ volatile("" : "+m"(stored));
         halves.hi = stored.hi; TW_F16_TO_F32(halves); })
    paired: false
    per_cycle: 1
  # Each code has 0x80 below it if it is negative or NaN, but not both. 128 times the sum of the two signed bytes is
  # then the f16 of TW_F8E4M3FN_TO_F32.
  - <<: *small_floats
    types: f32f8e4m3fnf32
    rhs: >-
      ({ TW_VECTOR(uint8_t, 32) twice = 0; twice.lo = twice.hi = $x; __asm__ volatile("" : "+x"(twice));
         twice = __builtin_shufflevector(twice, twice, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7,
                                         24, 24, 25, 25, 26, 26, 27, 27, 28, 28, 29, 29, 30, 30, 31, 31);
         twice = (twice + TW_AS(uint8_t, TW_SPLAT(uint16_t, 16, 1))) & TW_AS(uint8_t, TW_SPLAT(uint16_t, 16, 0xff80));
         TW_VECTOR(int16_t, 16) halves = __builtin_ia32_pmaddubsw256(TW_SPLAT(char, 32, 128), TW_AS(char, twice));
         __asm__ volatile("" : "+m"(halves)); TW_F16_TO_F32(halves) * 256.0f; })
    # LLVM would decode all of a step before it multiplies any, and spill.
    multiply: >-
      ({ __auto_type both = __builtin_elementwise_fma($lhs, $rhs, $acc);
         TW_VECTOR(float, 8) low = both.lo, high = both.hi;
         __asm__ volatile("" : "+x"(low), "+x"(high)); TW_JOIN(low, high); })
    per_cycle: 0.75
  # Along K, one load gives two vectors: the even elements and the odd ones.
  - &two_brains
    types: bf16bf16f32
    shape: 1x8x2
    instruction: vfmadd231ps
    lhs_parts: &even_and_odd ["TW_AS(float, TW_AS(uint32_t, $x) << 16)", "TW_AS(float, TW_AS(uint32_t, $x) & 0xffff0000)"]
    rhs_parts: *even_and_odd
    multiply: __builtin_elementwise_fma($lhs1, $rhs1, __builtin_elementwise_fma($lhs0, $rhs0, $acc))
    per_cycle: 0.7
    temporaries: 2
  - {<<: *two_brains, types: f32bf16f32, lhs_parts: [$x.even, $x.odd]}

  - types: s32s32s32
    shape: 1x8x1
    instruction: vpmulld
    multiply: $acc + $lhs * $rhs
    per_cycle: 1
    temporaries: 1
  - &pairs
    types: s16s16s32
    shape: 1x8x2
    instruction: vpmaddwd
    multiply: $acc + TW_AS(int32_t, __builtin_ia32_pmaddwd256($lhs, $rhs))
    paired: true
    per_cycle: 1.5
    temporaries: 1
  - <<: *pairs
    types: [s8s8s32, u8s8s32, u8u8s32]
    lhs: TW_CAST(int16_t, $x)
    rhs: TW_CAST(int16_t, $x)
    broadcast: staged
    per_cycle: 1.1
  - {<<: *pairs, types: s16s8s32, rhs: "TW_CAST(int16_t, $x)", per_cycle: 1.49}
  - <<: *pairs
    types: s16u4s32
    rhs: TW_NIBBLES_TO_HALVES(uint16_t, $x)
    per_cycle: 1.1
    temporaries: 2

  # Flipping the sign bit adds 8 to a nibble. Two products of 15 and 128 are far from saturating.
  - types: s8s4s32
    shape: 1x8x4
    instruction: vpmaddubsw
    rhs: TW_NIBBLES_TO_BYTES($x ^ (int8_t)0x88)
    offsets_rhs: true
    multiply: >-
      $acc + TW_AS(int32_t, __builtin_ia32_pmaddwd256(__builtin_ia32_pmaddubsw256($rhs, $lhs), TW_SPLAT(int16_t, 16, 1)))
    per_cycle: 0.75
    temporaries: 2

  # Only for quantised weights. Two products of 127 and 127 do not saturate.
  - types: [s8u4f32, s8u7f32]
    shape: 1x8x4
    instruction: vpmaddubsw
    multiply: TW_AS(int16_t, $acc) + TW_AS(int16_t, __builtin_ia32_pmaddubsw256($rhs, $lhs))
    widen_pairs: __builtin_ia32_pmaddwd256($x, $scale)
    temporaries: 1
  # Two products of opposite signs cannot saturate.
  - types: s8u8f32
    shape: 1x8x4
    instruction: vpmaddubsw
    balanced: true
    multiply: >-
      $acc + TW_AS(int32_t, __builtin_ia32_pmaddwd256(__builtin_ia32_pmaddubsw256($rhs, $lhs), TW_SPLAT(int16_t, 16, 1)))
    per_cycle: 1
    temporaries: 3
