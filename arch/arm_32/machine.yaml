# How the harness runs this architecture. The keys are explained in docs/atoms.md.
linux:
  system_call: "push {r7, lr}\n mov r7, r3\n svc 0\n pop {r7, pc}"
  numbers: {read: 3, write: 4, mprotect: 125, exit: 1}
  qemu: qemu-arm -cpu max
emulated: [neon, vfp4, fp16, dotprod]
loads: v?ld
timing_models: [cortex-a57]
