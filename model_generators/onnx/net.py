"""Write small ONNX models, and run them with ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

RUNS = 2


def _code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Net:
    """`net.Add(x, 1.0)` adds a node. Names are strings; anything else becomes an initialiser."""

    def __init__(self, seed=0, opset=20, outer=None):
        self.rng = outer.rng if outer else np.random.default_rng(seed)
        self._numbers = outer._numbers if outer else itertools.count()
        self._prefix = f"in{next(self._numbers)}_"
        self.opset = opset
        self.nodes, self.initialisers, self.inputs, self.outputs = [], [], [], []
        self.feeds = {}

    def random(self, *shape, scale=0.5):
        return (scale * self.rng.standard_normal(shape)).astype(np.float32)

    def input(self, shape, dtype="float32", *, name=None, declared=None, values=None):
        """`values` has a row for each run. `declared` is the shape that the file states."""
        name = name or f"{self._prefix}{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, _code(dtype), declared or shape))
        self.feeds[name] = np.asarray(
            self.random(RUNS, *shape) if values is None else values, dtype
        )
        return name

    def output(self, *names, dtype="float32"):
        self.outputs += [helper.make_tensor_value_info(name, _code(dtype), None) for name in names]

    def constant(self, data):
        if data is None or isinstance(data, str):
            return data or ""
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic) and array.dtype == np.float64:
            array = array.astype(np.float32)
        self.initialisers.append(numpy_helper.from_array(array, f"c{next(self._numbers)}"))
        return self.initialisers[-1].name

    def __getattr__(self, kind):
        def node(*inputs, outputs=1, **attributes):
            names = [f"v{next(self._numbers)}" for _ in range(outputs)]
            operands = [self.constant(x) for x in inputs]
            self.nodes.append(helper.make_node(kind, operands, names, **attributes))
            return names[0] if outputs == 1 else names

        return node

    def graph(self):
        return helper.make_graph(self.nodes, "net", self.inputs, self.outputs, self.initialisers)

    def model(self, **fields):
        domains = {"": self.opset, "com.microsoft": 1, "local": 1}
        opsets = [helper.make_opsetid(*pair) for pair in domains.items()]
        return helper.make_model(self.graph(), opset_imports=opsets, ir_version=10, **fields)

    def content(self):
        return self.model().SerializeToString()


def onnx_runtime(content, feeds):
    """The outputs of the model as it is written, each with a row for each run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    runtime = onnxruntime.InferenceSession(content, options)
    runs = [runtime.run(None, {k: x[i, ...] for k, x in feeds.items()}) for i in range(RUNS)]
    return [np.stack(rows) for rows in zip(*runs, strict=True)]
