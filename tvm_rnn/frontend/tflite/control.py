"""Control flow is resolved at compile time.

A loop is unrolled, which folds its counters and turns its slices and joins into plain data flow.
Rolling then finds the repeated step, as it does in a file that was exported unrolled.
"""

from __future__ import annotations

from tvm_rnn import ops
from tvm_rnn.frontend.loops import skip_loop
from tvm_rnn.frontend.shapes import require_count
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, Converter
from tvm_rnn.frontend.tflite.scope import Item
from tvm_rnn.frontend.tflite.trips import holds, trips_ahead
from tvm_rnn.ir.graph import Value


def _is_state(item: Item) -> bool:
    """As opposed to a counter, which must stay foldable."""
    return isinstance(item, Value) and bool(item.shape) and item.dtype in ARITHMETIC_TYPES


def _while(call: Call) -> list[Item]:
    """At most 20,000 trips, whose number must not depend on run-time values."""
    context, budget = call.scope.context, call.scope.context.budget
    condition, body = call.option("CondSubgraphIndex"), call.option("BodySubgraphIndex")
    items, test, step = call.items(), context.callee(condition), context.callee(body)
    require_count(test.outputs, 1, "results of its condition")
    for tensors in (test.inputs, step.inputs, step.outputs):
        require_count(items, len(tensors), "inputs for its subgraphs")
    for index, (before, after) in enumerate(zip(step.inputs, step.outputs, strict=True)):
        if before is not after and _is_state(items[index]):
            items[index] = ops.opaque(call.value(index))

    def trip(_: int, current: list[Item]) -> list[Item]:
        context.call(condition, current)
        return context.call(body, current)

    trips = trips_ahead(context, condition, body, items)
    with budget.loop(trips, len(test.operators) + len(step.operators)) as is_skipped:
        if is_skipped:
            items, _ = skip_loop(budget, trips, items, trip)
        else:
            while holds(context.call(condition, items)[0]):
                items = context.call(body, items)
    context.loop_lengths.append(trips)
    return [ops.flattened(item) if isinstance(item, Value) else item for item in items]


def _if(call: Call) -> list[Item]:
    """The condition must not depend on run-time values."""
    condition, arguments = call.item(0), call.items()[1:]
    branch = "ThenSubgraphIndex" if holds(condition) else "ElseSubgraphIndex"
    return call.scope.context.call(call.option(branch), arguments)


CONVERTERS: dict[str, Converter] = {"WHILE": _while, "IF": _if}
