"""Convert the operators of a file in the order in which they would run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvm_rnn.frontend.problems import Problems
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import ARITHMETIC_TYPES, Call, Converter
from tvm_rnn.frontend.tflite.reader import Operator, Subgraph, Tensor
from tvm_rnn.frontend.tflite.scope import Context, Item, Scope
from tvm_rnn.ir.graph import Value

#: These can give other results for the same inputs.
_STATEFUL = {"WHILE", "IF", "CALL_ONCE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_DEEPEST_CALL = 32


class _CalleeRefusedError(Exception):
    """An operator of a called subgraph was refused, and has been reported."""


class Walker:
    def __init__(self, subgraphs: list[Subgraph], converters: Mapping[str, Converter]) -> None:
        self.context = Context(subgraphs, self._call)
        self._converters = converters
        self._problems = Problems()
        self._depth = 0
        #: Each operator's latest inputs and results. What a loop does not change is built once.
        self._latest: dict[Operator, tuple[list[Item], list[Item]]] = {}

    def convert_main(self, inputs: Sequence[Value]) -> list[Value]:
        """The outputs of the model; or an error that lists all that cannot be compiled."""
        self._report_unknown_operators()
        main, scope = self.context.subgraphs[0], Scope(self.context)
        scope.items.update(zip(main.inputs, inputs, strict=True))
        unknown: set[Tensor] = set()
        for index, operator in enumerate(main.operators):
            if unknown.isdisjoint(operator.inputs) and self._convert(scope, operator, str(index)):
                continue
            # Where the file's own shapes can stand in, later nodes are checked too.
            for tensor in operator.outputs:
                scope.items[tensor] = Value(tensor.shape, tensor.dtype)
                if tensor.dtype not in ARITHMETIC_TYPES or -1 in tensor.signature:
                    unknown.add(tensor)
        self._problems.raise_any()
        return [scope.value(tensor) for tensor in main.outputs]

    def _report_unknown_operators(self) -> None:
        for number, subgraph in enumerate(self.context.subgraphs):
            for index, operator in enumerate(subgraph.operators):
                if operator.name in self._converters:
                    continue
                cause = "this operator is not supported"
                if (operator.custom_code or "").startswith("Flex"):
                    cause += "; convert with supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS]"
                where = f"{index} of subgraph {number}" if number else str(index)
                self._problems.add(operator.label, where, cause)

    def _call(self, number: int, arguments: Sequence[Item]) -> list[Item]:
        require(0 < number < len(self.context.subgraphs), f"there is no subgraph {number} to call")
        require(self._depth < _DEEPEST_CALL, "subgraphs that call themselves are not supported")
        subgraph, scope = self.context.subgraphs[number], Scope(self.context)
        scope.items.update(zip(subgraph.inputs, arguments, strict=True))
        self._depth += 1
        try:
            for index, operator in enumerate(subgraph.operators):
                if not self._convert(scope, operator, f"{index} of subgraph {number}"):
                    raise _CalleeRefusedError
        finally:
            self._depth -= 1
        return [scope.read(tensor) for tensor in subgraph.outputs]

    def _convert(self, scope: Scope, operator: Operator, where: str) -> bool:
        """Whether it worked. If not, the reason is among the problems."""
        if operator.name not in self._converters:
            return False
        with self._problems.catching(operator.label, where):
            try:
                results = self._results(Call(operator, scope))
            except _CalleeRefusedError:
                return False
            scope.items.update(zip(operator.outputs, results, strict=True))
            return True
        return False

    def _results(self, call: Call) -> list[Item]:
        operator = call.operator
        inputs = [call.scope.read(tensor) for tensor in operator.inputs if tensor]
        latest = self._latest.get(operator)
        if latest and latest[0] == inputs and operator.name not in _STATEFUL:
            return latest[1]
        converted = self._converters[operator.name](call)
        results = list(converted) if isinstance(converted, Sequence) else [converted]
        for tensor, item in zip(operator.outputs, results, strict=True):
            if isinstance(item, Value):
                require(item.dtype == tensor.dtype, f"it gives {item.dtype}, not {tensor.dtype}")
        self._latest[operator] = inputs, results
        return results
