"""Count the trips of a WHILE, by running only the part of it that decides them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.loops import count_trips
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.reader import Operator, Subgraph, Tensor
from tvm_rnn.frontend.tflite.scope import Context, Item
from tvm_rnn.ir.graph import Value

_CALLS = {"WHILE", "IF", "CALL_ONCE"}
#: These can give other results for the same inputs.
STATEFUL = {*_CALLS, "READ_VARIABLE", "ASSIGN_VARIABLE"}
#: The element-wise operators of which counters and their tests are made.
_COUNTING = {"ADD", "SUB", "MUL", "CAST", "LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"}
_COUNTING |= {"LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"}


def holds(condition: Item) -> bool:
    if not isinstance(condition, Value) or condition.size != 1:
        raise TvmRnnError("its condition is not one value")
    require(
        condition.is_constant,
        "its condition depends on run-time values; if an input decides it, "
        "fix that with --constant-input",
    )
    return bool(condition.array.item())


def trips_ahead(context: Context, condition: int, body: int, items: list[Item]) -> int:
    kept, test, step = _counting_parts(context.callee(condition), context.callee(body))
    counters = [items[i] for i in kept]

    def trip(_: Value, current: list[Item]) -> tuple[Item, list[Item]]:
        later = context.run(body, step, current)
        return context.run(condition, test, later)[0], later

    is_elementwise = partial(_is_elementwise, [test, step])
    before = {variable: variable.current for variable in context.variables.values()}
    try:
        if not holds(context.run(condition, test, counters)[0]):
            return 0
        return count_trips(
            context.budget, trip, counters, holds=holds, is_elementwise=is_elementwise
        )
    finally:
        for variable in context.variables.values():
            variable.current = before.get(variable)


def _is_elementwise(parts: Iterable[Subgraph], moving: list[int]) -> bool:
    for part in parts:
        varying: set[Tensor | None] = {part.inputs[k] for k in moving}
        for operator in part.operators:
            if operator.name in STATEFUL:
                return False
            if not varying.isdisjoint(operator.inputs):
                if operator.name not in _COUNTING:
                    return False
                varying.update(operator.outputs)
    return True


def _counting_parts(condition: Subgraph, body: Subgraph) -> tuple[list[int], Subgraph, Subgraph]:
    """The positions of the values that decide the trips, and both subgraphs cut down to them."""
    kept: list[int] = []
    operators: list[Operator] = []
    while True:
        writes = _may_write_for(operators)
        tests, tested = _needed(condition, condition.outputs, writes)
        steps, read = _needed(body, [body.outputs[i] for i in kept], writes)
        pairs = enumerate(zip(condition.inputs, body.inputs, strict=True))
        needed = sorted({*kept, *(i for i, (a, b) in pairs if a in tested or b in read)})
        if (needed, tests + steps) == (kept, operators):
            break
        kept, operators = needed, tests + steps
    return (
        kept,
        Subgraph([condition.inputs[i] for i in kept], condition.outputs, tests),
        Subgraph([body.inputs[i] for i in kept], [body.outputs[i] for i in kept], steps),
    )


def _may_write_for(readers: Sequence[Operator]) -> Callable[[Operator], bool]:
    """Tells the operators that may assign a variable which these read. Only types are compared."""
    reads_any = any(op.name in _CALLS for op in readers)
    types = {y.dtype for op in readers if op.name == "READ_VARIABLE" for y in op.outputs}

    def may_write(op: Operator) -> bool:
        if op.name == "ASSIGN_VARIABLE":
            return reads_any or any(x and x.dtype in types for x in op.inputs[1:])
        return op.name in _CALLS and (reads_any or bool(types))

    return may_write


def _needed(
    subgraph: Subgraph, outputs: Sequence[Tensor], is_wanted: Callable[[Operator], bool]
) -> tuple[list[Operator], set[Tensor | None]]:
    """The operators behind these outputs and the wanted ones, and every tensor they involve."""
    operators, read = [], set[Tensor | None](outputs)
    for operator in reversed(subgraph.operators):
        if not read.isdisjoint(operator.outputs) or is_wanted(operator):
            operators.append(operator)
            read.update(operator.inputs)
    return operators[::-1], read
