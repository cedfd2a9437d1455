# For quantised weights, whose panels have 16 columns whatever the CPU, and for depthwise tiles. These vectors of a
# fixed length are two registers of 128 bits, and are right at any length.
features: [v]
vector_bits: 256
registers: 16
atoms:
  - types: [f32u4f32, f32u8f32]
    shape: 1x8x1
    instruction: vfmacc.vf
    multiply: __builtin_elementwise_fma($lhs, $rhs, $acc)
    per_cycle: 0.6

  # The base extension has no dot product, so each 16-bit lane multiplies its two bytes in turn.
  - types: [s8u4f32, s8u7f32]
    shape: 1x8x4
    instruction: vmacc.vv
    lhs: TW_AS(int16_t, $x)
    rhs: TW_AS(int16_t, $x)
    multiply: TW_AS(int16_t, $acc) + ($lhs << 8 >> 8) * ($rhs & 255) + ($lhs >> 8) * ($rhs >> 8)
    widen_pairs: ((TW_AS(int32_t, $x) << 16 >> 16) + (TW_AS(int32_t, $x) >> 16)) * (TW_AS(int32_t, $scale) >> 16)
    per_cycle: 0.25
    temporaries: 3
  - types: s8u8f32
    shape: 1x8x4
    instruction: vmacc.vv
    centred: true
    lhs: TW_AS(int16_t, $x)
    rhs: TW_AS(int16_t, $x)
    multiply: >-
      ({ const tw_integers pairs = TW_AS(int32_t, ($lhs << 8 >> 8) * ($rhs << 8 >> 8) + ($lhs >> 8) * ($rhs >> 8));
         $acc + (pairs << 16 >> 16) + (pairs >> 16); })
    per_cycle: 0.15
    temporaries: 3

  # For depthwise tiles, in which both operands are vectors.
  - types: f32f32f32
    shape: 1x8x1
    instruction: vfmacc.vv
    multiply: __builtin_elementwise_fma($lhs, $rhs, $acc)
    per_cycle: 0.6
  - types: [s8s8s32, u8s8s32, u8u8s32]
    shape: 1x8x1
    instruction: vmacc.vv
    lhs: TW_CAST(int32_t, $x)
    rhs: TW_CAST(int32_t, $x)
    multiply: $acc + $lhs * $rhs
    per_cycle: 0.5
