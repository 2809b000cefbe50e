"""The primitives and helpers of `kernels/`, as `kernels/routines.json` declares them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from tvm_rnn.support.files import data_directory


@dataclass(frozen=True)
class Routine:
    #: The types of its parameters and its result. `i32` and `f32` have a value for each lane.
    takes: Sequence[str] = ()
    gives: str = "void"
    #: The optional templates of `kernels/portable` that it is in, or builds on.
    headers: Sequence[str] = ()


@cache
def routines() -> Mapping[str, Routine]:
    """By their names in C."""
    declared = json.loads((data_directory("kernels") / "routines.json").read_text())
    return {name: Routine(**fields) for name, fields in declared.items()}
