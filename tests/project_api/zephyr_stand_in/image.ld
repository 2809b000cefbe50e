MEMORY
{
    FLASH : ORIGIN = flash, LENGTH = 512K
    RAM : ORIGIN = ram, LENGTH = 512K
}
SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { *(.bss*) *(.noinit) } > RAM AT > RAM
}
