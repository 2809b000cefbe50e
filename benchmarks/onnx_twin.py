"""The ONNX equivalent of a float .tflite model: one fused GRU or LSTM, then a dense layer.

A fused operator is the best case for a compiler that does not roll unrolled steps into a loop.
Only the forms of the suite are understood; a wrong twin fails the check of its outputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from onnx import TensorProto, helper, numpy_helper

from benchmarks import litert
from benchmarks.litert import Array

_OPSET, _IR_VERSION = 17, 8
# TensorFlow Lite orders an LSTM's gates input, forget, cell, output; ONNX puts output second.
_LSTM_GATES = (0, 3, 1, 2)


@dataclass(frozen=True)
class Twin:
    #: An `onnx.ModelProto`, with the inputs and outputs of the .tflite model in their order.
    model: Any
    #: ONNX has no variables. State that the .tflite model keeps between invocations follows the
    #: other inputs and outputs, as this many of each, and starts at zero.
    carried: int = 0
    hidden: int = 0


@dataclass(frozen=True)
class _Cell:
    operator: str
    #: ONNX's W, R and B, without their axis of directions.
    input_weights: Array
    recurrent_weights: Array
    bias: Array
    attributes: dict[str, int]


def build_twin(path: Path) -> Twin:
    interpreter = litert.load(path)
    x, *explicit = (tensor["shape"].tolist() for tensor in interpreter.get_input_details())
    *recurrent, (_, *dense) = _weighted_operators(path)
    fused = len(recurrent) == 1
    cell = _lstm(interpreter, recurrent[0]) if fused else _gru(interpreter, recurrent, x[-1])
    dense_weights, dense_bias = map(interpreter.get_tensor, dense)
    classes, hidden = dense_weights.shape

    states = ["h", "c"] if fused else ["h"] if explicit else []
    results = [f"next_{state}" for state in states]
    constants = {
        "W": cell.input_weights[None],
        "R": cell.recurrent_weights[None],
        "B": cell.bias[None],
        "dense_weights": dense_weights,
        "dense_bias": dense_bias,
        "row": np.array([1, hidden], np.int64),
    }
    nodes = [
        helper.make_node(
            cell.operator,
            ["x", "W", "R", "B", *(["", *states] if states else [])],
            ["", *(results or ["next_h"])],  # the sequence is not asked for, so it needs no RAM
            hidden_size=hidden,
            **cell.attributes,
        ),
        helper.make_node("Reshape", ["next_h", "row"], ["last"]),
        helper.make_node("Gemm", ["last", "dense_weights", "dense_bias"], ["y"], transB=1),
    ]
    # With a batch of one, time-major data has the same bytes, so nothing is transposed.
    inputs = {"x": [x[-2], 1, x[-1]]} | {name: [1, 1, hidden] for name in states}
    outputs = {"y": [1, classes]} | {name: [1, 1, hidden] for name in results}
    graph = helper.make_graph(
        nodes,
        path.stem,
        _declare(inputs),
        _declare(outputs),
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    return Twin(model, carried=len(states) - len(explicit), hidden=hidden)


def _declare(shapes: dict[str, list[int]]) -> list[Any]:
    return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]


def _weighted_operators(path: Path) -> list[list[int]]:
    """The input tensors of each dense layer and fused LSTM, in the order in which they run."""
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph, codes = model.Subgraphs(0), tflite.BuiltinOperator
    return [
        operator.InputsAsNumpy().tolist()
        for operator in map(graph.Operators, range(graph.OperatorsLength()))
        if model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()
        in (codes.FULLY_CONNECTED, codes.UNIDIRECTIONAL_SEQUENCE_LSTM)
    ]


def _lstm(interpreter: Any, tensors: list[int]) -> _Cell:
    w, r, bias = (
        np.concatenate([interpreter.get_tensor(tensors[first + gate]) for gate in _LSTM_GATES])
        for first in (1, 5, 12)
    )
    return _Cell("LSTM", w, r, np.concatenate([bias, np.zeros_like(bias)]), {})


def _gru(interpreter: Any, products: list[list[int]], features: int) -> _Cell:
    """Every step shares the same two matrices, whose gates are already in ONNX's order."""
    pairs = {(weights, bias) for _, weights, bias in products}
    (w, w_bias), (r, r_bias) = sorted(
        ([interpreter.get_tensor(index) for index in pair] for pair in pairs),
        key=lambda pair: pair[0].shape[1] != features,
    )
    return _Cell("GRU", w, r, np.concatenate([w_bias, r_bias]), {"linear_before_reset": 1})
