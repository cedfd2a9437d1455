# Shapes are for 128 bits, and right at any length. That is NEON's length, but no core's SVE is
# slower than its NEON and some are far faster, so `per_cycle` is a little higher.
kind: scalable
features: [sve]
include: [arm_sve.h]
vector_bits: 128
registers: 32
lanes: svcntw()
active: svwhilelt_b32_s64(0, $count)
load: svld1($active, $address)
store: svst1($active, $address, $acc)
atoms:
  - &floats
    types: f32f32f32
    shape: 1x4x1
    instruction: fmla
    zero: svdup_f32(0)
    lhs: svdup_f32($x)
    rhs: svld1($active, $address)
    multiply: svmla_x(svptrue_b8(), $acc, $lhs, $rhs)
    per_cycle: 2.25
    temporaries: 1
  - <<: *floats
    types: f64f64f64
    shape: 1x2x1
    lanes: svcntd()
    active: svwhilelt_b64_s64(0, $count)
    zero: svdup_f64(0)
    lhs: svdup_f64($x)
  - <<: *floats
    types: f32f16f32
    rhs: svcvt_f32_x(svptrue_b8(), svreinterpret_f16(svld1uh_u32($active, $address)))
    per_cycle: 1.85
  - <<: *floats
    types: f32bf16f32
    rhs: svreinterpret_f32(svlsl_x(svptrue_b8(), svld1uh_u32($active, $address), 16))
    per_cycle: 1.9
  - {<<: *floats, types: s32s32s32, instruction: mla, zero: svdup_s32(0), lhs: svdup_s32($x), per_cycle: 0.55}
  - &bytes
    <<: *floats
    types: s8s8s32
    shape: 1x4x4
    instruction: sdot
    zero: svdup_s32(0)
    lhs: svreinterpret_s8(svdup_u32(TW_AS(uint32_t, TW_LOAD(lhs_t, 4, $address))[0]))
    rhs: svreinterpret_s8(svld1_u32($active, (const uint32_t *)$address))
    multiply: svdot($acc, $lhs, $rhs)
  - <<: *bytes
    types: u8u8s32
    instruction: udot
    lhs: svreinterpret_u8(svdup_u32(TW_AS(uint32_t, TW_LOAD(lhs_t, 4, $address))[0]))
    rhs: svreinterpret_u8(svld1_u32($active, (const uint32_t *)$address))
    multiply: svreinterpret_s32(svdot(svreinterpret_u32($acc), $lhs, $rhs))
