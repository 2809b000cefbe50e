"""Small graphs built from `ops`, and a check that a pass keeps what they compute."""

import numpy as np

from tests.support.harness import assert_same
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Graph, Value, constant
from tvm_rnn.ir.interpreter import evaluate
from tvm_rnn.ir.verifier import verify_graph

SAMPLES = 64


def tensor(*shape, dtype=FLOAT32):
    return Value(shape, dtype)


def weights(*shape, seed=0):
    return constant(np.random.default_rng(seed).normal(0, 0.5, shape), FLOAT32)


def linear(x, units, seed=0):
    """Equal seeds give equal weights, as in the steps of one layer."""
    return ops.dense(x, weights(units, x.shape[-1], seed=seed), weights(units, seed=seed))


def rows(x):
    return [ops.take(x, 0, t) for t in range(x.shape[0])]


def operators(graph):
    """The names of those that compute, in order."""
    return [node.op.name for node in graph.nodes if not isinstance(node.op, ops.Rearrangement)]


def transformed(transform, inputs, outputs):
    """The graph after the pass, which must be valid and give the same on random data."""
    before = Graph(inputs, outputs)
    after, rng = transform(before), np.random.default_rng(1)
    verify_graph(after)
    data = [
        rng.standard_normal((SAMPLES, *x.shape))
        if x.dtype.is_float
        else rng.integers(-128, 128, (SAMPLES, *x.shape))
        for x in inputs
    ]
    assert_same(evaluate(after, data), evaluate(before, data))
    return after
