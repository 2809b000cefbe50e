"""What each instruction of an image costs, as a table and arguments for the QEMU plugin."""

import re
import struct
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from api_server.instruction import Instruction, Timing
from tvm_rnn.targets.boards import Board

#: Where the linker script puts the code around the model, which is free.
FIRMWARE_SECTION = ".firmware"

_ENTRY = struct.Struct("=I11Bx4Q")  # `struct instruction` of plugin/instruction.h
_UNCONDITIONAL_JUMPS = ("b.n", "b.w", "bl", "bx", "blx")


class CycleModel(Protocol):
    """The module that a core's `cycle_model` names."""

    #: How the plugin adds up its timings: as `cycles`, or through the `pipes`.
    COUNTS: str
    OBJDUMP_FLAGS: tuple[str, ...]

    def timing(self, instruction: Instruction, before: Instruction | None) -> Timing:
        """`before` is the instruction at the address before."""


@dataclass(frozen=True)
class Listing:
    instructions: dict[int, Instruction]
    symbols: dict[str, int]


def objdump_flags(cycle_model: str | None) -> list[str]:
    return ["-dz", *(_model(cycle_model).OBJDUMP_FLAGS if cycle_model else ())]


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
    """Without a model, every instruction counts 1."""
    model = _model(cycle_model) if cycle_model else None
    table, before = bytearray(), None
    for address, each in sorted(listing.instructions.items()):
        is_free = each.section == FIRMWARE_SECTION or each.is_data
        timing = model.timing(each, before) if model and not is_free else Timing()
        jumps = each.mnemonic in _UNCONDITIONAL_JUMPS
        table += _ENTRY.pack(address, each.size, is_free, jumps, each.may_read_flash, *timing)
        before = each
    return bytes(table)


def counting_arguments(cycle_model: str | None, board: Board | None = None) -> str:
    """What the plugin counts: with a board, also the cycles that the core waits for its flash."""
    arguments: dict[str, object] = {"counts": "instructions"}
    if cycle_model:
        arguments["counts"] = _model(cycle_model).COUNTS
        if board and (flash := board.slow_flash):
            arguments |= board.memories["FLASH"] | {k: int(x) for k, x in asdict(flash).items()}
    return ",".join(f"{name}={value}" for name, value in arguments.items())


def plugin_build_arguments(sources: Path, qemu_version: str) -> list[str]:
    """To build the plugin from its directory, for the QEMU that printed that for `--version`."""
    release = re.search(r"version (\d+)", qemu_version)
    # QEMU 9 refuses plugins that declare version 1, though the calls used are the same.
    version = 1 if release and int(release[1]) < 9 else 2
    flags = ["-shared", "-fPIC", "-fno-semantic-interposition", f"-DPLUGIN_VERSION={version}"]
    return [*flags, *(str(sources / name) for name in ("clock.c", "flash.c", "pipes.c"))]


def _model(name: str) -> CycleModel:
    model: CycleModel = import_module(f"api_server.{name}")
    return model
