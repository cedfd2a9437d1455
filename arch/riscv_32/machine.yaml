# How the harness runs this architecture. The keys are explained in docs/atoms.md.
linux:
  system_call: "mv a7, a3\n ecall\n ret"
  numbers: {read: 63, write: 64, mprotect: 226, exit: 93}
  # Lanes past the vector length are set to ones, as some hardware does.
  qemu: qemu-riscv32 -cpu rv32,v=true,Zfh=true,vext_spec=v1.0,vlen=$bits,rvv_ta_all_1s=true,rvv_ma_all_1s=true
emulated: [f, v, zve32x, zve32f, zfh, zfhmin, zvfh, zvfhmin, zvl64b, zvl128b, zvl256b, zvl512b, zvl1024b]
scalable: [zve32x]
vector_bits: [128, 256, 512, 1024]
at_least: {zvl256b: 256, zvl512b: 512, zvl1024b: 1024}
loads: 'vl|f?l[bhwd]u? '
sets_vectors: vseti?vli
