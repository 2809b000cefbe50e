"""Walk a TensorFlow Lite model and convert its operators."""

from __future__ import annotations

import numpy as np

from tvm_rnn.frontend.inputs import DeclaredInput, InputOptions
from tvm_rnn.frontend.problems import Problems
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite import arithmetic, dense, lstm, movement
from tvm_rnn.frontend.tflite.call import Call, Scope, quant_of
from tvm_rnn.frontend.tflite.reader import Subgraph, Tensor, read_subgraphs
from tvm_rnn.ir.graph import Array, Graph, Model, Port, Value

CONVERTERS = {**lstm.CONVERTERS, **dense.CONVERTERS, **arithmetic.CONVERTERS, **movement.CONVERTERS}


def import_tflite(content: bytes, options: InputOptions) -> Model:
    subgraphs = read_subgraphs(content)
    problems = Problems()
    for number, subgraph in enumerate(subgraphs):
        for index, operator in enumerate(subgraph.operators):
            if operator.name not in CONVERTERS:
                where = f"{index} of subgraph {number}" if number else str(index)
                problems.add(operator.name, where, "this operator is not supported")

    main, scope = subgraphs[0], Scope()
    for tensor in main.inputs:
        require(not tensor.defect, f"input {tensor.name!r} {tensor.defect}")
    declared = [DeclaredInput(t.name, t.dtype, t.signature) for t in main.inputs]
    inputs, notes = options.bind(declared)
    scope.values.update(zip(main.inputs, inputs, strict=True))
    _convert_operators(main, scope, problems)
    problems.raise_any()

    graph = Graph(
        [*inputs, *scope.variables.values()],
        [scope.read(tensor) for tensor in (*main.outputs, *scope.variables)],
    )
    state = [_power_on_value(tensor) for tensor in scope.variables]
    return Model(graph, [*map(_port, main.inputs)], [*map(_port, main.outputs)], state, notes)


def _convert_operators(subgraph: Subgraph, scope: Scope, problems: Problems) -> None:
    for index, operator in enumerate(subgraph.operators):
        # After a refusal the file's own shapes stand in, so that later nodes are checked too.
        results = [Value(tensor.shape, tensor.dtype) for tensor in operator.outputs]
        if operator.name in CONVERTERS:
            with problems.catching(operator.name, str(index)):
                results = _convert(Call(operator, scope))
        scope.values.update(zip(operator.outputs, results, strict=True))


def _convert(call: Call) -> list[Value]:
    converted = CONVERTERS[call.operator.name](call)
    results = converted if isinstance(converted, list) else [converted]
    for tensor, value in zip(call.operator.outputs, results, strict=True):
        require(value.dtype == tensor.dtype, f"it gives {value.dtype}, not {tensor.dtype}")
    return results


def _is_quantised(tensor: Tensor) -> bool:
    return bool(tensor.dtype in ("int8", "uint8", "int16") and len(tensor.scales))


def _port(tensor: Tensor) -> Port:
    if not _is_quantised(tensor):
        return Port(tensor.name)
    quant = quant_of(tensor)
    return Port(tensor.name, quant.scale, quant.zero_point)


def _power_on_value(tensor: Tensor) -> Array:
    zero = quant_of(tensor).zero_point if _is_quantised(tensor) else 0
    return np.full(tensor.shape, zero, tensor.dtype)
