# How the harness runs this architecture. The keys are explained in docs/atoms.md.
linux:
  system_call: "mov %rcx, %rax\n syscall\n ret"
  numbers: {read: 0, write: 1, mprotect: 10, exit: 60}
  flags: [-mstackrealign]
  qemu: qemu-x86_64 -cpu max
emulated: [sse3, ssse3, sse4.1, sse4.2, sse4a, avx, fma, f16c, avx2]
reads_masked_lanes: true
loads: '(?!lea|prefetch|nop).*\(.*\)(,|\{1to)|tileload'
# llvm-mca's figures for AMX are placeholders.
timing_models: [skylake, icelake-server, alderlake]
