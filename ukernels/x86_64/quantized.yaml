op: quantized
arch: x86_64
isa: avx2
types: [f32u4f32, f32u8f32]
tiles: [1x32x1, 2x32x1, 4x16x1, 6x16x1]
---
op: quantized
arch: x86_64
isa: avx2
types: [s8u4f32, s8u7f32]
tiles: [1x64x4, 2x16x4, 4x16x4, 6x16x4]
---
op: quantized
arch: x86_64
isa: avx2
types: s8u8f32
tiles: [1x64x4, 2x16x4, 4x16x4, 5x16x4]
---
op: quantized
arch: x86_64
isa: avxvnni
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x64x4, 2x32x4, 4x16x4, 6x16x4]
---
op: quantized
arch: x86_64
isa: avx512
types: [f32u4f32, f32u8f32]
tiles: [1x64x1, 4x64x1, 12x32x1]
---
op: quantized
arch: x86_64
isa: avx512
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x64x4, 4x32x4, 6x32x4]
---
op: quantized
arch: x86_64
isa: avx512vnni
types: [s8u4f32, s8u7f32, s8u8f32]
# The tallest keeps its sums in registers. On Zen 4 that is a tenth to a quarter faster than 6x32x4.
tiles: [1x64x4, 4x32x4, 8x16x4]
