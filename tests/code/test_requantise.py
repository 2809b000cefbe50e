"""The cheap forms of scaling and saturating give TensorFlow Lite Micro's bits."""

import numpy as np
import pytest

from model_generators.tflite.builder import Graph, Tensor, constant
from tests.support.harness import CPUS, check


@pytest.mark.parametrize("cpu", CPUS)
def test_a_power_of_two_rounds_every_tie(tmp_path, cpu):
    graph, shape = Graph(), [256]
    a, b = (Tensor(shape, "int8", 2.0**-4) for _ in "ab")
    results = [graph.add("MUL", [a, b], Tensor(shape, "int8", 2.0**-n)) for n in (6, 5, 3, 1)]
    inputs = [*np.meshgrid(np.arange(-128, 128, dtype="int8"), np.int8([1, -1, 3, 127, -128]))]
    compiled = check(tmp_path, graph.serialise(results), cpu, inputs=inputs)
    assert ("| 1" in compiled.source.read_text()) == (cpu != "cortex-m55")


@pytest.mark.parametrize("cpu", CPUS)
def test_a_gate_whose_parts_and_sum_all_saturate(tmp_path, cpu):
    rng, graph, results = np.random.default_rng(0), Graph(), []
    x, h = (Tensor([1, 9], "int16", 2.0**-12) for _ in "xh")
    for curve, rows, scale in (("LOGISTIC", 24, 6e-4), ("TANH", 20, 7e-4), ("TANH", 7, 3e-3)):
        parts = [
            graph.add(
                "FULLY_CONNECTED",
                [each, constant(rng.integers(-127, 128, (rows, 9)), "int8", 8 * scale), None],
                Tensor([1, rows], "int16", 2.0**-12),
            )
            for each in (x, h)
        ]
        total = graph.add("ADD", parts, Tensor([1, rows], "int16", 2.0**-12))
        results += [graph.add(curve, [total], Tensor([1, rows], "int16", 2.0**-15))]
    inputs = list(rng.integers(-32768, 32768, (2, 40, 1, 9), "int16"))
    compiled = check(tmp_path, graph.serialise(results), cpu, inputs=inputs)
    assert ("rnn_add_narrowed" in compiled.source.read_text()) == (cpu == "cortex-m55")
