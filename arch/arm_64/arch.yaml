# The keys are explained in docs/atoms.md.
aliases: [aarch64, arm64]
pointer_bits: 64
triple: aarch64-unknown-none-elf
output_triple: aarch64-unknown-linux-gnu
object_formats: [ELF, MachO, COFF]
llvm_tables: aarch64
default_cpu: generic
# LLVM's scheduling models for these are incomplete, and it aborts on a paired load.
unscheduled_cpus: [ampere1b, oryon-1]
abis:
  default:
    flags: [-march=armv8-a]
    features: [neon]

# A sixteenth of the size is in x15. Only x16 and x17 change.
windows_stack_probe:
  - "f0030091"       # mov x16, sp
  - "11120fcb"       # sub x17, x16, x15, lsl 4
  - "100640d1"       # next: sub x16, x16, 4096
  - "1f0211eb"       # cmp x16, x17
  - "1082919a"       # csel x16, x16, x17, hi
  - "1f0240f9"       # ldr xzr, [x16]
  - "88ffff54"       # b.hi next
  - "c0035fd6"       # ret

cpu_data:
  fp-armv8: 0
  lse: 1
  lse128: 2
  fullfp16: 10
  fp16fml: 11
  dotprod: 12
  i8mm: 13
  bf16: 14
  sve: 20
  sve2: 21
  sve2p1: 22
  sve2-bitperm: 23
  f32mm: 24
  f64mm: 25
  sme: 30
  sme2: 31
  sme2p1: 32
  sme-f16f16: 33
  sme-f64f64: 34
  sme-i16i64: 35

host:
  # [entry, bit] in the auxiliary vector: 16 is AT_HWCAP and 26 is AT_HWCAP2.
  linux_hwcaps:
    lse: [16, 8]
    fullfp16: [16, 10]
    dotprod: [16, 20]
    sve: [16, 22]
    fp16fml: [16, 23]
    sve2: [26, 1]
    sve2-bitperm: [26, 4]
    f32mm: [26, 10]
    f64mm: [26, 11]
    i8mm: [26, 13]
    bf16: [26, 14]
    sme: [26, 23]
    sme-i16i64: [26, 24]
    sme-f64f64: [26, 25]
    sve2p1: [26, 36]
    sme2: [26, 37]
    sme2p1: [26, 38]
    sme-f16f16: [26, 42]
    lse128: [26, 47]
  # For the C library, which has no LLVM. By core, each [0xIIPPP] of MIDR_EL1's implementer and part, or [first, last].
  core_ids:
    cortex-a53: [[0x41d03]]
    cortex-a76: [[0x41d0b]]
    neoverse-n1: [[0x41d0c]]
    neoverse-v1: [[0x41d40]]
    neoverse-v2: [[0x41d4f]]
    apple-m1: [[0x61020, 0x61029]]
    apple-m2: [[0x61030, 0x61039]]
    apple-m3: [[0x61048, 0x61049]]
  macos_sysctls:
    lse: hw.optional.arm.FEAT_LSE
    fullfp16: hw.optional.arm.FEAT_FP16
    fp16fml: hw.optional.arm.FEAT_FHM
    dotprod: hw.optional.arm.FEAT_DotProd
    i8mm: hw.optional.arm.FEAT_I8MM
    bf16: hw.optional.arm.FEAT_BF16
    sve: hw.optional.arm.FEAT_SVE
    sme: hw.optional.arm.FEAT_SME
    sme2: hw.optional.arm.FEAT_SME2
    sme2p1: hw.optional.arm.FEAT_SME2p1
    sme-f16f16: hw.optional.arm.FEAT_SME_F16F16
    sme-f64f64: hw.optional.arm.FEAT_SME_F64F64
    sme-i16i64: hw.optional.arm.FEAT_SME_I16I64
