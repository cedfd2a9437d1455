extends: v
kind: scalable
features: [zvfhmin]
atoms:
  - &widened
    types: f16f16f32
    shape: 1x16x1
    instruction: vfmacc.vf
    lhs: tw_widen_f16($x)
    rhs: &halves __riscv_vfwcvt_f(__riscv_vle16_v_f16m2((const _Float16 *)$address, $active), $active)
    multiply: __riscv_vfmacc($acc, $lhs, $rhs, $active)
    per_cycle: 0.2
    temporaries: 4
  - <<: *widened
    types: f16f16f16
    load: *halves
    store: __riscv_vse16((_Float16 *)$address, __riscv_vfncvt_f($acc, $active), $active)
  - {<<: *widened, types: f32f16f32, lhs: $x, per_cycle: 0.21}
