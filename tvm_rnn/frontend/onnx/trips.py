"""Count the trips of a Loop, by running only the part of it that decides them."""

from __future__ import annotations

from collections import Counter
from functools import partial

from tvm_rnn.frontend.loops import count_trips
from tvm_rnn.frontend.onnx.call import Call
from tvm_rnn.frontend.onnx.deferred import Item, tensor_of
from tvm_rnn.frontend.onnx.reader import Body
from tvm_rnn.frontend.shapes import one_number, require
from tvm_rnn.ir.graph import Value, constant

#: The element-wise operators of which counters and their tests are made.
_COUNTING = {"Add", "Sub", "Mul", "Cast", "Identity", "Constant", "And", "Or", "Not"}
_COUNTING |= {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"}


def holds(condition: Item) -> bool:
    value = tensor_of(condition)
    require(
        value.is_constant,
        "its condition depends on the input data. If an input only selects a mode, "
        "fix its value with --constant-input",
    )
    return bool(one_number(value.array, "condition"))


def _counting_part(body: Body, count: int) -> tuple[list[int], Body]:
    """The positions of the states that decide a loop's trips, and its body cut down to them."""
    kept: list[int] = []
    while True:
        outputs = [body.outputs[0], *(body.outputs[1 + k] for k in kept)]
        operators, uses = [], Counter(outputs)
        for operator in reversed(body.operators):
            if any(uses[name] for name in operator.outputs):
                operators.append(operator)
                uses.update(filter(None, operator.inputs))
                for inner in operator.bodies:
                    uses.update(inner.uses)
        needed = [k for k in range(count) if uses[body.inputs[2 + k]] or k in kept]
        if needed == kept:
            inputs = [*body.inputs[:2], *(body.inputs[2 + k] for k in kept)]
            return kept, Body(inputs, outputs, body.constants, operators[::-1], uses)
        kept = needed


def _is_elementwise(part: Body, moving: list[int]) -> bool:
    varying = {part.inputs[0], *(part.inputs[2 + k] for k in moving)}
    for operator in part.operators:
        if operator.bodies or not varying.isdisjoint(operator.inputs):
            if operator.kind not in _COUNTING:
                return False
            varying.update(operator.outputs)
    return True


def trips_ahead(call: Call, body: Body, states: list[Item], limit: int) -> int:
    kept, part = _counting_part(body, len(states))

    def trip(number: Value, current: list[Item]) -> tuple[Item, list[Item]]:
        condition, *later = call.run(part, [number, constant(True), *current])
        return condition, later

    return count_trips(
        call.budget,
        trip,
        [states[k] for k in kept],
        holds=holds,
        is_elementwise=partial(_is_elementwise, part),
        most=limit,
    )
