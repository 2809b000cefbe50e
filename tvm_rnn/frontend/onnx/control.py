"""Loops, branches and sequences, all resolved at compile time.

A loop is unrolled, which folds its counters and its shape arithmetic. Rolling then finds the
repeated step, just as in a model that was exported unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm_rnn.frontend import shapes
from tvm_rnn.frontend.onnx.call import Call, Converter, alike
from tvm_rnn.frontend.onnx.deferred import Item, tensor_of
from tvm_rnn.frontend.onnx.reader import Body
from tvm_rnn.frontend.shapes import checked_axis, require
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Value, constant

_MOST_TRIPS = 20_000
_TOO_LONG = f"it makes more than {_MOST_TRIPS:,} trips; run the model on shorter pieces"


def _holds(condition: Item) -> bool:
    value = tensor_of(condition)
    require(
        value.is_constant,
        "its condition depends on the input data. If an input only selects a mode, "
        "fix its value with --constant-input",
    )
    return bool(value.array.item())


def _if(call: Call) -> tuple[Item, ...]:
    """The condition must follow from shapes and constants."""
    branches = [call.required(name, Body) for name in ("else_branch", "then_branch")]
    return tuple(call.run(branches[_holds(call.item(0))], []))


def _unfoldable(initial: list[Item], trip: Callable[[list[Item]], list[Item]]) -> list[Item]:
    """Hide the constant start of each true state, so that the first step looks like the others.

    A trial trip tells those from counters and from weights that are only handed on.
    """
    return [
        ops.opaque(old)
        if isinstance(old, Value)
        and old.dtype == "float32"
        and not (isinstance(new, Value) and new.is_constant)
        else old
        for old, new in zip(initial, trip(initial), strict=False)
    ]


def _stacked(rows: Sequence[Item], axis: int) -> Value:
    return shapes.stack(alike([tensor_of(row) for row in rows]), axis)


def _loop(call: Call) -> tuple[Item, ...]:
    """The trips, at most 20,000, must follow from shapes and constants."""
    body = call.required("body", Body)
    limit = call.array(0, "trip count").item() if call.has(0) else None
    # Without a condition to start from, ONNX Runtime still obeys the body's.
    going = _holds(call.item(1)) if call.has(1) else True
    states = [call.item(position) for position in range(2, len(call.items))]
    count = len(states)

    def trip(number: int, current: list[Item]) -> list[Item]:
        return call.run(body, [constant(number, "int64"), constant(True), *current])

    if going and (limit is None or limit > 0):
        states = _unfoldable(states, lambda current: trip(0, current)[1:])
    rows: list[list[Item]] = []
    while going and (limit is None or len(rows) < limit):
        require(len(rows) < _MOST_TRIPS, _TOO_LONG)
        condition, *results = trip(len(rows), states)
        states = results[:count]
        rows.append(results[count:])
        going = len(rows) != limit and _holds(condition)
    require(rows or len(body.outputs) == 1 + count, "it makes no trip, so its outputs are empty")
    return (*states, *(_stacked(column, 0) for column in zip(*rows, strict=True)))


def _scan(call: Call) -> tuple[Item, ...]:
    """At most 20,000 trips."""
    require(call.opset >= 9, "it needs opset 9 or later")
    body, scanned = call.required("body", Body), call.required("num_scan_inputs", int)
    count = len(call.items) - scanned
    sequences = [call.value(count + k) for k in range(scanned)]

    def settings(side: str, length: int) -> list[tuple[int, int]]:
        both = (call.option(f"scan_{side}_{key}", [0] * length) for key in ("axes", "directions"))
        return list(zip(*both, strict=True))

    reads = [
        (x, checked_axis(axis, len(x.shape)), backwards)
        for x, (axis, backwards) in zip(sequences, settings("input", scanned), strict=True)
    ]
    lengths = {x.shape[axis] for x, axis, _ in reads}
    require(len(lengths) == 1 and 0 not in lengths, "its sequences are empty or differ in length")
    (steps,) = lengths
    require(steps <= _MOST_TRIPS, _TOO_LONG)

    def trip(t: int, current: list[Item]) -> list[Item]:
        inputs = [ops.take(x, axis, -1 - t if backwards else t) for x, axis, backwards in reads]
        return call.run(body, [*current, *inputs])

    states = _unfoldable([call.item(k) for k in range(count)], lambda current: trip(0, current))
    rows = []
    for t in range(steps):
        results = trip(t, states)
        states = results[:count]
        rows.append(results[count:])
    columns = zip(zip(*rows, strict=True), settings("output", len(rows[0])), strict=True)
    return (*states, *(_stacked(c[::-1] if back else c, axis) for c, (axis, back) in columns))


def _sequence_empty(call: Call) -> Item:
    call.without_effect("dtype")
    return []


def _position(call: Call, at: int, default: int, last: int) -> int:
    position = int(call.array(at, "position").item()) if call.has(at) else default
    require(-len(call.sequence(0)) <= position <= last, f"it has no position {position}")
    return position


def _sequence_insert(call: Call) -> Item:
    items = list(call.sequence(0))
    items.insert(_position(call, 2, len(items), len(items)), call.value(1))
    return items


def _sequence_erase(call: Call) -> Item:
    items = list(call.sequence(0))
    del items[_position(call, 1, -1, len(items) - 1)]
    return items


def _sequence_at(call: Call) -> Item:
    return call.sequence(0)[int(call.array(1, "position").item())]


def _split_to_sequence(call: Call) -> Item:
    x, keep_axis = call.value(0), call.flag("keepdims", True)
    axis = call.axis(x, 0)
    length = x.shape[axis]
    if not call.has(1) and not keep_axis:
        return [ops.take(x, axis, index) for index in range(length)]
    sizes = call.array(1, "sizes").tolist() if call.has(1) else 1
    if not isinstance(sizes, list):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    return ops.split(x, axis, shapes.fill_in(sizes, length, "sum"))


def _concat_from_sequence(call: Call) -> Item:
    join = shapes.stack if call.flag("new_axis") else shapes.concat
    return join(alike(call.sequence(0)), call.required("axis", int))


CONVERTERS: dict[str, Converter] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceEmpty": _sequence_empty,
    "SequenceConstruct": lambda call: call.values(),
    "SequenceInsert": _sequence_insert,
    "SequenceErase": _sequence_erase,
    "SequenceAt": _sequence_at,
    "SequenceLength": lambda call: constant(len(call.sequence(0)), "int64"),
    "SplitToSequence": _split_to_sequence,
    "ConcatFromSequence": _concat_from_sequence,
}
