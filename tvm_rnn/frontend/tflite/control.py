"""Control flow is resolved at compile time.

A loop is unrolled, which folds its counters and turns its slices and joins into plain data flow.
Rolling then finds the repeated step, as it does in a file that was exported unrolled.
"""

from __future__ import annotations

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, Converter
from tvm_rnn.frontend.tflite.scope import Item
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Value

MOST_TRIPS = 20_000


def _holds(condition: Item) -> bool:
    if not isinstance(condition, Value) or condition.size != 1:
        raise TvmRnnError("its condition is not one value")
    require(
        condition.is_constant,
        "its condition depends on run-time values; if an input decides it, "
        "fix that with --constant-input",
    )
    return bool(condition.array.item())


def _is_state(item: Item) -> bool:
    """As opposed to a counter, which must stay foldable."""
    return isinstance(item, Value) and bool(item.shape) and item.dtype in ARITHMETIC_TYPES


def _while(call: Call) -> list[Item]:
    """At most 20,000 trips, whose number must not depend on run-time values."""
    context = call.scope.context
    condition, body = call.option("CondSubgraphIndex"), call.option("BodySubgraphIndex")
    items, trips = call.items(), 0
    carried = zip(context.subgraphs[body].inputs, context.subgraphs[body].outputs, strict=True)
    for index, (before, after) in enumerate(carried):
        if before is not after and _is_state(items[index]):
            items[index] = ops.opaque(call.value(index))
    while _holds(context.call(condition, items)[0]):
        require(trips < MOST_TRIPS, f"it has more than {MOST_TRIPS:,} trips")
        items, trips = context.call(body, items), trips + 1
    context.loop_lengths.append(trips)
    return items


def _if(call: Call) -> list[Item]:
    """The condition must not depend on run-time values."""
    condition, *arguments = call.items()
    branch = "ThenSubgraphIndex" if _holds(condition) else "ElseSubgraphIndex"
    return call.scope.context.call(call.option(branch), arguments)


CONVERTERS: dict[str, Converter] = {"WHILE": _while, "IF": _if}
