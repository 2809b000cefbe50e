"""How far the code and the stack that GCC or Clang make with -O2 may lie above their estimates.

Each figure covers the worst that GCC 12 and Clang 19 gave, with room to spare, on exported and
random models and on long chains of one operator. `tests.fuzz.compilers` checks the bounds.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from tvm_rnn.lower.emit.assembly import Assembly
from tvm_rnn.lower.emit.code_size import CodeSizer, Core, core_of
from tvm_rnn.targets.cpus import Target


@dataclass(frozen=True)
class _Margins:
    #: Of the estimated bytes of a function in C.
    code_share: float
    stack_bytes: int


_MARGINS = {
    Core.THUMB1: _Margins(code_share=0.75, stack_bytes=256),
    Core.THUMB2: _Margins(code_share=0.75, stack_bytes=128),
    Core.DSP: _Margins(code_share=1.0, stack_bytes=160),
    Core.HELIUM: _Margins(code_share=1.2, stack_bytes=384),
}
#: Portable C for no CPU in particular may be built for any.
_ANY_CPU = _Margins(code_share=1.2, stack_bytes=448)

#: What Clang's unrolling may add to an innermost loop.
_UNROLLED_LOOP_BYTES = 768
#: The alignment of a function or a table, and its entry in Clang's unwinding index.
_SECTION_BYTES = 12
#: Spilled registers grow with the code of a function.
_SPILL_SHARE = 0.125
#: The frames from reset down to the caller of the model, in a bare program.
_CALLER_STACK = 96


def flash_margin(sizer: CodeSizer, bodies: Collection[str], tables: int, cpu: Target) -> int:
    """For functions with these bodies, and so many tables."""
    loops = sum(map(sizer.unrollable_loops, bodies))
    code = math.ceil(_margins(cpu).code_share * sum(_c_code_bytes(sizer, bodies)))
    return code + _UNROLLED_LOOP_BYTES * loops + _SECTION_BYTES * (len(bodies) + tables)


def stack_margin(sizer: CodeSizer, bodies: Collection[str], cpu: Target) -> int:
    spills = math.ceil(_SPILL_SHARE * max(_c_code_bytes(sizer, bodies)))
    return _margins(cpu).stack_bytes + spills + _CALLER_STACK


def _margins(cpu: Target) -> _Margins:
    return _MARGINS[core_of(cpu)] if cpu.name else _ANY_CPU


def _c_code_bytes(sizer: CodeSizer, bodies: Collection[str]) -> list[int]:
    """Assembly is counted exactly, and needs no margin."""
    return [sizer.code_bytes(body) for body in bodies if not Assembly.of(body)]
