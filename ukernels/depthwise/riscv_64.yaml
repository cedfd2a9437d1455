op: depthwise
arch: riscv_64
isa: v_fixed
types: [f32f32f32, s8s8s32, u8s8s32, u8u8s32]
tiles: [7x8x1]
