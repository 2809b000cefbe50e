"""Loops, and branches that are chosen at compile time."""

from tvm_rnn.frontend.loops import Loop, Trip, holds
from tvm_rnn.frontend.shapes import expect, require_count
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.frontend.tflite.scope import Item
from tvm_rnn.ir.graph import Value


@converts("WHILE")
def _while(call: Call) -> list[Item]:
    """The number of trips must not depend on run-time values."""
    context = call.scope.context
    condition, body = call.option("CondSubgraphIndex"), call.option("BodySubgraphIndex")
    items, test, step = call.items(), context.callee(condition), context.callee(body)
    require_count(test.outputs, 1, "results of its condition")
    for tensors in (test.inputs, step.inputs, step.outputs):
        require_count(items, len(tensors), "inputs for its subgraphs")

    def goes_on(current: list[Item]) -> Value:
        return expect(context.call(condition, current)[0], Value, "its condition is not a tensor")

    def trip(_: Value, current: list[Item]) -> Trip:
        later = context.call(body, current)
        return Trip(goes_on(later), later, [])

    trips = 0
    if holds(goes_on(items)):
        changing = {k for k, tensor in enumerate(step.inputs) if tensor is not step.outputs[k]}
        trips, items, _ = context.loops.convert(Loop(items, changing, trip))
    context.loop_lengths.append(trips)
    return items


@converts("IF")
def _if(call: Call) -> list[Item]:
    """The condition must not depend on run-time values."""
    branch = "ThenSubgraphIndex" if holds(call.value(0)) else "ElseSubgraphIndex"
    return call.scope.context.call(call.option(branch), call.items()[1:])
