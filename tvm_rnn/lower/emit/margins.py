"""How far the code and the stack that GCC or Clang make with -O2 may lie above their estimates.

Each figure covers the worst that GCC 12 and Clang 19 gave, with room to spare, on exported and
random models and on long chains of one operator. `tests.fuzz.compilers` checks the bounds.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from tvm_rnn.code.statements import Block, Function, Loop
from tvm_rnn.targets.cpus import Target

#: Functions, each with its estimated bytes.
Code = Collection[tuple[Function, int]]


@dataclass(frozen=True)
class _Margins:
    #: Of the estimated bytes of a function in C.
    code_share: float
    stack_bytes: int


_MARGINS = {
    "thumb1": _Margins(code_share=1.0, stack_bytes=256),
    "thumb2": _Margins(code_share=1.0, stack_bytes=128),
    "dsp": _Margins(code_share=1.0, stack_bytes=160),
    "helium": _Margins(code_share=1.2, stack_bytes=384),
}
#: Portable C for no CPU in particular may be built for any.
_ANY_CPU = _Margins(code_share=1.2, stack_bytes=448)

#: Assembly differs from its figures only in the encodings that its offsets allow.
_ASSEMBLY_SHARE = 0.1
#: What Clang's unrolling may add to an innermost loop.
_UNROLLED_LOOP_BYTES = 768
#: The alignment of a function or a table, and its entry in Clang's unwinding index.
_SECTION_BYTES = 12
#: Spilled registers grow with the code of a function.
_SPILL_SHARE = 0.125
#: The frames from reset down to the caller of the model, in a bare program.
_CALLER_STACK = 96


def flash_margin(code: Code, cpu: Target, may_unroll: bool) -> int:
    share = _margins(cpu).code_share
    growth = sum(size * (_ASSEMBLY_SHARE if f.is_assembly else share) for f, size in code)
    loops = sum(_unrollable_loops(f.body) for f, _ in code) if may_unroll else 0
    sections = sum(1 + len(function.tables) for function, _ in code)
    return math.ceil(growth) + _UNROLLED_LOOP_BYTES * loops + _SECTION_BYTES * sections


def stack_margin(code: Code, cpu: Target) -> int:
    spills = math.ceil(_SPILL_SHARE * max(size for f, size in code if not f.is_assembly))
    return _margins(cpu).stack_bytes + spills + _CALLER_STACK


def _margins(cpu: Target) -> _Margins:
    return _MARGINS[cpu.prices] if cpu.name else _ANY_CPU


def _unrollable_loops(block: Block) -> int:
    count = 0
    for each in block:
        inner = _unrollable_loops(each.children)
        if isinstance(each, Loop):
            inner = inner * each.unroll if each.unroll else inner + each.is_innermost
        count += inner
    return count
