/* One segment, with the start-up code first: after a reset, harts begin there whatever the entry point says.
   The vendor's runtime ignores the address, and copies the segment to where it has room. */
ENTRY(_start)
PHDRS { image PT_LOAD; }
SECTIONS {
  . = RESET_ADDRESS;
  .text : { *(.text.start) *(.text) *(.text.*) } :image
  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } :image
  .rela.dyn : { *(.rela.dyn) } :image
  /* The vendor's emulator refuses a file that has .riscv.attributes. */
  /DISCARD/ : { *(.riscv.attributes .comment .eh_frame .note .note.* .dynamic .dynsym .dynstr .hash .gnu.hash) }
}
ASSERT(SIZEOF(.rela.dyn) == 0, "the program holds an address, which the vendor's runtime would not relocate")
