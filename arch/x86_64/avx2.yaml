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
  # It goes by its conversion, for the cores on which that takes a multiplier's turn.
  - {<<: *real, types: f32f16f32, instruction: vcvtph2ps, rhs: "TW_F16_TO_F32($x)", paired: false, per_cycle: 1.98}
  - {<<: *real, types: f32bf16f32, rhs: *spread, paired: false, per_cycle: 1.98}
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
