"""One C function for each element-wise pass. The same text serves every instruction set."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from tvm_rnn.emit import c_text, integer_ops, requantise
from tvm_rnn.emit.integer_ops import IntegerOp
from tvm_rnn.emit.lanes import Lanes
from tvm_rnn.emit.terms import Term
from tvm_rnn.ir.graph import Node, Value
from tvm_rnn.ir.layout import Layout, merge_axes
from tvm_rnn.schedule.program import Buffer, Pass, Ref

_INFIX: dict[str, Callable[..., Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}

_INTEGER: dict[str, Callable[..., Term]] = {
    "add": integer_ops.add,
    "subtract": integer_ops.add,
    "multiply": integer_ops.multiply,
    "sigmoid": integer_ops.activation,
    "tanh": integer_ops.activation,
    "convert": integer_ops.convert,
}


@dataclass(frozen=True)
class PassFunction:
    definition: str
    #: Each pointer argument, as the element that it points to.
    arguments: list[Ref]
    needs_trip: bool
    helpers: set[str]
    table_bytes: int


def emit_pass(name: str, task: Pass, lane_count: int, names: dict[Buffer, str]) -> PassFunction:
    return _PassWriter(name, task, lane_count, names).function()


class _PassWriter:
    def __init__(self, name: str, task: Pass, lane_count: int, names: dict[Buffer, str]) -> None:
        self._task = task
        refs = task.refs()
        layouts = [ref.layout for ref in refs]
        if self._has_unit_tables():
            layouts.append(Layout.packed(task.shape[-1:]).broadcast(task.shape))
        layouts = merge_axes(layouts)
        if any(layout.strides[-1:] not in ((), (0,), (1,)) for layout in layouts):
            # Lanes need neighbours in memory. Padded rows of one element have none.
            layouts = [replace(x, shape=(*x.shape, 1), strides=(*x.strides, 0)) for x in layouts]
        self._layouts = dict(zip(refs, layouts, strict=False))
        *self._outer, width = self._layouts[refs[0]].shape or (1,)
        self._lanes = Lanes(name, width, lane_count)
        self._terms: dict[Value, Term] = {}
        self._lines: list[str] = []

        # Tensors that lie in one buffer and move together share a pointer.
        self._bases: dict[tuple[Buffer, int], tuple[str, Ref]] = {}
        for ref in sorted(refs, key=lambda ref: ref.layout.offset):
            if (ref.buffer, ref.layout.step) not in self._bases:
                twins = sum(buffer is ref.buffer for buffer, _ in self._bases)
                self._bases[ref.buffer, ref.layout.step] = names[ref.buffer] + "_" * twins, ref

    def _has_unit_tables(self) -> bool:
        nodes, reads = self._task.nodes, self._task.reads
        return any(
            (node.op == "dense" and node.output.dtype != "float32")
            or any(x.is_constant and x.size > 1 and x not in reads for x in node.inputs)
            for node in nodes
        )

    def function(self) -> PassFunction:
        lanes, task = self._lanes, self._task
        for index, node in enumerate(task.nodes):
            name = f"{node.op}{index}"
            self._terms[node.output] = self._bind(name, self._compute(name, node), node.output)
        # Stores come last, because a state may be read and written in the same pass.
        self._lines += [
            lanes.store(v.dtype, self._address(r), self._terms[v]) for v, r in task.writes
        ]

        body = c_text.block(f"for (int32_t i = 0; i < {lanes.width}; i += RNN_LANES)", self._lines)
        for axis, count in reversed(list(enumerate(self._outer))):
            body = c_text.counted_loop(f"row{axis}", count, body)
        written = {ref.buffer for _, ref in task.writes}
        parameters = [
            f"{'' if ref.buffer in written else 'const '}{c_text.c_type(ref.buffer.dtype)} *{name}"
            for name, ref in self._bases.values()
        ]
        if lanes.stepwise:
            parameters.append(f"const struct {lanes.name}_step *step")
        if lanes.fixed:
            body.insert(0, f"const struct {lanes.name}_fixed *fixed = &{lanes.name}_fixed;")
        head = f"RNN_KERNEL void {lanes.name}({', '.join(parameters)})"
        definition = lanes.definitions() + c_text.wrapped(c_text.block(head, body)) + "\n"
        arguments = [ref for _, ref in self._bases.values()]
        size = sum(table.nbytes for table in (*lanes.fixed.values(), *lanes.stepwise.values()))
        return PassFunction(definition, arguments, bool(lanes.stepwise), lanes.helpers, size)

    def _address(self, ref: Ref) -> str:
        name, base = self._bases[ref.buffer, ref.layout.step]
        *outer, inner = self._layouts[ref].strides or (0,)
        rows = ((f"row{axis}", stride) for axis, stride in enumerate(outer))
        return c_text.pointer(
            name, c_text.linear(ref.layout.offset - base.layout.offset, *rows, ("i", inner))
        )

    def _load(self, ref: Ref) -> Term:
        term = self._lanes.load(ref.buffer.dtype, self._address(ref))
        if self._layouts[ref].strides[-1:] == (0,):
            address = self._address(ref)
            element = address[1:] if address.startswith("&") else f"{address}[0]"
            return Term(element, term.low, term.high, uniform=True)
        return term

    def _bind(self, name: str, term: Term, value: Value) -> Term:
        if term.code.isidentifier():
            return term
        kind = "f32" if value.dtype == "float32" else "i32"
        self._lines.append(f"const rnn_{kind} {name} = {self._lanes.vector(term, kind)};")
        return Term(name, term.low, term.high)

    def _operand(self, name: str, value: Value) -> Term:
        if value in self._terms:
            return self._terms[value]
        if value in self._task.reads:
            return self._load(self._task.reads[value])
        return self._lanes.parameter(name, value.array.reshape(-1, value.size))

    def _compute(self, name: str, node: Node) -> Term:
        lanes = self._lanes
        if node.op == "dense":
            sums = [self._load(ref) for ref in self._task.sums[node]]
            is_float = node.output.dtype == "float32"
            return sums[0] if is_float else integer_ops.dense(IntegerOp(lanes, name, node), sums)
        operands = [self._operand(f"{name}_{'ab'[k]}", x) for k, x in enumerate(node.inputs)]
        if "scales" in node.attrs:
            return _INTEGER[node.op](IntegerOp(lanes, name, node), *operands)
        if node.output.dtype != "float32":
            return requantise.bound(lanes, node.op, *operands)
        # Float ranges are not tracked: they would be wrong for NaN, and nothing needs them.
        operands = [Term(x.code, uniform=x.uniform) for x in operands]
        if node.op in _INFIX:
            return _INFIX[node.op](*operands)
        if node.op in ("sigmoid", "tanh"):
            return lanes.helper("float_curves", node.op, *operands, kind="f32")
        return lanes.call(f"{node.op[:3]}_f32", *operands, kind="f32")
