op: depthwise
arch: arm_32
isa: neon
types: f32f32f32
tiles: [7x4x1]
---
op: depthwise
arch: arm_32
isa: neon
types: [s8s8s32, u8s8s32, u8u8s32]
tiles: [4x8x1]
