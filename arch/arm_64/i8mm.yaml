# Each instruction multiplies two rows by two columns, and keeps the 2×2 sums row by row.
extends: neon
features: [i8mm]
atoms:
  - &block
    types: s8s8s32
    shape: 2x2x8
    instruction: smmla
    multiply: vmmlaq_s32($acc, $lhs, $rhs)
    broadcast: lane
  - {<<: *block, types: u8u8s32, instruction: ummla, multiply: "vmmlaq_u32($acc, $lhs, $rhs)"}
  - {<<: *block, types: u8s8s32, instruction: usmmla, multiply: "vusmmlaq_s32($acc, $lhs, $rhs)"}
  - <<: *block
    types: s8s4s32
    shape: 2x2x16
    lhs_parts: [$x.even, $x.odd]
    rhs_parts: [TW_LOW_NIBBLES($x), TW_HIGH_NIBBLES($x)]
    multiply: vmmlaq_s32(vmmlaq_s32($acc, $lhs0, $rhs0), $lhs1, $rhs1)
    per_cycle: 0.8

  # Only for quantised weights. One row has nothing to pair with, so it takes this extension's dot product.
  - types: &quantized [s8u4f32, s8u7f32, s8u8f32]
    shape: 1x4x4
    instruction: usdot
    multiply: vusdotq_s32($acc, $rhs, $lhs)
  - types: *quantized
    shape: 2x4x8
    instruction: smmla
    centred: true
    multiply: TW_JOIN(vmmlaq_s32($acc.lo, $lhs, $rhs.lo), vmmlaq_s32($acc.hi, $lhs, $rhs.hi))
    widen: __builtin_shufflevector($x, $x, 0, 1, 4, 5, 2, 3, 6, 7)
    per_cycle: 1
    temporaries: 4
