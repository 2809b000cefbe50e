"""Open up the operators that hide which steps they read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import tvm
from tvm import relax

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Layer, Node, Value, constant, rewrite, rewriting
from tvm_rnn.ir.interpreter import fold
from tvm_rnn.ops import label
from tvm_rnn.ops.foreign import RelaxFunction, foreign
from tvm_rnn.ops.scan import ScanBuilder

#: The running operators, with the operator of one step and what it starts from.
_RUNNING = {"cumsum": (ops.add, 0), "cumprod": (ops.multiply, 1)}


def _folded(graph: Graph, node: Node, inputs: list[Value]) -> list[Value] | None:
    op = node.op
    if all(x.is_constant for x in inputs):
        is_plain = isinstance(op, ops.Elementwise) and not op.is_quantised
        is_product = isinstance(op, ops.Dense) and not ops.is_addend(graph, node)
        if is_plain or is_product or (isinstance(op, ops.Convert) and inputs[0].is_zero):
            return [fold(op, inputs)]
    return ops.rebuild(node, inputs)


#: Computes what a first step makes of a constant state, which rolling had left as it was.
fold_constants = rewriting(_folded)


def unrolled(loop: Node) -> list[Value]:
    """The results of a loop, from a copy of its step for each trip."""
    scan = ScanBuilder.of(loop)
    step, states, rows = scan.step, [state.initial for state in scan.states], []
    used = [*step.outputs, *(x for node in step.nodes for x in node.inputs)]
    invariant: dict[tuple[object, ...], list[Value]] = {}
    for trip in range(scan.steps):

        def rule(node: Node, inputs: list[Value], trip: int = trip) -> list[Value]:
            if isinstance(node.op, ops.View):
                return [ops.view(inputs[0], node.op.at(trip).layout)]
            if node.op.stepwise:
                own = replace(node, op=node.op.at(trip))
                return _folded(step, own, inputs) or own.clone(inputs)
            key = (node, *(ops.unreshaped(x) for x in inputs))
            if key not in invariant:
                invariant[key] = _folded(step, node, inputs) or node.clone(inputs)
            return invariant[key]

        given = {x: constant(x.array[trip]) for x in used if x.is_stepwise}
        given.update(zip(step.inputs, [*states, *scan.captured.values()], strict=True))
        results = rewrite(step, rule, given).outputs
        states = results[: len(states)]
        rows.append(results[len(states) :])
    return [*states, *map(ops.stack, zip(*rows, strict=True))]


@dataclass(frozen=True)
class RelaxCall:
    """The one Relax operator from which TVM compiles a `foreign` node."""

    name: str
    #: Each is a constant, or the position of an input of the node.
    arguments: tuple[Value | int, ...]
    attrs: Any

    @staticmethod
    def of(node: Node) -> RelaxCall | None:
        return _only_call(node.op.module) if isinstance(node.op, RelaxFunction) else None

    @property
    def function(self) -> Any:
        """That which builds the operator, if it is element-wise."""
        return getattr(relax.op.unary, self.name, None) or getattr(relax.op.binary, self.name, None)

    @property
    def is_running(self) -> bool:
        return self.name in _RUNNING and self.attrs.axis is not None

    def operands(self, node: Node) -> list[Value]:
        return [x if isinstance(x, Value) else node.inputs[x] for x in self.arguments]

    def again(self, node: Node, operands: Sequence[Value]) -> Value:
        """On operands of any shape. A running operator runs along their last axis."""

        def body(_: Any, arguments: list[Any]) -> Any:
            if not self.is_running:
                return self.function(*arguments)
            return getattr(relax.op, self.name)(*arguments, -1, exclusive=self.attrs.exclusive)

        return label(foreign(node.op.caption, operands, body)[0], node.layer)

    def as_loop(self, node: Node) -> Value:
        """A running operator as the recurrence that it is."""
        (x,), axis, (op, start) = node.inputs, int(self.attrs.axis), _RUNNING[self.name]
        scan = ScanBuilder(x.shape[axis])
        row = scan.row(ops.move_axis(ops.cast(x, node.output.dtype), axis, 0))
        total = scan.add_state(constant(np.full(row.shape, start, row.dtype)))
        assert node.layer
        cell = Layer(node.layer.kind, node.layer.name, hidden=max(row.shape, default=1))
        total.update = label(op(total.current, row), cell)
        scan.emitted.append(total.current if self.attrs.exclusive else total.update)
        return ops.move_axis(scan.build()[-1], 0, axis)


@lru_cache(maxsize=256)
def _only_call(module_json: str) -> RelaxCall | None:
    main = tvm.ir.load_json(module_json)["main"]
    values = [binding.value for block in main.body.blocks for binding in block.bindings]
    calls = [value for value in values if isinstance(value, tvm.ir.Call)]
    if len(calls) != 1:
        return None
    arguments: list[Value | int] = []
    for x in calls[0].args:
        if isinstance(x, tvm.ir.GenericConst):
            arguments.append(constant(x.value.numpy()))
        else:
            arguments += [k for k, param in enumerate(main.params) if param.same_as(x)]
    if len(arguments) < len(calls[0].args):
        return None
    return RelaxCall(calls[0].op.name.removeprefix("relax."), tuple(arguments), calls[0].attrs)
