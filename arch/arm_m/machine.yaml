# How the harness runs this architecture. The keys are explained in docs/atoms.md.
# qemu-arm aborts on these cores, so programs run on Arm's MPS2 and MPS3 boards.
bare_metal:
  startup: startup.h
  boards:
    # A Cortex-M3.
    - &mps2
      qemu: qemu-system-arm -M mps2-an385
      features: []
      reset: 0
      program: {start: 0x20000000, kib: 4096}
      arena: {start: 0x21000000, kib: 16384}
    # A Cortex-M4 with an FPU.
    - {<<: *mps2, qemu: qemu-system-arm -M mps2-an386, features: [dsp, fpregs]}
    # A Cortex-M55, which can also run what was compiled for an M7 or an M33.
    - qemu: qemu-system-arm -M mps3-an547
      features: [dsp, fpregs, fp-armv8d16sp, fp64, v8m.main, mve, mve.fp]
      reset: 0
      program: {start: 0x60000000, kib: 16384}
      arena: {start: 0x61000000, kib: 16384}
emulated: [dsp, mve, mve.fp]
loads: v?ld|pop
timing_models: [cortex-m4, cortex-m55]
