# The keys are explained in docs/atoms.md.
linux:
  system_call: "lgr %r1, %r5\n svc 0\n br %r14"
  numbers: {read: 3, write: 4, mprotect: 125, exit: 1}
  qemu: qemu-s390x -cpu max
emulated: [vector-enhancements-1]
loads: 'vl(rep[bhfg]|e[bhfg]|lez[bhfg])? '
timing_models: [z14]
