"""Estimated Cortex-M4 cycles at zero wait states; docs/running.md tabulates the model."""

import re
from functools import lru_cache

from api_server.instruction import Instruction, Timing

COUNTS = "cycles"
OBJDUMP_FLAGS = ()

_CONDITION = "(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
_KINDS = {
    "load": ("ldr(?:ex)?(?:s?[bh])?", 2),
    "store": ("str(?:ex)?[bh]?", 2),
    "pair": ("ldrd|strd", 3),
    "multiple": ("v?(?:push|pop|(?:ldm|stm)(?:ia|db)?)", 1),
    "divide": ("[su]div", 7),
    "table": ("tb[bh]", 2),
    "if_then": ("it[te]*", 1),
    "fp_memory": ("vldr|vstr", 2),
    "fp_move": ("vmov", 1),
    "fp_simple": ("vadd|vsub|vn?mul|vcvt[rbt]?", 1),
    "fp_mac": ("vn?ml[as]|vfn?m[as]", 3),
    "fp_divide": ("vdiv|vsqrt", 14),
    "other": (".*", 1),
}
_FP_ARITHMETIC = {"fp_simple", "fp_mac", "fp_divide"}


@lru_cache(maxsize=1024)
def _kind(mnemonic: str) -> str:
    name = mnemonic.split(".")[0]
    return next(
        kind
        for kind, (pattern, _) in _KINDS.items()
        if re.fullmatch(f"(?:{pattern}){_CONDITION}", name)
    )


def timing(instruction: Instruction, before: Instruction | None) -> Timing:
    return Timing(after_jump=_cycles(instruction, None), in_sequence=_cycles(instruction, before))


def _cycles(instruction: Instruction, before: Instruction | None) -> int:
    """Cycles without any refill; `before` is the instruction that fell through to this one."""
    return _issue_cycles(instruction, before) + _waits_for_float(instruction, before)


def _issue_cycles(instruction: Instruction, before: Instruction | None) -> int:
    kind, registers = _kind(instruction.mnemonic), instruction.registers
    base = _KINDS[kind][1]
    if kind in ("load", "store"):
        address = registers[1:]
        pipelined = (
            before is not None
            and _kind(before.mnemonic) == "load"
            and before.registers[0] not in address
            and registers[0] != "pc"
        )
        return 1 if pipelined or (kind == "store" and len(address) == 1) else base
    if kind == "multiple":
        return base + instruction.listed_words
    if kind == "fp_memory":
        return base + registers[0].startswith("d")
    if kind == "fp_move":
        return base + (len(registers) > 2)
    if kind == "if_then" and before is not None and before.size == 2:
        return 0
    return base


def _waits_for_float(instruction: Instruction, before: Instruction | None) -> bool:
    if before is None or _kind(before.mnemonic) not in _FP_ARITHMETIC:
        return False
    mnemonic = instruction.mnemonic
    reads_first = _kind(mnemonic) == "fp_mac" or mnemonic.startswith(("vstr", "vcmp"))
    return before.registers[0] in instruction.registers[0 if reads_first else 1 :]
