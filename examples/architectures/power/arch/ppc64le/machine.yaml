# The keys are explained in docs/atoms.md.
linux:
  system_call: "mr 0, 6\n sc\n bnslr\n neg 3, 3\n blr"
  numbers: {read: 3, write: 4, mprotect: 125, exit: 1}
  qemu: qemu-ppc64le -cpu power9
loads: l(x|v|f|[bhw][za]|d)
timing_models: [pwr9]
