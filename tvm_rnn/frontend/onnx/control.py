"""Loops and branches, resolved at compile time.

A loop is unrolled, which folds its counters and its shape arithmetic. Rolling then finds the
repeated step, just as in a model that was exported unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm_rnn import ops
from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.loops import skip_loop
from tvm_rnn.frontend.onnx.call import Call, Converter, alike
from tvm_rnn.frontend.onnx.deferred import Item, tensor_of
from tvm_rnn.frontend.onnx.reader import Body
from tvm_rnn.frontend.onnx.trips import holds, trips_ahead
from tvm_rnn.frontend.shapes import checked_axis, require, require_count
from tvm_rnn.ir.dtypes import FLOAT32, INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_TRIPS

#: From the trip's number and the states, to the next states and any further results.
_Trip = Callable[[int, list[Item]], list[Item]]


def _if(call: Call) -> tuple[Item, ...]:
    """The condition must follow from shapes and constants."""
    branches = [call.required(name, Body) for name in ("else_branch", "then_branch")]
    return tuple(call.run(branches[holds(call.item(0))], []))


def _unfoldable(initial: list[Item], trip: _Trip) -> list[Item]:
    """Hide the constant start of each true state, so that the first step looks like the others.

    A trial trip tells those from counters and from weights that are only handed on.
    """
    return [
        ops.opaque(old)
        if isinstance(old, Value)
        and old.dtype == FLOAT32
        and not (isinstance(new, Value) and new.is_constant)
        else old
        for old, new in zip(initial, trip(0, initial), strict=False)
    ]


def _stacked(rows: Sequence[Item], axis: int) -> Value:
    return shapes.stack(alike([tensor_of(row) for row in rows]), axis)


def _unrolled(
    call: Call, body: Body, trips: int, states: list[Item], trip: _Trip
) -> tuple[list[Item], list[Sequence[Item]]]:
    """The final states, and for each further result of the body, its value on every trip."""
    count, rows = len(states), []
    with call.budget.loop(trips, len(body.operators), trials=1) as is_skipped:
        states = _unfoldable(states, trip)
        if is_skipped:
            states, row = skip_loop(call.budget, trips, states, trip)
            return states, [[item] * trips for item in row]
        for number in range(trips):
            results = trip(number, states)
            states = results[:count]
            rows.append(results[count:])
    finals = [ops.flattened(x) if isinstance(x, Value) else x for x in states]
    return finals, list(zip(*rows, strict=True))


def _loop(call: Call) -> tuple[Item, ...]:
    """The trips, at most 20,000, must follow from shapes and constants."""
    body = call.required("body", Body)
    limit = call.integer(0, "trip count") if call.has(0) else MAX_TRIPS + 1
    # Without a condition to start from, ONNX Runtime still obeys the body's.
    going = holds(call.item(1)) if call.has(1) else True
    states = [call.item(position) for position in range(2, len(call.items))]
    count = len(states)
    require_count(body.inputs, 2 + count, "inputs in its body")
    require(len(body.outputs) > count, "its body has too few outputs")

    def trip(number: int, current: list[Item]) -> list[Item]:
        return call.run(body, [constant(number, INT64), constant(True), *current])[1:]

    if not going or limit <= 0:
        require(len(body.outputs) == 1 + count, "it makes no trip, so its outputs are empty")
        return tuple(states)
    states, columns = _unrolled(call, body, trips_ahead(call, body, states, limit), states, trip)
    return (*states, *(_stacked(column, 0) for column in columns))


def _scan(call: Call) -> tuple[Item, ...]:
    """At most 20,000 trips."""
    require(call.opset >= 9, "it needs opset 9 or later")
    body, scanned = call.required("body", Body), call.required("num_scan_inputs", int)
    count = len(call.items) - scanned
    require(scanned > 0 and count >= 0, f"its num_scan_inputs is {scanned}")
    require(len(body.outputs) >= count, "its body has too few outputs")
    sequences = [call.value(count + k) for k in range(scanned)]

    def settings(side: str, length: int) -> list[tuple[int, int]]:
        both = [
            call.numbers(f"scan_{side}_{key}") or [0] * length for key in ("axes", "directions")
        ]
        for numbers in both:
            require_count(numbers, length, f"{side} axes or directions")
        return list(zip(*both, strict=True))

    reads = [
        (x, checked_axis(axis, len(x.shape)), backwards)
        for x, (axis, backwards) in zip(sequences, settings("input", scanned), strict=True)
    ]
    lengths = {x.shape[axis] for x, axis, _ in reads}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences are empty or differ in length")
    (steps,) = lengths

    def trip(t: int, current: list[Item]) -> list[Item]:
        inputs = [ops.take(x, axis, -1 - t if backwards else t) for x, axis, backwards in reads]
        return call.run(body, [*current, *inputs])

    states, columns = _unrolled(call, body, steps, [call.item(k) for k in range(count)], trip)
    writes = zip(columns, settings("output", len(columns)), strict=True)
    return (*states, *(_stacked(c[::-1] if back else c, axis) for c, (axis, back) in writes))


CONVERTERS: dict[str, Converter] = {"If": _if, "Loop": _loop, "Scan": _scan}
