"""Match a first step that the exporter simplified because the state starts at zero.

The step joins the loop as an ordinary trip, with table entries that make the missing operators
harmless: an addition that passes one operand through, or a product whose bias is the constant that
the exporter computed. The result is the same to the bit.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.fixed_point import Multiplier, dense_multiplier, round_half_away
from tvm_rnn.ir.graph import Node, Value, constant
from tvm_rnn.ops import Quant
from tvm_rnn.passes.roll.match import Instance, Matcher, Step, same_value

#: An idle operator still runs, and zero times infinity is not zero.
_MAY_BE_INFINITE = ("divide", "log", "exp", "sqrt", "foreign")
_KEEPS_ZERO = ("view", "convert", "tanh", "add", "subtract", "concat")


def _zeros_like(value: Value) -> Value:
    return constant(np.zeros(value.shape, value.dtype))


def _is_zero(node: Node, zeros: Container[Value]) -> bool:
    zero = [x in zeros for x in node.inputs]
    if node.op == "dense":
        return zero[0] and node.inputs[2].is_zero
    is_product = node.op == "multiply" or (node.op == "reduce" and node.attrs["kind"] == "sum")
    return (is_product and any(zero)) or (node.op in _KEEPS_ZERO and all(zero))


class FoldedMatcher(Matcher):
    """`states` are those at zero. The next of the `later` steps lends any parameters that idle."""

    def __init__(
        self, template: Sequence[Node], states: Sequence[Value], later: Sequence[Step]
    ) -> None:
        super().__init__(template)
        self._states = states
        self._second, self._third = later[0], later[:2][-1]
        self._zero = set(states)
        self._biases: set[Value] = set()  # products of a zero vector, of which the bias remains
        for node in template:
            if node.op == "dense" and node.inputs[0] in self._zero and node.inputs[2].is_constant:
                self._biases.add(node.output)
            if _is_zero(node, self._zero):
                self._zero.add(node.output)

    def match(self, roots: Mapping[Value, Value]) -> Step | None:
        step = super().match(roots)
        if step is None:
            return None
        for state in self._states:
            step.values[state] = _zeros_like(state)
        zeros = set(self._states)
        for node in self.template:
            if node not in step.instances:
                if node.op in _MAY_BE_INFINITE:
                    return None
                step.instances[node] = self._idle(node)
                if _is_zero(node, zeros):
                    zeros.add(node.output)
                elif node.output in step.values:
                    return None  # it was taken for zero, but depends on something that is not
            for x in node.inputs:
                if not x.is_constant and x.producer not in self._members and x not in step.values:
                    step.values[x] = self._idle_input(x)
        return step

    def _idle_input(self, leaf: Value) -> Value:
        """For an input that nothing reads: its own row of the sequence, and never a later one."""
        second, third = self._second.values[leaf], self._third.values[leaf]
        if same_value(second, third):
            return second
        if second.op == third.op == "view" and second.node.inputs == third.node.inputs:
            (sequence,), layout = second.node.inputs, second.node.attrs["layout"]
            row = replace(layout, offset=2 * layout.offset - third.node.attrs["layout"].offset)
            if row.within(sequence.size, 0):
                return ops.view(sequence, row)
        return _zeros_like(leaf)

    def _idle(self, node: Node) -> Instance:
        """Parameters for an operator that the exporter removed. Zeros stay stored as 0."""
        borrowed = self._second.instances[node]
        if node.output not in self._zero:
            return borrowed
        constants, attrs = list(borrowed.constants), dict(borrowed.attrs)
        if "zero_points" in attrs:
            attrs["zero_points"] = np.zeros_like(attrs["zero_points"])
        if node.op == "dense":
            constants[2] = _zeros_like(node.inputs[2])
        return Instance(constants, attrs)

    def _match(self, expected: Value, found: Value, step: Step) -> Step | None:
        if expected in self._zero and found.is_zero and expected.producer not in step.instances:
            step.values[expected] = _zeros_like(expected)
            return step
        if expected in self._states:
            return None
        if expected in self._biases and found.is_constant:
            if found.shape[-1:] not in ((), (1,), expected.shape[-1:]):
                return None
            if found.is_row:  # one row serves the whole batch
                found = constant(np.broadcast_to(found.array.reshape(-1), expected.shape))
        return super()._match(expected, found, step)

    def _readings(
        self, node: Node, found: Value
    ) -> Iterator[tuple[Instance, list[tuple[Value, Value]]]]:
        if node.output in self._biases:
            if found.is_constant and (instance := self._bias_giving(node, found)):
                yield instance, []
            return
        yield from super()._readings(node, found)
        if node.op in ("add", "subtract"):
            for kept in (0, 1) if node.op == "add" else (0,):
                yield from self._passed_through(node, kept, found)

    def _passed_through(
        self, node: Node, kept: int, found: Value
    ) -> Iterator[tuple[Instance, list[tuple[Value, Value]]]]:
        """Read a sum as one operand: the other is zero, or went into the bias of a product."""
        dropped = node.inputs[1 - kept]
        in_bias = found.op == "dense" and (dropped.is_constant or dropped in self._biases)
        if node.inputs[kept].is_constant or not (in_bias or dropped in self._zero):
            return
        pairs = [(node.inputs[kept], found)]
        constants = list(self._second.instances[node].constants)
        if found.dtype != "float32":
            quants = [Quant(), Quant(), Quant()]
            quants[1 - kept] = Quant(0)
            yield Instance(constants, ops.quantisation(*quants)), pairs
            return
        if dropped.is_constant:
            constants[1 - kept] = _zeros_like(dropped)
        yield Instance(constants, {}), [*pairs, (dropped, _zeros_like(dropped))]

    def _bias_giving(self, node: Node, found: Value) -> Instance | None:
        """Parameters with which a product of the zero vector gives these stored values."""
        rows = found.array.reshape(-1, found.shape[-1])
        if (rows != rows[0]).any():
            return None
        wanted, attrs = rows[0], dict(self._second.instances[node].attrs)
        if found.dtype == "float32":
            return Instance([None, node.inputs[1], constant(wanted)], attrs)
        attrs["zero_points"] = np.zeros_like(attrs["zero_points"])
        multiplier = Multiplier.of(dense_multiplier(attrs["scales"], attrs["weight_scales"]))
        rescale, mantissa = multiplier.apply, multiplier.mantissa
        if attrs["round_once"]:
            rescale, mantissa = multiplier.apply_once, multiplier.short_mantissa << 16
        factor = np.ldexp(np.maximum(mantissa, 1.0), multiplier.shift - 31)
        bias = round_half_away(np.clip(wanted / factor, -(2**29), 2**29))
        if (rescale(bias) != wanted).any():
            return None
        return Instance([None, node.inputs[1], constant(bias, node.inputs[2].dtype)], attrs)
