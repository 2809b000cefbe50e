"""Reading the arguments and attributes of a Relax call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tvm_rnn.ir.graph import Value


def tensors_in(args: Sequence[Any]) -> Iterator[Value]:
    for arg in args:
        if isinstance(arg, Value):
            yield arg
        elif isinstance(arg, list):
            yield from tensors_in(arg)


def numbers(attr: Any) -> list[int]:
    return [int(number) for number in attr]
