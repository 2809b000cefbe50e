"""Run a graph in NumPy, on many samples at once.

It covers float models and what the quantiser makes of them; its integers equal those of the C.
Every array has the samples as an extra first axis, which may have length 1 for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic import curves
from tvm_rnn.arithmetic.fixed_point import round_half_away
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array, Graph, Node, Value
from tvm_rnn.ir.layout import Indices, Layout
from tvm_rnn.ops.foreign import evaluator_of

#: Is shown each tensor; one in a loop, on every trip.
Observer = Callable[[Value, Array], None]


def evaluate(
    graph: Graph, inputs: Sequence[Array], observe: Observer | None = None, trip: int = 0
) -> list[Array]:
    known: dict[Value, Array] = {}

    def define(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            known[value] = _widened(array, value.dtype)
            if observe:
                observe(value, known[value])

    def read(value: Value) -> Array:
        if value.is_constant:
            return _widened(value.array[trip] if value.is_stepwise else value.array, value.dtype)[
                None
            ]
        return known[value]

    define(graph.inputs, inputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            operands = [read(x) for x in node.inputs]
            if node.op == "scan":
                define(node.outputs, _scan(node, operands, observe))
            elif node.op == "view":
                rows = _indices(node.attrs["layout"])
                flat = operands[0].reshape(len(operands[0]), -1)
                define(node.outputs, [flat[:, rows[trip % len(rows)]]])
            else:
                define(node.outputs, [_OPERATORS.get(node.op, _elementwise)(node, *operands)])
    return [read(y) for y in graph.outputs]


def _widened(array: Array, dtype: str) -> Array:
    is_kept = dtype in ("float32", "bool") or dtype in ops.WIDE_TYPES
    return np.asarray(array, dtype if is_kept else np.int64)


@lru_cache(maxsize=1024)
def _indices(layout: Layout) -> Indices:
    return layout.indices()


def for_all_samples(arrays: Sequence[Array]) -> list[Array]:
    """Repeat the arrays that have one row for all samples."""
    count = max(map(len, arrays))
    return [x if len(x) == count else np.repeat(x, count, 0) for x in arrays]


def _aligned(arrays: Sequence[Array]) -> list[Array]:
    """With equal ranks, so that broadcasting leaves the axis of samples alone."""
    rank = max(x.ndim for x in arrays)
    return [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in arrays]


def _scan(node: Node, operands: list[Array], observe: Observer | None) -> list[Array]:
    count = node.attrs["states"]
    states, rows = operands[:count], []
    for trip in range(node.attrs["steps"]):
        results = evaluate(node.attrs["step"], states + operands[count:], observe, trip)
        states = results[:count]
        rows.append(results[count:])
    return states + [np.stack(for_all_samples(column), 1) for column in zip(*rows, strict=True)]


def _elementwise(node: Node, *operands: Array) -> Array:
    arrays, dtype = _aligned(operands), node.output.dtype
    is_float = node.inputs[0].dtype == "float32"
    if node.op in curves.INPUT_SCALES and dtype not in ops.FLOAT_TYPES:
        return curves.curve(node.op, arrays[0])
    if node.op == "saturate":
        limit = 2 ** (node.attrs["bits"] - 1)
        return np.clip(arrays[0], -limit, limit - 1)
    if node.op == "convert" and is_float and dtype != "float32":
        limits = np.iinfo(dtype)
        bounded = np.clip(np.nan_to_num(arrays[0].astype(np.float64)), limits.min, limits.max)
        return round_half_away(bounded)
    meaning = ops.ELEMENTWISE[node.op]
    assert meaning, f"{node.op} is in no float model"
    return ops.cast_array(np.asarray(meaning(*arrays)), dtype)


def _dense(node: Node, x: Array, weights: Array, addend: Array) -> Array:
    if "per_row" in node.attrs:
        x, weights = _dynamically_rounded(x), weights * node.attrs["weight_scales"][:, None]
    exact = np.float32 if x.dtype.kind == "f" else np.float64  # which is faster than integers
    rows = x.reshape(-1, x.shape[-1]).astype(exact, copy=False)
    product = rows @ weights[0].T.astype(exact, copy=False)
    product, addend = _aligned([product.reshape(*x.shape[:-1], -1), addend])
    return np.asarray(product + addend)


def _dynamically_rounded(x: Array) -> Array:
    """To 8 bits, with a scale and a zero point for each row."""
    low, high = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    gain = 255 / np.maximum(high - low, 1e-30)
    zero_point = np.round(-128 - low * gain)
    return np.asarray((np.clip(np.round(x * gain + zero_point), -128, 127) - zero_point) / gain)


def _reduce(node: Node, *operands: Array) -> Array:
    zero_points = node.attrs.get("zero_points", [0, 0])
    terms = [x - z for x, z in zip(_aligned(operands), zero_points, strict=False)]
    whole = terms[0] * terms[1] if len(terms) > 1 else terms[0]
    return np.asarray(getattr(whole, node.attrs["kind"])(tuple(range(1, node.attrs["axes"] + 1))))


def _softmax(node: Node, x: Array) -> Array:
    if x.dtype.kind != "f":
        return curves.softmax(x, node.attrs["input_scale"], node.attrs["beta"])
    exponentials = np.exp((x - x.max(-1, keepdims=True)) * node.attrs["beta"])
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def _concat(node: Node, *parts: Array) -> Array:
    return np.concatenate(for_all_samples(parts), node.attrs["axis"] + 1)


def _rows(node: Node, indices: Array, count: int) -> tuple[Array, Array]:
    """An index into tables with `count` samples."""
    length = node.inputs[0].shape[0]
    if not -length * node.attrs["from_end"] <= indices.min() <= indices.max() < length:
        wrong = indices.max() if indices.max() >= length else indices.min()
        raise TvmRnnError(f"the data give the index {wrong} into {length} rows. Correct them.")
    return np.arange(count).reshape(-1, *[1] * (indices.ndim - 1)), indices


def _gather(node: Node, table: Array, indices: Array) -> Array:
    return np.asarray(table[_rows(node, indices, len(table))])


def _scatter(node: Node, *operands: Array) -> Array:
    table, indices, rows = for_all_samples(operands)
    result = table.copy()
    result[_rows(node, indices, len(table))] = rows
    return result


def _foreign(node: Node, *operands: Array) -> Array:
    run = evaluator_of(node.attrs["module"])
    typed = [a.astype(x.dtype) for a, x in zip(for_all_samples(operands), node.inputs, strict=True)]
    return np.stack([run(sample) for sample in zip(*typed, strict=True)])


_OPERATORS: dict[str, Callable[..., Any]] = {
    "dense": _dense,
    "reduce": _reduce,
    "softmax": _softmax,
    "concat": _concat,
    "gather": _gather,
    "scatter": _scatter,
    "foreign": _foreign,
}
