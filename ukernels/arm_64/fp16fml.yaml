op: mmt4d
arch: arm_64
isa: fp16fml
types: [f16f16f32, f16f16f16]
tiles: [8x8x1]
