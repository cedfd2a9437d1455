op: quantized
arch: arm_64
isa: neon
types: [f32u4f32, f32u8f32]
tiles: [1x32x1, 2x16x1, 5x16x1]
---
op: quantized
arch: arm_64
isa: neon
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x16x4, 4x16x4]
---
op: quantized
arch: arm_64
isa: dotprod
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x32x4, 2x16x4, 4x16x4]
---
op: quantized
arch: arm_64
isa: i8mm
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x32x4, 2x16x8, 4x16x8]
