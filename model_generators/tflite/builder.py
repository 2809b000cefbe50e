"""Write .tflite files without TensorFlow.

A whole model of one operator:

    x = Tensor([2, 7], "int8", scale=0.05, zero_point=3)
    y = Tensor([2, 7], "int8", scale=0.1, zero_point=-4)
    model = single_operator("ADD", [x, constant([9] * 7, "int8", 0.02)], y, activation="RELU")
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# Operators whose options table is not named after them.
_OPTION_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "MAXIMUM": "MaximumMinimum",
    "MINIMUM": "MaximumMinimum",
    "MEAN": "Reducer",
    "REDUCE_MAX": "Reducer",
    "REDUCE_MIN": "Reducer",
    "REDUCE_PROD": "Reducer",
    "REDUCE_ANY": "Reducer",
    "REDUCE_ALL": "Reducer",
    "SUM": "Reducer",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}
_OPTION_ENUMS = {
    "fusedActivationFunction": schema.ActivationFunctionType,
    "padding": schema.Padding,
    "mode": schema.MirrorPadMode,
}


@dataclass(eq=False)
class Tensor:
    """A list of scales quantises each index of `axis` on its own. A length of -1 is open."""

    shape: list
    dtype: str = "float32"
    scale: object = None
    zero_point: int = 0
    data: object = None
    variable: bool = False
    name: str = ""
    axis: int = 0
    #: The schema's `SparsityParametersT`; `data` are then the numbers that are stored.
    sparsity: object = None


@dataclass(eq=False)
class Operator:
    name: str
    inputs: list
    outputs: list
    options: dict = field(default_factory=dict)
    intermediates: list = field(default_factory=list)


def constant(values, dtype=None, scale=None, zero_point=0):
    """A tensor that stores `values` as they are. Python numbers become int32 or float32."""
    if dtype is None and not isinstance(values, np.ndarray):
        dtype = "int32" if np.asarray(values).dtype.kind == "i" else "float32"
    data = np.asarray(values, dtype)
    return Tensor(list(data.shape), data.dtype.name, scale, zero_point, data)


def single_operator(name, inputs, outputs, **options):
    """A model of one operator, whose arguments are those of `Graph.add`."""
    graph = Graph()
    return graph.serialise(graph.add(name, inputs, outputs, **options))


class Graph:
    """Operators in execution order."""

    def __init__(self):
        self.operators = []

    def add(self, name, inputs, outputs, *, intermediates=(), **options):
        """Append a builtin operator and return `outputs`, which is a tensor or a list of them.

        An omitted optional input is None, and a number, list or array stands for `constant` of it.
        Options take the schema's names, as in `keep_num_dims=True`; `activation="RELU"` is short
        for `fused_activation_function`. Any other name is a custom operator's, which takes bytes
        as `custom_options`.
        """
        inputs = [x if x is None or isinstance(x, Tensor) else constant(x) for x in inputs]
        self.operators.append(Operator(name, inputs, _listed(outputs), options, [*intermediates]))
        return outputs

    def shuffle(self, rng):
        """Put the operators in a random order that still computes each value before its use."""
        waiting, self.operators = self.operators, []
        missing = {tensor for operator in waiting for tensor in operator.outputs}
        while waiting:
            ready = [operator for operator in waiting if missing.isdisjoint(operator.inputs)]
            chosen = ready[rng.integers(len(ready))]
            waiting.remove(chosen)
            missing.difference_update(chosen.outputs)
            self.operators.append(chosen)

    def tensors(self):
        """Every tensor once, in order of first mention."""
        mentions = (t for op in self.operators for t in op.inputs + op.intermediates + op.outputs)
        return [tensor for tensor in dict.fromkeys(mentions) if tensor is not None]

    def serialise(self, outputs, inputs=None):
        """The file's bytes. By default the inputs are the tensors that nothing else defines.

        Unnamed inputs and outputs are called input0, input1, ... and output0, output1, ...
        """
        return with_signatures({None: self.subgraph(outputs, inputs)})

    def subgraph(self, outputs, inputs=None):
        """What an option such as `body_subgraph_index` takes. The arguments are `serialise`'s."""
        if inputs is None:
            written = {t for op in self.operators for t in op.intermediates + op.outputs}
            inputs = [
                t for t in self.tensors() if t.data is None and not t.variable and t not in written
            ]
        return Subgraph(self, list(inputs), _listed(outputs))


@dataclass(eq=False)
class Subgraph:
    graph: Graph
    inputs: list
    outputs: list


def with_signatures(subgraphs):
    """The bytes of a file with these subgraphs by the names of their signatures; None for none."""
    return _File().write(subgraphs)


class _File:
    def __init__(self):
        self.subgraphs, self.codes = [], {}
        # As in the converter's files, equal bytes share a buffer whatever their scales.
        self.buffers = {b"": 0}

    def write(self, entries):
        numbers = {name: self.add(subgraph) for name, subgraph in entries.items()}
        model = schema.ModelT()
        model.signatureDefs = [self._signature(k, n) for k, n in numbers.items() if k] or None
        model.version = 3
        model.operatorCodes = [_code_table(name) for name in self.codes]
        model.subgraphs = self.subgraphs
        model.buffers = [_AlignedBuffer(content) for content in self.buffers]
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _signature(self, name, number):
        """Its inputs are x0, x1... and its outputs y0, y1..."""
        table, graph = schema.SignatureDefT(), self.subgraphs[number]
        table.signatureKey, table.subgraphIndex, table.inputs, table.outputs = name, number, [], []
        for stem, indices, maps in (
            ("x", graph.inputs, table.inputs),
            ("y", graph.outputs, table.outputs),
        ):
            for position, index in enumerate(indices):
                maps.append(schema.TensorMapT())
                maps[-1].name, maps[-1].tensorIndex = f"{stem}{position}", index
        return table

    def add(self, subgraph):
        """Returns its number."""
        graph, inputs, outputs = subgraph.graph, subgraph.inputs, subgraph.outputs
        index = {t: i for i, t in enumerate(dict.fromkeys([*inputs, *graph.tensors(), *outputs]))}
        names = {t: f"output{i}" for i, t in enumerate(outputs)}
        names |= {t: f"input{i}" for i, t in enumerate(inputs)}

        number, table = len(self.subgraphs), schema.SubGraphT()
        self.subgraphs.append(table)
        table.name = f"subgraph{number}" if number else "main"
        table.tensors = [
            _tensor_table(t, t.name or names.get(t, f"tensor{i}"), self.buffers)
            for t, i in index.items()
        ]
        table.inputs = [index[t] for t in inputs]
        table.outputs = [index[t] for t in outputs]
        table.operators = [_operator_table(op, self, index) for op in graph.operators]
        return number


class _AlignedBuffer:
    """The object API ignores the schema's 16-byte alignment, on which the runtimes rely."""

    def __init__(self, content):
        self.content = content

    def Pack(self, builder):
        if self.content:
            builder.Prep(16, len(self.content))
            data = builder.CreateByteVector(self.content)
        schema.BufferStart(builder)
        if self.content:
            schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def _listed(tensors):
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _stored(tensor):
    if tensor.dtype != "int4":
        return np.asarray(tensor.data, tensor.dtype).tobytes()
    halves = np.pad(np.ravel(tensor.data) & 15, (0, np.size(tensor.data) % 2)).astype(np.uint8)
    return (halves[0::2] | halves[1::2] << 4).tobytes()


def _tensor_table(tensor, name, buffers):
    table = schema.TensorT()
    table.name = name
    table.shape = [abs(length) for length in tensor.shape]
    table.shapeSignature = list(tensor.shape) if -1 in tensor.shape else None
    table.hasRank = True
    table.type = getattr(schema.TensorType, tensor.dtype.upper())
    table.isVariable = tensor.variable
    table.sparsity = tensor.sparsity
    if tensor.data is not None:
        content = _stored(tensor)
        table.buffer = buffers.setdefault(content, len(buffers))
    table.quantization = schema.QuantizationParametersT()
    if tensor.scale is not None:
        table.quantization.scale = np.atleast_1d(tensor.scale).astype("float32")
        table.quantization.zeroPoint = np.full(np.size(tensor.scale), tensor.zero_point, "int64")
        table.quantization.quantizedDimension = tensor.axis
    return table


def _code_table(name):
    table = schema.OperatorCodeT()
    table.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    table.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT has dropped its first
    table.deprecatedBuiltinCode = min(table.builtinCode, 127)
    if table.builtinCode == schema.BuiltinOperator.CUSTOM:
        table.customCode = name
    return table


def _operator_table(operator, file, index):
    table = schema.OperatorT()
    table.opcodeIndex = file.codes.setdefault(operator.name, len(file.codes))
    table.inputs = [-1 if t is None else index[t] for t in operator.inputs]
    table.outputs = [index[t] for t in operator.outputs]
    table.intermediates = [index[t] for t in operator.intermediates] or None
    stem = _OPTION_TABLES.get(operator.name, operator.name)
    kind = _attribute(schema.BuiltinOptions, f"{stem}Options")
    if kind:
        table.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
        table.builtinOptions = getattr(schema, f"{kind}T")()
    for option, value in operator.options.items():
        if option == "custom_options":
            table.customOptions = list(value)
            continue
        spelling = "fusedActivationFunction" if option == "activation" else option
        member = kind and _attribute(table.builtinOptions, spelling)
        if not member:
            raise TypeError(f"{operator.name} has no option {option!r}")
        if isinstance(value, Subgraph):
            value = file.add(value)
        elif isinstance(value, str) and member != "sharedName":
            value = getattr(_OPTION_ENUMS.get(member, schema.TensorType), value.upper())
        setattr(table.builtinOptions, member, value)
    return table


def _attribute(owner, name):
    """The attribute of `owner` that is spelt as `name` but for case and underscores, if any."""
    wanted = name.replace("_", "").lower()
    return next((key for key in vars(owner) if key.lower() == wanted), None)
