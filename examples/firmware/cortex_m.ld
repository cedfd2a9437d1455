/* A small part. Both of QEMU's boards, mps2-an386 and mps3-an547, have at least this memory at these addresses. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 32K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 8K
}

/* A debugger starts here. Zig's driver asks for `_start`, whatever ENTRY says. */
_start = reset;
ENTRY(_start)

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text .text.*) } > FLASH
  .rodata : { *(.rodata .rodata.*) } > FLASH
  .data : ALIGN(4) { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  .bss (NOLOAD) : ALIGN(4) { bss_start = .; *(.bss .bss.*) . = ALIGN(4); bss_end = .; } > RAM
  /* Nothing unwinds. */
  /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }

  data_in_flash = LOADADDR(.data);
  stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
