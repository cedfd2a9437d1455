# A tile is pixels by channels by rows of the filter. The C entry point takes the first of each list.
op: depthwise
arch: x86_64
isa: sse2
types: f32f32f32
tiles: [7x4x1]
---
op: depthwise
arch: x86_64
isa: sse2
types: [s8s8s32, u8s8s32, u8u8s32]
tiles: [4x8x2]
---
op: depthwise
arch: x86_64
isa: avx2
types: f32f32f32
tiles: [7x8x1, 4x16x1]
---
op: depthwise
arch: x86_64
isa: avx2
types: [f16f16f32, bf16bf16f32]
tiles: [7x8x1]
---
op: depthwise
arch: x86_64
isa: avx2
types: [s8s8s32, u8s8s32, u8u8s32]
tiles: [7x16x2, 4x16x2]
---
op: depthwise
arch: x86_64
isa: avx512
types: f32f32f32
tiles: [7x16x1, 8x16x1]
---
op: depthwise
arch: x86_64
isa: avx512
types: [f16f16f32, bf16bf16f32]
tiles: [7x16x1]
---
op: depthwise
arch: x86_64
isa: avx512
types: [s8s8s32, u8s8s32, u8u8s32]
tiles: [7x32x2]
---
op: depthwise
arch: x86_64
isa: avx512vnni
types: s8s8s32
tiles: [7x32x2]
