op: depthwise
arch: arm_64
isa: neon
types: f32f32f32
tiles: [7x8x1, 8x8x1]
---
op: depthwise
arch: arm_64
isa: neon
types: [f16f16f32, bf16bf16f32, s8s8s32, u8s8s32, u8u8s32]
tiles: [7x8x1]
