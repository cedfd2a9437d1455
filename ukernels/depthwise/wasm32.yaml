op: depthwise
arch: wasm32
isa: simd128
types: f32f32f32
tiles: [7x4x1]
---
op: depthwise
arch: wasm32
isa: simd128
types: s8s8s32
tiles: [4x8x2]
