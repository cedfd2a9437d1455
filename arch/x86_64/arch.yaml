# The keys are explained in docs/atoms.md.
aliases: [amd64, x64]
pointer_bits: 64
triple: x86_64-unknown-none-elf
output_triple: x86_64-unknown-linux-gnu
object_formats: [ELF, MachO, COFF]
llvm_tables: x86
default_cpu: x86-64
cpu_aliases: {generic: x86-64, corei7-avx: sandybridge, core-avx-i: ivybridge, core-avx2: haswell}
# Or LLVM splits vpdpwssd in two to shorten a chain, though a tile has enough chains to hide its latency.
also_implies: {avxvnni: [fast_dpwssd], avx512vnni: [fast_dpwssd]}
abis:
  default:
    flags: [-march=x86-64]
    features: [64bit, sse2]
refused_features: [16bit-mode, 32bit-mode, soft-float]

# The size is in rax. Every register is kept.
windows_stack_probe:
  - "51"             # push rcx
  - "31c9"           # xor ecx, ecx
  - "48f7d8"         # neg rax
  - "4881e900100000" # next: sub rcx, 4096
  - "4839c1"         # cmp rcx, rax
  - "480f4cc8"       # cmovl rcx, rax
  - "84440c10"       # test [rsp + 16 + rcx], al
  - "4839c1"         # cmp rcx, rax
  - "7fe9"           # jg next
  - "48f7d8"         # neg rax
  - "59"             # pop rcx
  - "c3"             # ret

cpu_data:
  sse3: 0
  ssse3: 1
  sse4.1: 2
  sse4.2: 3
  sse4a: 4
  avx: 10
  fma: 11
  fma4: 12
  xop: 13
  f16c: 14
  avx2: 15
  avx512f: 20
  avx512cd: 21
  avx512vl: 22
  avx512dq: 23
  avx512bw: 24
  avx512ifma: 25
  avx512vbmi: 26
  avx512vpopcntdq: 27
  avx512vnni: 28
  avx512vbmi2: 29
  avx512bitalg: 30
  avx512bf16: 31
  avx512fp16: 32
  amx-tile: 50
  amx-int8: 51
  amx-bf16: 52
  # IREE has no bits for these.
  avxvnni: 63
  avxvnniint8: 62
  avxvnniint16: 61
  avxneconvert: 60
  amx-fp16: 59

host:
  # LLVM reads CPUID and XCR0, so it leaves out registers that the system does not save.
  ask_llvm: true
  # For the C library, which has no LLVM: [leaf, subleaf, register, bit, the bits of XCR0 that it needs].
  # The registers count from eax: eax, ebx, ecx, edx.
  cpuid:
    sse3: [1, 0, 2, 0, 0]
    ssse3: [1, 0, 2, 9, 0]
    sse4.1: [1, 0, 2, 19, 0]
    sse4.2: [1, 0, 2, 20, 0]
    sse4a: [0x80000001, 0, 2, 6, 0]
    avx: [1, 0, 2, 28, 0x6]
    fma: [1, 0, 2, 12, 0x6]
    f16c: [1, 0, 2, 29, 0x6]
    avx2: [7, 0, 1, 5, 0x6]
    avxvnni: [7, 1, 0, 4, 0x6]
    avxvnniint8: [7, 1, 3, 4, 0x6]
    avxneconvert: [7, 1, 3, 5, 0x6]
    avxvnniint16: [7, 1, 3, 10, 0x6]
    avx512f: [7, 0, 1, 16, 0xe6]
    avx512dq: [7, 0, 1, 17, 0xe6]
    avx512cd: [7, 0, 1, 28, 0xe6]
    avx512bw: [7, 0, 1, 30, 0xe6]
    avx512vl: [7, 0, 1, 31, 0xe6]
    avx512vbmi: [7, 0, 2, 1, 0xe6]
    avx512vnni: [7, 0, 2, 11, 0xe6]
    avx512fp16: [7, 0, 3, 23, 0xe6]
    avx512bf16: [7, 1, 0, 5, 0xe6]
    amx-bf16: [7, 0, 3, 22, 0x60000]
    amx-tile: [7, 0, 3, 24, 0x60000]
    amx-int8: [7, 0, 3, 25, 0x60000]
    amx-fp16: [7, 1, 0, 21, 0x60000]
  # By core, each [0xFFMM] of family and model, or [first, last]. The first match counts.
  core_ids:
    haswell: [[0x63c], [0x63f], [0x645], [0x646]]
    broadwell: [[0x63d], [0x647], [0x64f], [0x656]]
    skylake: [[0x64e], [0x65e], [0x68e], [0x69e], [0x6a5], [0x6a6]]
    skylake-avx512: [[0x655]]
    icelake-client: [[0x67d], [0x67e]]
    icelake-server: [[0x66a], [0x66c]]
    rocketlake: [[0x6a7]]
    tigerlake: [[0x68c], [0x68d]]
    alderlake: [[0x697], [0x69a]]
    raptorlake: [[0x6b7], [0x6ba], [0x6bf]]
    meteorlake: [[0x6aa], [0x6ac]]
    sapphirerapids: [[0x68f]]
    emeraldrapids: [[0x6cf]]
    graniterapids: [[0x6ad]]
    znver2: [[0x1730, 0x17af]]
    znver3: [[0x1900, 0x190f], [0x1920, 0x195f]]
    znver4: [[0x1900, 0x19ff]]
  # arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
  linux_permissions:
    amx-tile: [158, 0x1023, 18]
  # mov eax, edi; mov rdi, rsi; mov rsi, rdx; syscall; ret
  linux_system_call: 89f8 4889f7 4889d6 0f05 c3
