# Each tile takes any N0; the width here is that of 128-bit vectors.
op: mmt4d
arch: riscv_64
isa: v
types: [f32f32f32, s8s8s32, u8s8s32, u8u8s32, s16s16s32, s16s8s32, s32s32s32]
tiles: [7x16x1]
---
op: mmt4d
arch: riscv_64
isa: v
types: f64f64f64
tiles: [7x8x1]
---
op: mmt4d
arch: riscv_64
isa: v
types: [bf16bf16f32, bf16bf16bf16, f32bf16f32]
tiles: [6x16x1]
---
op: mmt4d
arch: riscv_64
isa: v
types: [s8s4s32, s16u4s32]
tiles: [6x16x2]
---
op: mmt4d
arch: riscv_64
isa: zvfhmin
types: [f16f16f32, f16f16f16, f32f16f32]
tiles: [6x16x1]
---
op: mmt4d
arch: riscv_64
isa: zvfh
types: [f16f16f32, f16f16f16]
tiles: [7x16x1]
---
op: mmt4d
arch: riscv_64
isa: zvfbfwma
types: [bf16bf16f32, bf16bf16bf16]
tiles: [7x16x1]
