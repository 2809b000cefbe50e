"""Reading the size of some libraries from the map file of GNU ld."""

import re

#: An input section: name, address, size, and `archive(member)`. A long name has its own line.
_INPUT = re.compile(r"^ (\.\S+|COMMON)\s+0x[0-9a-f]+ +0x([0-9a-f]+) (.+)$", re.MULTILINE)
_KEPT = "Linker script and memory map"  # discarded sections are listed before this heading
_IN_FLASH = (".text", ".rodata", ".ARM.ex", ".data")
_IN_RAM = (".data", ".bss", "COMMON")


def flash_and_ram(link_map: str, origin: str) -> tuple[int, int]:
    """The bytes that came from the objects whose `archive(member)` holds the pattern `origin`."""
    sections = [
        (name, int(size, 16))
        for name, size, source in _INPUT.findall(link_map.partition(_KEPT)[2])
        if re.search(origin, source)
    ]
    return (
        sum(size for name, size in sections if name.startswith(_IN_FLASH)),
        sum(size for name, size in sections if name.startswith(_IN_RAM)),
    )
