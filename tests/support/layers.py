"""Many independent operators in one model, since compiling is what takes a test's time."""

import numpy as np

from model_generators.tflite.builder import Graph, Tensor, constant
from model_generators.tflite.quantise import to_integers
from tests.support import oracles
from tests.support.harness import assert_same, compile_to


class Layers:
    """Activations have the type `dtype`; integer ones cover about `span` on each side of zero."""

    def __init__(self, dtype, seed=0):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.graph, self.results, self.ranges = Graph(), {}, {}

    def tensor(self, shape, span=2.0):
        if self.dtype in ("float32", "hybrid"):
            return Tensor(list(shape))
        scale = span * self.rng.uniform(0.8, 1.2) / np.iinfo(self.dtype).max
        zero_point = int(self.rng.integers(-40, 40)) if self.dtype == "int8" else 0
        return Tensor(list(shape), self.dtype, scale, zero_point)

    def input(self, tensor, low, high):
        """Give it stored values from `low` to `high`."""
        self.ranges[tensor] = low, high
        return tensor

    def positive(self, shape):
        x = self.tensor(shape)
        if x.scale is None:
            return self.input(x, 0.1, 3)
        x.zero_point = -128 if self.dtype == "int8" else 0
        return self.input(x, x.zero_point + 1, np.iinfo(self.dtype).max)

    def weights(self, shape, axis=0, per_channel=True):
        values = self.rng.normal(size=shape) / np.sqrt(np.prod(shape) / shape[axis])
        if self.dtype == "float32":
            return constant(values, "float32")
        others = tuple(k for k in range(len(shape)) if k != axis or not per_channel)
        scale = np.abs(values).max(others, keepdims=True) / 127
        tensor = constant(to_integers(values, "int8", scale), scale=scale.ravel())
        tensor.axis = axis
        return tensor

    def bias(self, x, weights, dtype=None):
        values = self.rng.normal(size=weights.shape[weights.axis]) / 3
        if x.scale is None:
            return constant(values, "float32")
        scale, dtype = (
            x.scale * weights.scale,
            dtype or {"int8": "int32", "int16": "int64"}[x.dtype],
        )
        return constant(to_integers(values, dtype, scale), scale=scale)

    def add(self, name, inputs, y, **options):
        self.results[y] = f"{name} {options}, output {len(self.results)}"
        return self.graph.add(name, inputs, y, **options)

    def move(self, name, inputs, shape, source=0, **options):
        """An operator whose result is quantised as one of its inputs is."""
        x = inputs[source]
        return self.add(
            name, inputs, Tensor(list(shape), x.dtype, x.scale, x.zero_point), **options
        )

    def check(self, directory, cpu=None, oracle=None, tolerance=1e-5, invocations=3):
        defined = {tensor for operator in self.graph.operators for tensor in operator.outputs}
        ports = [t for t in self.graph.tensors() if t.data is None and t not in defined]
        model = self.graph.serialise(list(self.results), ports)
        inputs = oracles.random_inputs(model, invocations)
        for tensor, values in zip(ports, inputs, strict=True):
            if tensor in self.ranges:
                low, high = self.ranges[tensor]
                is_float = tensor.dtype == "float32"
                draw = self.rng.uniform if is_float else self.rng.integers
                values[:] = draw(low, high + (not is_float), values.shape)
        oracle = oracle or (oracles.tflm if self.dtype.startswith("int") else oracles.litert)
        expected = oracle(model, inputs)
        compiled = compile_to(directory, model, cpu=cpu)
        wrong = []
        for label, got, wanted in zip(
            self.results.values(), compiled.run(inputs), expected, strict=True
        ):
            try:
                assert_same([got], [wanted], tolerance)
            except AssertionError as error:
                wrong.append(f"{label}: {' '.join(str(error).split())[:300]}")
        assert not wrong, "\n".join(wrong)
        return compiled
