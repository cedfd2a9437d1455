op: quantized
arch: riscv_64
isa: v_fixed
types: [f32u4f32, f32u8f32]
tiles: [1x16x1, 5x16x1]
---
op: quantized
arch: riscv_64
isa: v_fixed
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x16x4, 3x16x4]
