# The keys are explained in docs/atoms.md. These files call clang's builtins, because reading
# immintrin.h takes longer than compiling a file of tiles.
vector_bits: 128
registers: 16
pin: xmm
atoms:
  - &real
    types: f32f32f32
    shape: 1x4x1
    instruction: mulps
    multiply: $acc + $lhs * $rhs
    broadcast: lane
    per_cycle: 1
    temporaries: 2
  - {<<: *real, types: f64f64f64, shape: 1x2x1, instruction: mulpd}
  - <<: *real
    types: [f16f16f32, f16f16f16]
    lhs: TW_F16_TO_F32($x)
    rhs: TW_F16_TO_F32($x)
    broadcast: staged
    costly: true
    per_cycle: 0.25
    temporaries: 5
  - <<: *real
    types: [bf16bf16f32, bf16bf16bf16]
    lhs: TW_BF16_TO_F32($x)
    rhs: TW_BF16_TO_F32($x)
    per_cycle: 0.75
    temporaries: 2

  # pmaddwd wraps in its one overflow, 2 × (−32768)², so the sums are exact modulo 2³².
  - &pairs
    types: s16s16s32
    shape: 1x4x2
    instruction: pmaddwd
    multiply: $acc + TW_AS(int32_t, __builtin_ia32_pmaddwd128($lhs, $rhs))
    broadcast: lane
    per_cycle: 1
    temporaries: 2
  - <<: *pairs
    types: [s8s8s32, u8s8s32, u8u8s32, s16s8s32]
    lhs: TW_CAST(int16_t, $x)
    rhs: TW_CAST(int16_t, $x)
    per_cycle: 0.75
    temporaries: 2
  - <<: *pairs
    types: s8s4s32
    lhs: TW_CAST(int16_t, $x)
    rhs: TW_NIBBLES_TO_HALVES(int16_t, $x)
    per_cycle: 0.75
    temporaries: 3
  - <<: *pairs
    types: s16u4s32
    rhs: TW_NIBBLES_TO_HALVES(uint16_t, $x)
    per_cycle: 0.75
    temporaries: 3
  # Plain C, which reads rhs as it lies.
  - {types: [s8s8s32, u8s8s32, u8u8s32, s16s16s32, s16s8s32], shape: 1x4x1, per_cycle: 0.4}
  # One lane, which needs no mask.
  - {<<: *real, shape: 1x1x1, instruction: mulss, broadcast: load}
  - {<<: *real, types: f64f64f64, shape: 1x1x1, instruction: mulsd, broadcast: load}
  - {types: [s8s8s32, u8s8s32, u8u8s32, s16s16s32, s16s8s32], shape: 1x1x1, per_cycle: 0.5}
