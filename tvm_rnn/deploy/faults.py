"""Putting the firmware's fault report into words."""

from __future__ import annotations

import signal
import struct
from pathlib import Path

_REPORT = struct.Struct("<BIQQ")
_PROCESSOR_FAULT, _SIGNAL, _STACK_OVERFLOW = range(3)

#: By bit of a Cortex-M's Configurable Fault Status Register.
_CAUSES = {
    0: "a jump to memory that is not executable",
    1: "a forbidden memory access",
    8: "a jump to memory that does not exist",
    9: "a bus error",
    10: "a bus error",
    16: "an undefined instruction",
    17: "a jump out of Thumb state",
    19: "an instruction for a missing or disabled coprocessor",
    24: "an unaligned access",
    25: "a division by zero",
}


def describe_fault(report: bytes, image: Path | None) -> str:
    """`image` is the firmware's ELF file, which names the function at fault."""
    kind, code, instruction, data = _REPORT.unpack(report)
    if kind == _STACK_OVERFLOW:
        return f"it overflowed the stack of {code:,} bytes"
    if kind == _SIGNAL:
        return f"{signal.Signals(code).name} at address {instruction or data:#x}"
    cause = next((text for bit, text in _CAUSES.items() if code >> bit & 1), "a hard fault")
    function = _function_at(instruction, image) if image else None
    return (
        f"{cause} at {instruction:#010x}"
        + (f" in {function}" if function else "")
        + (f", accessing {data:#010x}" if data else "")
        + f" (CFSR {code:#010x})"
    )


def _function_at(address: int, image: Path) -> str | None:
    from elftools.elf.elffile import ELFFile  # slow to import, and seldom needed

    with image.open("rb") as file:
        for table in ELFFile(file).iter_sections("SHT_SYMTAB"):
            for symbol in table.iter_symbols():
                start = symbol["st_value"] & ~1  # the low bit marks Thumb code
                is_function = symbol["st_info"]["type"] == "STT_FUNC"
                if is_function and start <= address < start + symbol["st_size"]:
                    return str(symbol.name)
    return None
