"""Tell Clang which loops to leave rolled, so that the size of its code has a bound.

At -O2 it unrolls the loops of a nest one after another, which can turn 60 bytes into 50,000.
An innermost loop alone grows by a limited amount. GCC unrolls at -O2 only what gets smaller.
"""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import takewhile

from tvm_rnn.lower.emit.module import Sources

#: The macro of kernels.h that goes before such a loop.
_NO_UNROLL = "RNN_NO_UNROLL"

#: A loop over the lanes of a vector is no loop once compiled.
LOOP = r"\bfor \((?!int32_t lane\b)"
_LOOP_STATEMENT = re.compile(rf"( *)(?:RNN_STRIDED_LOOP )?{LOOP}")
_FIXED_LOOP = re.compile(rf"(?:{_NO_UNROLL}|RNN_UNROLL\(\d+\))\s+(?:RNN_STRIDED_LOOP\s+)?{LOOP}")
_ANY_LOOP = re.compile(rf"{LOOP}|rnn_stage_|RNN_INTERLEAVE")


def limit_unrolling(sources: Sources, *, allow_innermost: bool) -> Sources:
    def marked(files: dict[str, str]) -> dict[str, str]:
        return {name: _mark_loops(text, allow_innermost) for name, text in files.items()}

    return replace(sources, headers=marked(sources.headers), sources=marked(sources.sources))


def count_unrollable(text: str) -> int:
    """The loops that Clang may unroll as it likes."""
    return len(re.findall(LOOP, text)) - len(_FIXED_LOOP.findall(text))


def _mark_loops(text: str, allow_innermost: bool) -> str:
    if "for (" not in text:
        return text
    lines = text.split("\n")
    for index, line in enumerate(lines):
        loop = _LOOP_STATEMENT.match(line)
        if not loop or _has_a_count(lines, index):
            continue
        if not allow_innermost or _holds_a_loop(lines, index, loop[1]):
            lines[index] = f"{loop[1]}{_NO_UNROLL} {line.lstrip()}"
    return "\n".join(lines)


def _has_a_count(lines: list[str], head: int) -> bool:
    """Whether a pragma says already how far to unroll. Clang refuses a second one."""
    before = (lines[index].strip() for index in range(head - 1, -1, -1))
    pragmas = takewhile(lambda line: line.startswith(("RNN_", "#", "_Pragma")), before)
    return any("unroll" in line.lower() and "for (" not in line for line in pragmas)


def _holds_a_loop(lines: list[str], head: int, indent: str) -> bool:
    for index in range(head + 1, len(lines)):
        if not lines[index].startswith(indent + " "):
            break
        if _ANY_LOOP.search(lines[index]):
            return True
    return False
