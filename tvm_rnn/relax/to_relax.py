"""Graph to Relax. With `from_relax`, this holds the calls that change between TVM's releases."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm_ffi import from_dlpack

from relay_patterns.operators import declare
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Graph, Model, Node, Value
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.operator import Op
from tvm_rnn.ops.foreign import tvm_tensor

#: Attributes of `main`: the ports and notes as JSON, and the power-on value of each state.
INTERFACE_ATTR = "rnn_mcu.interface"
STATE_ATTR = "rnn_mcu.initial_state"

#: Row t of a constant, on trip t of a scan. In a `Graph` it is a kind of constant.
STEPWISE = "stepwise"

#: Declared at once, so that TVM can load a saved module.
_OPERATORS = {declare(name) for name in (STEPWISE, *(cls.name for cls in Op.classes()))}


def undefined_operators(pattern: Any) -> list[str]:
    """The operators that a pattern names, but that `to_relax` never writes."""
    for part in (parts := [pattern]):
        inner = (getattr(part, key, None) for key in ("op", "left", "right", "pattern"))
        parts += [x for x in (*inner, *getattr(part, "args", ())) if x and x not in parts]
    named = {part.expr.name for part in parts if isinstance(part, relax.dpl.ExprPattern)}
    return sorted(named - _OPERATORS)


def to_relax(model: Model) -> tvm.IRModule:
    writer = _Writer()
    names = [port.name for port in model.inputs]
    interface = {
        "inputs": [asdict(port) for port in model.inputs],
        "outputs": [asdict(port) for port in model.outputs],
        "notes": model.notes,
        "transient_state": model.transient_state,
        "weight_types": model.weight_types,
    }
    attrs = {
        INTERFACE_ATTR: json.dumps(interface),
        STATE_ATTR: [tvm_tensor(state) for state in model.initial_state],
    }
    writer.function("main", model.graph, names, attrs)
    return writer.builder.get()


def _attribute(array: Any) -> Any:
    """Far quicker than `tvm_tensor`, but not aligned as TVM's kernels want, which never read it."""
    return from_dlpack(np.array(array, order="C"))


def _type(value: Value) -> Any:
    return relax.TensorType(list(value.shape), str(value.dtype))


class _Writer:
    def __init__(self) -> None:
        self.builder = relax.BlockBuilder()
        self._steps: dict[Node, Any] = {}
        self._constants: dict[object, Any] = {}

    def function(
        self, name: str, graph: Graph, names: Sequence[str] = (), attrs: Any = None
    ) -> Any:
        for node in graph.nodes:
            if isinstance(node.op, ops.Scan):
                self._steps[node] = None  # reserves a number before any nested loop takes it
                self._steps[node] = self.function(f"step{len(self._steps)}", node.op.step)
        exprs = {
            value: relax.Var(names[i] if i < len(names) else f"p{i}", _type(value))
            for i, value in enumerate(graph.inputs)
        }
        builder = self.builder
        with builder.function(name, list(exprs.values()), attrs, private=name != "main"):
            with builder.dataflow():
                for node in graph.nodes:
                    self._emit(node, exprs)
                results = relax.Tuple([self._operand(value, exprs) for value in graph.outputs])
                output = builder.emit_output(results)
            return builder.emit_func_output(output)

    def _operand(self, value: Value, exprs: dict[Value, Any]) -> Any:
        if not value.is_constant:
            return exprs[value]
        if value.digest not in self._constants:
            self._constants[value.digest] = relax.const(tvm_tensor(value.array))
        if value.is_stepwise:
            return self._call(STEPWISE, [self._constants[value.digest]], {}, value)
        return self._constants[value.digest]

    def _call(self, op: str, args: list[Any], attrs: dict[str, Any], result: Value) -> Any:
        attrs = {**attrs, "shape": list(result.shape), "dtype": str(result.dtype)}
        return self.builder.emit(relax.Call(declare(op), args, attrs, ret_ty=_type(result)), op)

    def _emit(self, node: Node, exprs: dict[Value, Any]) -> None:
        args = [self._operand(value, exprs) for value in node.inputs]
        attrs: dict[str, Any] = {"origin": list(node.origin)} if node.origin else {}
        for key, attr in node.op.attributes.items():
            if isinstance(attr, Layout):
                attrs.update(
                    strides=list(attr.strides), offset=attr.offset, step=attr.step, steps=attr.steps
                )
            elif not isinstance(attr, Graph | DType | None):
                attrs[key] = _attribute(attr) if isinstance(attr, np.ndarray) else attr
        if not isinstance(node.op, ops.Scan):
            exprs[node.output] = self._call(node.op.name, args, attrs, node.output)
            return
        results = self.builder.emit(
            relax.Call(declare(node.op.name), [self._steps[node], *args], attrs), "scan"
        )
        for i, value in enumerate(node.outputs):
            exprs[value] = self.builder.emit(relax.TupleGetItem(results, i))
