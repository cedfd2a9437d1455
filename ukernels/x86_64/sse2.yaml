op: mmt4d
arch: x86_64
isa: sse2
types: f32f32f32
tiles: [8x4x1, 4x8x1]
---
op: mmt4d
arch: x86_64
isa: sse2
types: f64f64f64
tiles: [4x4x1]
---
op: mmt4d
arch: x86_64
isa: sse2
types: [f16f16f32, f16f16f16, bf16bf16f32, bf16bf16bf16]
tiles: [8x4x1]
---
op: mmt4d
arch: x86_64
isa: sse2
types: s16s16s32
tiles: [8x4x2, 4x8x2]
---
op: mmt4d
arch: x86_64
isa: sse2
types: [s8s8s32, u8s8s32, u8u8s32, s16s8s32, s8s4s32, s16u4s32]
tiles: [8x4x2]
---
# For one row by a few columns, where a masked load of a wider vector would mostly cross a boundary. The
# tiles of one lane are for strided dots.
op: matmul
arch: x86_64
isa: sse2
types: f32f32f32
tiles: [1x4x1, 1x1x1]
---
op: matmul
arch: x86_64
isa: sse2
types: f64f64f64
tiles: [1x2x1, 1x1x1]
---
# For products so small that packing would take longer than this tile does.
op: matmul
arch: x86_64
isa: sse2
types: [s8s8s32, u8s8s32, u8u8s32, s16s16s32, s16s8s32]
tiles: [4x4x1, 1x1x1]
