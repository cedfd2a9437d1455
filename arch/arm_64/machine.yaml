# How the harness runs this architecture. The keys are explained in docs/atoms.md.
linux:
  system_call: "mov x8, x3\n svc 0\n ret"
  numbers: {read: 63, write: 64, mprotect: 226, exit: 93}
  qemu: qemu-aarch64 -cpu max,sve-default-vector-length=$bytes,sme-default-vector-length=$bytes,sme_fa64=off
emulated:
  [fp-armv8, lse, fullfp16, fp16fml, dotprod, i8mm, bf16, sve, sve2, sve2-bitperm, f32mm, f64mm, sme, sme-f64f64,
   sme-i16i64]
# QEMU 7.2 takes the 32-bit lanes of these in pairs.
miscomputed: [smopa, umopa, usmopa]
model_attributes: '"aarch64_pstate_sm_enabled"'
scalable: [sve, sme]
vector_bits: [128, 256, 512]
loads: ld
timing_models: [neoverse-v2]
