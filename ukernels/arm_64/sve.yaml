# Four vectors across. The width is that of 512-bit vectors; any other N0 is served too.
op: mmt4d
arch: arm_64
isa: sve
types: [f32f32f32, f32f16f32, f32bf16f32, s32s32s32]
tiles: [6x64x1]
---
op: mmt4d
arch: arm_64
isa: sve
types: f64f64f64
tiles: [6x32x1]
---
op: mmt4d
arch: arm_64
isa: sve
types: [s8s8s32, u8u8s32]
tiles: [6x64x4]
