# What a product with quantised weights runs on when the target has no tile of its own.
op: quantized
isa: generic
types: [f32u4f32, f32u8f32]
tiles: [1x16x1, 2x16x1]
---
op: quantized
isa: generic
types: [s8u4f32, s8u7f32, s8u8f32]
tiles: [1x16x4, 2x16x4]
