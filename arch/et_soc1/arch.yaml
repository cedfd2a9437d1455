# Esperanto's ET-SoC-1. The keys are explained in docs/atoms.md, and the chip in docs/new-chip.md.
aliases: [etsoc1, etsoc]
pointer_bits: 64
triple: riscv64-unknown-none-elf
llvm_tables: riscv
default_cpu: generic-rv64
only_default_cpu: true
code_model: medium
relocation: static
abis:
  lp64f:
    flags: [-march=rv64imfc, -mabi=lp64f, -mcmodel=medany, -mno-relax]
    features: [64bit, m, f, c]
    llvm_abi: lp64f
refused_features: [32bit, e, a, d, zfinx, zve32x]
cpu_data: {}

# This module of the package takes over `tilewright compile`, `run` and `explain`, with these files.
backend: et_soc1.commands
files: [start.S, runtime_start.S, link.ld, arguments.h]
