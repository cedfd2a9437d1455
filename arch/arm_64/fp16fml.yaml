extends: neon
features: [fp16fml]
atoms:
  - types: [f16f16f32, f16f16f16]
    shape: 1x8x1
    instruction: fmlal
    multiply: TW_JOIN(vfmlalq_low_f16($acc.lo, $rhs, $lhs), vfmlalq_high_f16($acc.hi, $rhs, $lhs))
    broadcast: lane
    per_cycle: 1
