# What a depthwise layer runs on when the target has no tile of its own.
op: depthwise
isa: generic
types: [f32f32f32, f16f16f32, bf16bf16f32, s8s8s32, u8s8s32, u8u8s32]
tiles: [2x4x1]
