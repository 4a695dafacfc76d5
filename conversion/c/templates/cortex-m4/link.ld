/* The memory of QEMU's mps2-an386 board. For a real one, give its own addresses and sizes. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > RAM
    .data : { *(.data*) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
ASSERT(SIZEOF(.data) == 0, "start.c copies no initialised variables")
stack_end = ORIGIN(RAM) + LENGTH(RAM);
