# An atom's sums are a group of four registers. Shapes are for 128 bits, and right at any length.
kind: scalable
features: [v]
include: [rvv.h]
vector_bits: 128
registers: 32
longer: {zvl256b: 256, zvl512b: 512, zvl1024b: 1024}
lanes: __riscv_vsetvlmax_e32m4()
# vsetvl may give less than a whole vector when it is asked for more than one.
active: tw_min($count, $lanes)
zero: __riscv_vfmv_v_f_f32m4(0, $active)
load: __riscv_vle32_v_f32m4($address, $active)
store: __riscv_vse32($address, $acc, $active)
atoms:
  - &floats
    types: f32f32f32
    shape: 1x16x1
    instruction: vfmacc.vf
    rhs: __riscv_vle32_v_f32m4($address, $active)
    multiply: __riscv_vfmacc($acc, $lhs, $rhs, $active)
    per_cycle: 0.25
  - <<: *floats
    types: f64f64f64
    shape: 1x8x1
    lanes: __riscv_vsetvlmax_e64m4()
    zero: __riscv_vfmv_v_f_f64m4(0, $active)
    load: &doubles __riscv_vle64_v_f64m4($address, $active)
    store: __riscv_vse64($address, $acc, $active)
    rhs: *doubles
  - &brains
    <<: *floats
    types: bf16bf16f32
    lhs: __builtin_bit_cast(float, (uint32_t)$x << 16)
    rhs: tw_load_bf16($address, $active)
    per_cycle: 0.2
    temporaries: 4
  - <<: *brains
    types: bf16bf16bf16
    load: tw_load_bf16($address, $active)
    store: tw_store_bf16($address, $acc, $active)
  - {<<: *brains, types: f32bf16f32, lhs: $x, per_cycle: 0.21}

  - &halves
    types: s16s16s32
    shape: 1x16x1
    instruction: vwmacc.vx
    zero: __riscv_vmv_v_x_i32m4(0, $active)
    load: __riscv_vle32_v_i32m4($address, $active)
    rhs: __riscv_vle16_v_i16m2($address, $active)
    multiply: __riscv_vwmacc($acc, $lhs, $rhs, $active)
    per_cycle: 0.25
  - <<: *halves
    types: s32s32s32
    instruction: vmacc.vx
    rhs: __riscv_vle32_v_i32m4($address, $active)
    multiply: __riscv_vmacc($acc, $lhs, $rhs, $active)
  - &bytes
    <<: *halves
    types: [s8s8s32, u8s8s32, s16s8s32]
    rhs: __riscv_vsext_vf2(__riscv_vle8_v_i8m1($address, $active), $active)
    temporaries: 2
  - <<: *bytes
    types: u8u8s32
    rhs: __riscv_vreinterpret_i16m2(__riscv_vzext_vf2(__riscv_vle8_v_u8m1($address, $active), $active))
  # A byte of rhs is both elements of a step.
  - &nibbles
    <<: *halves
    types: s8s4s32
    shape: 1x16x2
    lhs: $address
    rhs: __riscv_vsext_vf2(__riscv_vle8_v_i8m1($address, $active), $active)
    multiply: >-
      __riscv_vwmacc(__riscv_vwmacc($acc, $lhs[0], __riscv_vsra(__riscv_vsll($rhs, 12, $active), 12, $active), $active),
        $lhs[1], __riscv_vsra($rhs, 4, $active), $active)
    per_cycle: 0.125
    temporaries: 6
  - <<: *nibbles
    types: s16u4s32
    rhs: __riscv_vreinterpret_i16m2(__riscv_vzext_vf2(__riscv_vle8_v_u8m1($address, $active), $active))
    multiply: >-
      __riscv_vwmacc(__riscv_vwmacc($acc, $lhs[0], __riscv_vand($rhs, 15, $active), $active),
        $lhs[1], __riscv_vsra($rhs, 4, $active), $active)
