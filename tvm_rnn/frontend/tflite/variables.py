"""Resource variables become the model's state. Those that no run writes become constants."""

from collections.abc import Mapping

import numpy as np

from tvm_rnn.frontend.shapes import expect, require
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.frontend.tflite.reader import Operator, Subgraph, Tensor
from tvm_rnn.frontend.tflite.scope import Item, Variable
from tvm_rnn.ir.graph import Value, constant


def _name(handle: Operator) -> object:
    return handle.options.get("Container") or b"", handle.options.get("SharedName") or b""


def _assigned_names(subgraphs: Mapping[int, Subgraph]) -> set[object]:
    """Of the variables that a run may assign. None is for a handle from another subgraph."""
    calls = [op for each in subgraphs.values() for op in each.operators if op.name == "CALL_ONCE"]
    initialisers = {op.options.get("InitSubgraphIndex") for op in calls}
    assigned: set[object] = set()
    for number, subgraph in subgraphs.items():
        names: dict[Tensor | None, object] = {}
        for op in () if number in initialisers else subgraph.operators:
            if op.name == "VAR_HANDLE":
                names.update(dict.fromkeys(op.outputs, _name(op)))
            elif op.name == "ASSIGN_VARIABLE":
                assigned.update(map(names.get, op.inputs[:1]))
    return assigned


@converts("VAR_HANDLE")
def _handle(call: Call) -> Variable:
    context, name = call.scope.context, _name(call.operator)
    if context.assigned_names is None:
        context.assigned_names = _assigned_names(context.program.subgraphs)
    is_written = not context.assigned_names.isdisjoint([name, None])
    return context.variables.setdefault(name, Variable(is_written))


def _variable(call: Call) -> Variable:
    return expect(call.item(0), Variable, "its first input is not a variable's handle")


@converts("CALL_ONCE")
def _call_once(call: Call) -> list[Item]:
    """Gives the variables' power-on values, which must be constant."""
    context = call.scope.context
    before = {variable: variable.current for variable in context.variables.values()}
    context.call(call.option("InitSubgraphIndex"), [])
    for variable in context.variables.values():
        if variable.current and variable.current is not before.get(variable):
            require(not before.get(variable), "it comes after the first use of a variable")
            require(variable.current.is_constant, "a variable's first value is not constant")
            variable.power_on, variable.current = variable.current.array, None
    return []


@converts("READ_VARIABLE")
def _read(call: Call) -> Value:
    """State that carries between runs."""
    variable, tensor = _variable(call), call.result
    if variable.current is None:
        if variable.power_on is None:
            variable.power_on = np.full(tensor.shape, tensor.stored_zero, tensor.dtype)
        variable.current = constant(variable.power_on)
        if variable.is_written:
            variable.start = variable.current = Value(*variable.current.type)
    return variable.current


@converts("ASSIGN_VARIABLE")
def _assign(call: Call) -> list[Item]:
    """The variable must keep its shape and type."""
    call.scope.context.loops.need_unrolling("it assigns a variable inside a loop")
    variable, new = _variable(call), call.value(1)
    if old := variable.start:
        cause = f"it puts {new.dtype} {new.shape} in a variable of {old.dtype} {old.shape}"
        require(old.type == new.type, cause)
    variable.current = new
    return []
