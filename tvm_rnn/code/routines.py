"""The primitives and helpers of `kernels/`, as `kernels/routines.json` declares them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.statements import Function, Loop, Part, Table
from tvm_rnn.support.files import data_directory


@dataclass(frozen=True)
class Routine:
    #: The types of its parameters and its result. `i32` and `f32` have a value for each lane.
    takes: Sequence[str] = ()
    gives: str = "void"
    #: The optional templates of `kernels/portable` that it is in, or builds on.
    headers: Sequence[str] = ()
    #: What must be linked for it: shared rows, functions of libm, or arithmetic as it is priced.
    needs: Sequence[str] = ()
    #: Of a row that is linked once for all its users: the bytes of its tables, and its loops.
    table_bytes: int = 0
    loops: int = 0
    #: Of a table: the bytes that one use reads from each of its parts.
    read_bytes: Sequence[int] = (4,)
    is_function: bool = False


@cache
def routines() -> Mapping[str, Routine]:
    """By their names in C."""
    declared = json.loads((data_directory("kernels") / "routines.json").read_text())
    return {name: Routine(**fields) for name, fields in declared.items()}


def shared_functions() -> list[Function]:
    """The outlines of what is not inlined. A table alone is a function with no code."""
    functions = []
    for name, row in routines().items():
        body = [*[Part(name)] * row.is_function, *[Loop("i", Expr.number(1), [])] * row.loops]
        if body or row.table_bytes:
            functions.append(Function(name, [], body, [Table(row.table_bytes)], text=str))
    return functions
