/* The memory of the emulated processor. Everything public is kept, so that it counts as flash. */
ENTRY(model_run_inference)
SECTIONS {
    . = 0x1000;
    .text : { KEEP(*(.text.model_*)) *(.text*) KEEP(*(.rodata.model_*)) *(.rodata*) }
    . = 0x20000000;
    .bss : { *(.bss*) *(COMMON) }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
