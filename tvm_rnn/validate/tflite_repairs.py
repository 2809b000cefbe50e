"""Rewrite a .tflite file where a runtime would not compute what the file and the flags say.

Each repair keeps the file's meaning, so the comparison stays as strict as it was.
"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from tvm_rnn.deploy.feedback import Arrays
from tvm_rnn.validate.rounding import Step

#: The position of a fused LSTM's hidden state among its inputs.
_HIDDEN_STATE = 18
_SEQUENCE_OPERATORS = ("UNIDIRECTIONAL_SEQUENCE", "BIDIRECTIONAL_SEQUENCE")
#: Operators that the runtimes take to have one scale throughout.
_ONE_SCALE = ("CONCATENATION", "PACK", "MINIMUM", "MAXIMUM")


class RepairedFile:
    """A tensor is named by its index and its subgraph. The steps and outputs are of the first."""

    def __init__(self, content: bytes, subgraphs: list[int], clear_windows: bool) -> None:
        """`subgraphs` are those of the signature, its own first.

        `clear_windows` starts fused operators of several steps from zero, and no other state.
        """
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        # Circle extends TensorFlow Lite's schema, so a file without its own operators is both.
        self.content = content[:4] + b"TFL3" + content[8:]
        self._schema, self._model = schema, schema.ModelT.InitFromPackedBuf(self.content, 0)
        self._names = {n: key for key, n in vars(schema.BuiltinOperator).items() if key.isupper()}
        is_cut = self._keep_only(subgraphs)
        #: The stored zeros for the inputs that were added behind the file's own.
        self.added_inputs = self._expose_window_state() if clear_windows else []
        self.notes = []
        if operators := sorted(set(self._spell_out_scales())):
            self.notes.append(
                f"The runtimes ignore a change of scale in {', '.join(operators)}, and so are "
                "wrong on this file; the C honours it. The reference ran with a QUANTIZE there."
            )
        if is_cut or self.added_inputs or operators:
            for buffer in self._model.buffers:
                if buffer.offset > 1:  # large models keep their data at the end
                    buffer.data = bytearray(content[buffer.offset : buffer.offset + buffer.size])
                    buffer.offset = buffer.size = 0
            builder = flatbuffers.Builder()
            builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
            self.content = bytes(builder.Output())
        graphs = self._model.subgraphs
        self.tensors = [(k, g) for g, x in enumerate(graphs) for k in range(len(x.tensors or ()))]
        self.outputs = _keys(graphs[0].outputs)
        self.steps = [self._step(operator) for operator in graphs[0].operators or ()]

    def _name(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return str(self._names.get(max(code.builtinCode, code.deprecatedBuiltinCode), ""))

    def _step(self, op: Any) -> Step:
        return Step(self._name(op), _keys(op.inputs), _keys(op.outputs), _options(op))

    def _keep_only(self, subgraphs: list[int]) -> bool:
        """The runtimes start at subgraph 0, and must be able to load all the others."""
        if subgraphs == list(range(len(self._model.subgraphs))):
            return False
        self._model.subgraphs = [self._model.subgraphs[number] for number in subgraphs]
        self._model.signatureDefs = None
        for operator in (op for graph in self._model.subgraphs for op in graph.operators or ()):
            options = _options(operator)
            for key in (key for key in options if key.endswith("SubgraphIndex")):
                options[key] = subgraphs.index(options[key])
        return True

    def _expose_window_state(self) -> Arrays:
        """Make inputs of the variables of fused operators that run several steps."""
        graph, added = self._model.subgraphs[0], []
        for operator in graph.operators:
            if self._name(operator).startswith(_SEQUENCE_OPERATORS):
                x = graph.tensors[operator.inputs[0]]
                shape = x.shape if x.shapeSignature is None else x.shapeSignature
                if shape[0 if operator.builtinOptions.timeMajor else 1] != 1:
                    given = (k for k in operator.inputs if k >= 0 and k not in graph.inputs)
                    added += [k for k in given if graph.tensors[k].isVariable]
        graph.inputs = [*graph.inputs, *added]
        return [np.array((_quantisation(graph.tensors[k]) or (1, 0))[1]) for k in added]

    def _spell_out_scales(self) -> Iterator[str]:
        """Put a QUANTIZE wherever an operator is to change a scale, and yield that one's name."""
        for graph in self._model.subgraphs:
            operators = []
            for operator in graph.operators or ():
                name, before, after = self._name(operator), [], []
                if name in _ONE_SCALE:
                    operator.inputs = list(operator.inputs)
                    for place, x in enumerate(operator.inputs):
                        if (twin := self._twin(graph, x, operator.outputs[0])) != x:
                            operator.inputs[place] = twin
                            before.append(self._quantize(x, twin))
                elif name in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "RELU6"):
                    y = operator.outputs[0]
                    like = operator.inputs[0 if name == "RELU6" else _HIDDEN_STATE]
                    if (twin := self._twin(graph, y, like)) != y:
                        operator.outputs = [twin]
                        after.append(self._quantize(twin, y))
                if before or after:
                    yield name
                operators += [*before, operator, *after]
            graph.operators = operators

    @staticmethod
    def _twin(graph: Any, number: int, like: int) -> int:
        """The tensor itself if it has the other's scale, and else a new one that does."""
        tensor, other = graph.tensors[number], graph.tensors[like]
        scales = _quantisation(tensor), _quantisation(other)
        if None in scales or scales[0] == scales[1] or tensor.type != other.type:
            return number
        graph.tensors.append(copy.copy(tensor))
        graph.tensors[-1].quantization, graph.tensors[-1].buffer = other.quantization, 0
        return len(graph.tensors) - 1

    def _quantize(self, source: int, target: int) -> Any:
        code, operator = self._schema.OperatorCodeT(), self._schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = self._schema.BuiltinOperator.QUANTIZE
        operator.inputs, operator.outputs = [source], [target]
        operator.opcodeIndex = len(self._model.operatorCodes)
        self._model.operatorCodes.append(code)
        return operator


def _keys(indices: Any) -> list[tuple[int, int]]:
    return [] if indices is None else [(int(k), 0) for k in indices if k >= 0]


def _options(operator: Any) -> dict[str, Any]:
    return getattr(operator.builtinOptions, "__dict__", {})


def _quantisation(tensor: Any) -> tuple[float, int] | None:
    found = tensor.quantization
    if found is None or found.scale is None or len(found.scale) != 1 or not tensor.type:
        return None
    return float(found.scale[0]), 0 if found.zeroPoint is None else int(found.zeroPoint[0])
