"""LiteRT's view of a .tflite file, which is independent of the compiler being measured."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Array = NDArray[Any]


def load(path: Path) -> Any:
    """An interpreter in its power-on state, on the reference kernels."""
    interpreter = Interpreter(
        model_path=str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    return interpreter


def run(path: Path, inputs: Sequence[Array]) -> list[Array]:
    """Axis 0 of each array counts invocations, which run in order with no reset between them."""
    interpreter = load(path)
    rows = []
    for arrays in zip(*inputs, strict=True):
        for tensor, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(tensor["index"], array)
        interpreter.invoke()
        rows.append([interpreter.get_tensor(t["index"]) for t in interpreter.get_output_details()])
    return [np.stack(column) for column in zip(*rows, strict=True)]
