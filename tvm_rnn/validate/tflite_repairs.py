"""Rewrite a .tflite file where a runtime would not compute what the file and the flags say.

Each repair keeps the file's meaning, so the comparison stays as strict as it was.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tvm_rnn.deploy.feedback import Arrays
from tvm_rnn.validate.rounding import Step

#: The position of a fused LSTM's hidden state among its inputs.
_HIDDEN_STATE = 18
_SEQUENCE_OPERATORS = ("UNIDIRECTIONAL_SEQUENCE", "BIDIRECTIONAL_SEQUENCE")
#: Operators that the runtimes take to have one scale throughout.
_ONE_SCALE = ("CONCATENATION", "PACK", "MINIMUM", "MAXIMUM")


@dataclass
class Repaired:
    content: bytes
    #: The stored zeros for the inputs that were added behind the file's own.
    added_inputs: Arrays = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: A tensor is named by its index and its subgraph. The steps and outputs are of the first.
    tensors: list[tuple[int, int]] = field(default_factory=list)
    outputs: list[tuple[int, int]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def repair_tflite(content: bytes, subgraphs: list[int], clear_windows: bool) -> Repaired:
    """`subgraphs` are those of the signature, its own first.

    `clear_windows` starts fused operators of several steps from zero, and leaves other state alone.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    # Circle extends TensorFlow Lite's schema, so a file without its own operators is both.
    result = Repaired(content[:4] + b"TFL3" + content[8:])
    file = _File(schema, schema.ModelT.InitFromPackedBuf(result.content, 0))
    is_cut = file.keep_only(subgraphs)
    result.added_inputs = file.expose_window_state() if clear_windows else []
    if operators := sorted(set(file.spell_out_scales())):
        result.notes.append(
            f"The runtimes ignore a change of scale in {', '.join(operators)}, and so are wrong on "
            "this file; the C honours it. The reference ran with a QUANTIZE there."
        )
    if is_cut or result.added_inputs or operators:
        for buffer in file.model.buffers:
            if buffer.offset > 1:  # large models keep their data at the end
                buffer.data = bytearray(content[buffer.offset : buffer.offset + buffer.size])
                buffer.offset = buffer.size = 0
        builder = flatbuffers.Builder()
        builder.Finish(file.model.Pack(builder), file_identifier=b"TFL3")
        result.content = bytes(builder.Output())
    graphs = file.model.subgraphs
    result.tensors = [
        (k, g) for g, graph in enumerate(graphs) for k in range(len(graph.tensors or ()))
    ]
    result.outputs, result.steps = _keys(graphs[0].outputs), file.steps()
    return result


def _keys(indices: Any) -> list[tuple[int, int]]:
    return [] if indices is None else [(int(k), 0) for k in indices if k >= 0]


class _File:
    def __init__(self, schema: Any, model: Any) -> None:
        self._schema, self.model = schema, model
        self._names = {
            n: name for name, n in vars(schema.BuiltinOperator).items() if name.isupper()
        }

    def _name(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return str(self._names.get(max(code.builtinCode, code.deprecatedBuiltinCode), ""))

    def steps(self) -> list[Step]:
        return [
            Step(
                self._name(op),
                _keys(op.inputs),
                _keys(op.outputs),
                getattr(op.builtinOptions, "__dict__", {}),
            )
            for op in self.model.subgraphs[0].operators or ()
        ]

    def keep_only(self, subgraphs: list[int]) -> bool:
        """The runtimes start at subgraph 0, and must be able to load all the others."""
        if subgraphs == list(range(len(self.model.subgraphs))):
            return False
        self.model.subgraphs = [self.model.subgraphs[number] for number in subgraphs]
        self.model.signatureDefs = None
        for operator in (op for graph in self.model.subgraphs for op in graph.operators or ()):
            options = vars(operator.builtinOptions) if operator.builtinOptions else {}
            for key in (key for key in options if key.endswith("SubgraphIndex")):
                options[key] = subgraphs.index(options[key])
        return True

    def expose_window_state(self) -> Arrays:
        """Make inputs of the variables of fused operators that run several steps."""
        graph, added = self.model.subgraphs[0], []
        for operator in graph.operators:
            if self._name(operator).startswith(_SEQUENCE_OPERATORS):
                x = graph.tensors[operator.inputs[0]]
                shape = x.shape if x.shapeSignature is None else x.shapeSignature
                if shape[0 if operator.builtinOptions.timeMajor else 1] != 1:
                    variables = (
                        k for k in operator.inputs if k >= 0 and graph.tensors[k].isVariable
                    )
                    added += [k for k in variables if k not in graph.inputs]
        graph.inputs = [*graph.inputs, *added]
        return [np.array((_quantisation(graph.tensors[k]) or (1, 0))[1]) for k in added]

    def spell_out_scales(self) -> Iterator[str]:
        """Put a QUANTIZE wherever an operator is to change a scale, and yield that one's name."""
        for graph in self.model.subgraphs:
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
                    y, like = (
                        operator.outputs[0],
                        operator.inputs[_HIDDEN_STATE * (name != "RELU6")],
                    )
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
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            len(self.model.operatorCodes),
            [source],
            [target],
        )
        self.model.operatorCodes.append(code)
        return operator


def _quantisation(tensor: Any) -> tuple[float, int] | None:
    found = tensor.quantization
    if found is None or found.scale is None or len(found.scale) != 1 or not tensor.type:
        return None
    return float(found.scale[0]), 0 if found.zeroPoint is None else int(found.zeroPoint[0])
