# The products that quantised tiles compute: the activations as the tile reads them, the weights' codes, and the sums.
# A section that has an operation's name holds that operation's own products.
quantized:
  f32u4f32: {code: 0xc0, code_bits: [1, 4]}
  f32u8f32: {code: 0xc1, code_bits: [5, 8]}
  s8u4f32: {code: 0xc2, code_bits: [1, 4]}
  s8u7f32: {code: 0xc4, code_bits: [5, 7], elements: [s8, u8, f32]}
  s8u8f32: {code: 0xc3, code_bits: [8, 8]}

# docs/extending.md explains the keys. Stored weights depend on an entry's name and parts, so those never change.
formats:
  TW4: {code: 1, quantize: true, parts: {scale: {type: bf16}, code: {bits: 4}}, meaning: scale * (code - 8)}
  TW8: {code: 2, quantize: true, parts: {scale: {type: bf16}, code: {bits: 8}}, meaning: scale * (code - 128)}

  # Plain codes take the smallest of these, or of the two above, that holds their scales and zero points exactly.
  U4_F16:
    code: 3
    parts: &half {scale: {type: f16}, zero_point: {type: u8}, code: {bits: 4}}
    meaning: &plain scale * (code - zero_point)
  U4_F32: {code: 4, parts: &single {<<: *half, scale: {type: f32}}, meaning: *plain}
  U4_F16_16: {code: 5, group: 16, parts: *half, meaning: *plain}
  U4_F32_16: {code: 6, group: 16, parts: *single, meaning: *plain}
  U4_ANY: {code: 7, group: 16, parts: &any {<<: *single, zero_point: {type: f32}}, meaning: *plain}
  U8_F32: {code: 8, parts: {<<: *single, code: {bits: 8}}, meaning: *plain}
  U8_ANY: {code: 9, group: 16, parts: {<<: *any, code: {bits: 8}}, meaning: *plain}

  Q4_0:
    code: 16
    ggml: 2
    block: 32
    fields: {d: 2, qs: 16}
    parts:
      scale: &d {type: f16, from: d}
      code: &nibble {bits: 4, from: "qs[i % 16] >> i // 16 * 4 & 15"}
    meaning: scale * (code - 8)
  Q4_1:
    code: 17
    ggml: 3
    block: 32
    fields: {d: 2, m: 2, qs: 16}
    parts: {scale: *d, offset: &m {type: f16, from: m}, code: *nibble}
    meaning: scale * code + offset
  Q5_0:
    code: 18
    ggml: 6
    block: 32
    fields: {d: 2, qh: 4, qs: 16}
    parts:
      scale: *d
      code: &five {bits: 5, from: "qs[i % 16] >> i // 16 * 4 & 15 | (qh >> i & 1) << 4"}
    meaning: scale * (code - 16)
  Q5_1:
    code: 19
    ggml: 7
    block: 32
    fields: {d: 2, m: 2, qh: 4, qs: 16}
    parts: {scale: *d, offset: *m, code: *five}
    meaning: scale * code + offset
  Q8_0:
    code: 20
    ggml: 8
    block: 32
    fields: {d: 2, qs: 32}
    parts: {scale: *d, code: {bits: 8, signed: true, from: "qs[i]"}}
    meaning: scale * code

  Q2_K:
    code: 21
    ggml: 10
    block: 256
    fields: {s: 16, qs: 64, d: 2, dmin: 2}
    parts:
      scale: *d
      offset: &dmin {type: f16, from: dmin}
      subscale: {bits: 4, every: 16, from: "s[i] & 15"}
      suboffset: {bits: 4, every: 16, from: "s[i] >> 4"}
      code: {bits: 2, from: "qs[i // 128 * 32 + i % 32] >> i // 32 % 4 * 2 & 3"}
    meaning: &with_minimum scale * subscale * code - offset * suboffset
  Q3_K:
    code: 22
    ggml: 11
    block: 256
    fields: {qh: 32, qs: 64, s: 12, d: 2}
    parts:
      scale: *d
      subscale: {bits: 6, every: 16, from: "s[i % 8] >> i // 8 * 4 & 15 | (s[8 + i % 4] >> i // 4 * 2 & 3) << 4"}
      code: {bits: 3, from: "qs[i // 128 * 32 + i % 32] >> i // 32 % 4 * 2 & 3 | (qh[i % 32] >> i // 32 & 1) << 2"}
    meaning: scale * (subscale - 32) * (code - 4)
  Q4_K:
    code: 23
    ggml: 12
    block: 256
    fields: {d: 2, dmin: 2, s: 12, qs: 128}
    parts: &six_bit_scales
      scale: *d
      offset: *dmin
      subscale: {bits: 6, every: 32, from: "s[i] & 63 if i < 4 else s[i + 4] & 15 | s[i - 4] >> 6 << 4"}
      suboffset: {bits: 6, every: 32, from: "s[i + 4] & 63 if i < 4 else s[i + 4] >> 4 | s[i] >> 6 << 4"}
      code: {bits: 4, from: "qs[i // 64 * 32 + i % 32] >> i // 32 % 2 * 4 & 15"}
    meaning: *with_minimum
  Q5_K:
    code: 24
    ggml: 13
    block: 256
    fields: {d: 2, dmin: 2, s: 12, qh: 32, qs: 128}
    parts:
      <<: *six_bit_scales
      code: {bits: 5, from: "qs[i // 64 * 32 + i % 32] >> i // 32 % 2 * 4 & 15 | (qh[i % 32] >> i // 32 & 1) << 4"}
    meaning: *with_minimum
  Q6_K:
    code: 25
    ggml: 14
    block: 256
    fields: {ql: 128, qh: 64, s: 16, d: 2}
    parts:
      scale: *d
      subscale: {bits: 8, signed: true, every: 16, from: "s[i]"}
      code:
        bits: 6
        from: >-
          ql[i // 128 * 64 + i % 64] >> i // 64 % 2 * 4 & 15
          | (qh[i // 128 * 32 + i % 32] >> i // 32 % 4 * 2 & 3) << 4
    meaning: scale * subscale * (code - 32)

  IQ4_NL:
    code: 26
    ggml: 20
    block: 32
    fields: {d: 2, qs: 16}
    parts: {scale: *d, code: *nibble}
    table: &non_linear [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    meaning: scale * table[code]
  IQ4_XS:
    code: 27
    ggml: 23
    block: 256
    fields: {d: 2, sh: 2, sl: 4, qs: 128}
    parts:
      scale: *d
      subscale: {bits: 6, every: 32, from: "sl >> i * 4 & 15 | (sh >> i * 2 & 3) << 4"}
      code: {bits: 4, from: "qs[i // 32 * 16 + i % 16] >> i // 16 % 2 * 4 & 15"}
    table: *non_linear
    meaning: scale * (subscale - 32) * table[code]
  MXFP4:
    code: 28
    ggml: 39
    block: 32
    fields: {e: 1, qs: 16}
    parts: {scale: {type: e8, from: e}, code: *nibble}
    # Twice the values of a 4-bit float, which makes them whole.
    table: [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]
    meaning: scale * table[code]
