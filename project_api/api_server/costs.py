"""What each instruction of an image costs, as a table for the QEMU plugin."""

import re
import struct
from dataclasses import dataclass
from importlib import import_module

from api_server.instruction import Instruction

#: Where the linker script puts the code around the model, which is free.
FIRMWARE_SECTION = ".firmware"

_ENTRY = struct.Struct("=I5B3x")  # `struct instruction` of plugin/clock.c
_UNCONDITIONAL_JUMPS = ("b.n", "b.w", "bl", "bx", "blx")


@dataclass(frozen=True)
class Listing:
    instructions: dict[int, Instruction]
    symbols: dict[str, int]


def disassemble(objdump_output: str) -> Listing:
    listing, section = Listing({}, {}), ""
    for line in objdump_output.splitlines():
        if code := re.match(r" *([0-9a-f]+):\t([0-9a-f ]+)\t(\S*)\s*([^@;<]*)", line):
            size = len(code[2].replace(" ", "")) // 2
            listing.instructions[int(code[1], 16)] = Instruction(section, size, code[3], code[4])
        elif label := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
            listing.symbols[label[2]] = int(label[1], 16)
        elif heading := re.fullmatch(r"\S.* (\.\S+?) ?:", line):  # its words depend on the locale
            section = heading[1]
    return listing


def cost_table(listing: Listing, cycle_model: str | None) -> bytes:
    """Cycles by the named model; without one, every instruction counts 1."""
    model = import_module(f"api_server.{cycle_model}") if cycle_model else None
    table, before = bytearray(), None
    for address, instruction in sorted(listing.instructions.items()):
        if instruction.section == FIRMWARE_SECTION or instruction.is_data:
            costs = (0, 0, 0)
        elif model is None:
            costs = (1, 1, 0)
        else:
            costs = model.cycles(instruction, None), model.cycles(instruction, before), model.REFILL
        jumps = instruction.mnemonic in _UNCONDITIONAL_JUMPS
        table += _ENTRY.pack(address, instruction.size, *costs, jumps)
        before = instruction
    return bytes(table)
