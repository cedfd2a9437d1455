# Attention multiplies in f32, whatever its operands' type. With a K0 of 1, a tile is M0 keys by N0 rows, and its
# vectors run along the rows. With a K0 of one vector, it is M0 rows by N0 keys, and they run along the depth.
op: attention
isa: generic
types: f32f32f32
tiles: [4x8x1, 1x4x4]
---
op: attention
arch: x86_64
isa: avx2
types: f32f32f32
tiles: [6x16x1, 4x2x8, 2x4x8, 1x8x8]
---
op: attention
arch: x86_64
isa: avx512
types: f32f32f32
tiles: [8x32x1, 8x16x1, 4x4x16, 1x4x16]
---
op: attention
arch: arm_64
isa: neon
types: f32f32f32
tiles: [4x16x1, 4x4x4, 1x8x4]
