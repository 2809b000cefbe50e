"""The reference runtimes, and inputs to give them.

Inputs and outputs are lists with one array for each of the model's tensors. Axis 0 of an array
counts invocations, which run in order with no reset between them.
"""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from model_generators.tflite.builder import Tensor

_TYPE_NAMES = {
    code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()
}
_ARENA_BYTES = 16 << 20


def tflm(model, inputs):
    """TensorFlow Lite Micro's reference kernels, which define the integer results."""
    runtime = pytest.importorskip(
        "tflite_micro", reason="tflite-micro has wheels only for Linux on x86-64"
    ).runtime
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=_ARENA_BYTES)
    output_count = len(signature(model)[1])

    def invoke(arrays):
        for index, array in enumerate(arrays):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [interpreter.get_output(index).copy() for index in range(output_count)]

    return _run(invoke, inputs)


def litert(model, inputs):
    """LiteRT's reference kernels. They round an integer product once, where TFLM rounds twice."""
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()

    def invoke(arrays):
        for details, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    return _run(invoke, inputs)


def _run(invoke, inputs):
    results = [invoke([np.array(a, order="C") for a in row]) for row in zip(*inputs, strict=True)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def signature(model):
    """The model's inputs and its outputs, as two lists of `Tensor`."""
    graph = schema.Model.GetRootAs(model).Subgraphs(0)

    def describe(index):
        table = schema.TensorT.InitFromObj(graph.Tensors(index))
        shape = [] if table.shape is None else table.shape.tolist()
        tensor = Tensor(shape, _TYPE_NAMES[table.type], name=table.name.decode())
        if table.quantization is not None and table.quantization.scale is not None:
            tensor.scale = float(table.quantization.scale[0])
            tensor.zero_point = int(table.quantization.zeroPoint[0])
        return tensor

    return (
        [describe(graph.Inputs(i)) for i in range(graph.InputsLength())],
        [describe(graph.Outputs(i)) for i in range(graph.OutputsLength())],
    )


def random_inputs(model, invocations=3, seed=0):
    """Standard normal floats, and integers from the whole range of their type."""
    rng = np.random.default_rng(seed)

    def draw(tensor):
        shape = (invocations, *tensor.shape)
        if tensor.dtype == "float32":
            return rng.standard_normal(shape, "float32")
        if tensor.dtype == "bool":
            return rng.random(shape) < 0.5
        limits = np.iinfo(tensor.dtype)
        return rng.integers(limits.min, limits.max, shape, tensor.dtype, endpoint=True)

    return [draw(tensor) for tensor in signature(model)[0]]
