"""Find one step of an unrolled chain again, by following data flow backwards from its results."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.ir.graph import Node, Value, constant, stepwise_constant
from tvm_rnn.ir.operator import Op
from tvm_rnn.ops import Quant


@dataclass(frozen=True)
class Instance:
    """What one step gives an operator of the template."""

    constants: list[Value | None]  # by input; None where the input is not constant
    op: Op

    @staticmethod
    def of(node: Node) -> Instance:
        return Instance([x if x.is_constant else None for x in node.inputs], node.op)


@dataclass
class Step:
    """How the template's values and operators appear in one step."""

    values: dict[Value, Value] = field(default_factory=dict)
    instances: dict[Node, Instance] = field(default_factory=dict)

    def copy(self) -> Step:
        return Step(dict(self.values), dict(self.instances))


def same_value(a: Value, b: Value) -> bool:
    return a is b or (a.is_constant and b.is_constant and a.digest == b.digest)


def same_operator(a: Node, b: Node) -> bool:
    """Whether two nodes differ at most in their operands and in attributes that a loop can vary."""
    varying = a.op.stepwise_ranks
    return (
        type(a.op) is type(b.op)
        and len(a.inputs) == len(b.inputs)
        and a.op.key_without(varying) == b.op.key_without(varying)
        and (not isinstance(a.op, ops.Dense) or same_value(a.inputs[1], b.inputs[1]))
    )


def merge_instances(node: Node, inputs: Sequence[Value | None], each: Sequence[Instance]) -> Value:
    """One operator for all steps, with a table for whatever differs. None marks constant inputs."""
    operands = []
    for index, operand in enumerate(inputs):
        if operand is None:
            values = [value for step in each if (value := step.constants[index]) is not None]
            same = all(same_value(values[0], value) for value in values)
            operand = values[0] if same else stepwise_constant(np.stack([v.array for v in values]))
        operands.append(operand)
    tables: dict[str, Any] = {
        name: stepwise_constant(np.stack([step.op.attributes[name] for step in each])).array
        for name in node.op.stepwise_ranks
    }
    return node.clone(operands, replace(node.op, **tables))[0]


class Matcher:
    """Matches the nodes of a template. What they read from outside it matches any like tensor."""

    def __init__(self, template: Sequence[Node]) -> None:
        self.template = template
        self._members = set(template)

    def match(self, roots: Mapping[Value, Value]) -> Step | None:
        """The step in which these values of the template are these values of the graph."""
        step: Step | None = Step()
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(
            limit + 2 * len(self.template)
        )  # two calls for each operator on a path
        try:
            for expected, found in roots.items():
                step = step and self._match(expected, found, step)
        finally:
            sys.setrecursionlimit(limit)
        return step

    def _match(self, expected: Value, found: Value, step: Step) -> Step | None:
        if (expected.shape, expected.dtype) != (found.shape, found.dtype):
            return None
        if expected.is_constant:
            return step if found.is_constant else None
        if expected in step.values:
            return step if same_value(step.values[expected], found) else None
        if expected.producer not in self._members:
            step.values[expected] = found
            return step
        for instance, pairs in self._readings(expected.node, found):
            attempt: Step | None = step.copy()
            for pair in pairs:
                attempt = attempt and self._match(*pair, attempt)
            if attempt:
                attempt.values[expected] = found
                attempt.instances[expected.node] = instance
                return attempt
        return None

    def _readings(
        self, node: Node, found: Value
    ) -> Iterator[tuple[Instance, list[tuple[Value, Value]]]]:
        """The ways in which `found` can be the result of `node`, with the operands to match."""
        if found.producer and same_operator(node, found.node):
            inputs, plain = found.node.inputs, Instance.of(found.node)
            yield plain, list(zip(node.inputs, inputs, strict=True))
            if node.op.is_commutative:
                op = plain.op
                if isinstance(op, ops.Quantised):
                    op = op.with_quants(*map(op.quant, (1, 0, 2)))
                swapped = Instance(plain.constants[::-1], op)
                yield swapped, list(zip(node.inputs, inputs[::-1], strict=True))
        if isinstance(node.op, ops.Convert) and not node.inputs[0].is_constant:
            # Exporters leave a requantisation out of the steps that have the right scale already.
            yield Instance([None], node.op.with_quants(Quant(), Quant())), [(node.inputs[0], found)]
        if isinstance(node.op, ops.Lookup) and found.dtype == INT8:
            identity = np.arange(-128, 128, dtype=np.int8)
            yield Instance([None], ops.Lookup(identity)), [(node.inputs[0], found)]
        if isinstance(node.op, ops.Select) and not any(
            x.is_constant or x.producer in self._members for x in node.inputs
        ):
            # A mask on a state that only the next step reads opens that step. The first has none.
            condition, *choices = node.inputs
            never = constant(np.zeros(condition.shape, condition.dtype))
            yield (
                Instance([None] * 3, node.op),
                [(condition, never), *((x, found) for x in choices)],
            )
