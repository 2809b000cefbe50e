ENTRY(Reset_Handler)
MEMORY {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 512K
    FAR (r) : ORIGIN = 0x08080000, LENGTH = 512K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 64K
    FAST (rw) : ORIGIN = 0x20010000, LENGTH = 64K
}
_estack = ORIGIN(RAM) + LENGTH(RAM);
SECTIONS {
    .text : { KEEP(*(.isr_vector)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { _sdata = .; *(.data*) _edata = .; } > RAM AT > FLASH
    _sidata = LOADADDR(.data);
    .bss : { _sbss = .; *(.bss*) _ebss = .; } > RAM
    .far : { *(.far) } > FAR
    .fast (NOLOAD) : { _sfast = .; *(.fast) _efast = .; } > FAST
}
