"""Random graphs of views, joins, reductions and loops against NumPy, to test the scheduler."""

import numpy as np
import pytest

from tests.support.harness import CPUS, assert_same, compile_to
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Graph, Model, Port, Value, constant
from tvm_rnn.ops import indexing, linear
from tvm_rnn.ops.scan import ScanBuilder
from tvm_rnn.relax.to_relax import to_relax

# Each move takes a generator, a function that picks a (value, array) pair of a shape, and a pair.


def transpose(rng, _pick, x, a):
    order = rng.permutation(a.ndim).tolist()
    return ops.transpose(x, order), a.transpose(order)


def reshape(rng, _pick, x, a):
    first = int(rng.choice([n for n in range(1, a.size + 1) if a.size % n == 0]))
    shape = (first, a.size // first) if rng.integers(2) else (1, a.size // first, first)
    return ops.reshape(x, shape), a.reshape(shape)


def cut(rng, _pick, x, a):
    axis = int(rng.integers(a.ndim))
    chosen = slice(int(rng.integers(a.shape[axis])), None, int(rng.choice([1, 1, 2, -1])))
    return ops.slice_axis(x, axis, chosen), a[(slice(None),) * axis + (chosen,)]


def join(rng, pick, x, a):
    axis, (y, b) = int(rng.integers(a.ndim)), pick(a.shape)
    return ops.concat([x, y], axis), np.concatenate([a, b], axis)


def arithmetic(rng, pick, x, a):
    op = [ops.add, ops.subtract, ops.multiply, ops.maximum][rng.choice(4)]
    y, b = pick(tuple(n if rng.random() < 0.8 else 1 for n in a.shape))
    return ops.tanh(op(x, y)), np.tanh(op.compute(a, b))


def choose(_rng, pick, x, a):
    y, b = pick(a.shape)
    return ops.select(ops.less(x, y), x, y), np.minimum(a, b)


def dense(rng, _pick, x, a):
    weights = rng.standard_normal((rng.integers(1, 7), a.shape[-1]), "float32") / a.shape[-1]
    return linear.Linear(weights)(x), a @ weights.T


def matmul(rng, pick, x, a):
    y, b = pick((a.shape[-1], int(rng.integers(1, 6))))
    return ops.multiply(linear.matmul(x, y), 0.125), a @ b / 8


def largest(rng, _pick, x, a):
    axis = int(rng.integers(a.ndim))
    result = a.max(axis, keepdims=True)
    return ops.reshape(ops.reduce(ops.maximum, [x], [axis]), result.shape), result


def gather(rng, _pick, x, a):
    axis = int(rng.integers(a.ndim))
    order = rng.integers(a.shape[axis], size=rng.choice([2, 12]))
    return indexing.gather(x, constant(order), axis), a.take(order, axis)


def loop(rng, pick, x, a):
    """Two states that swap and mix, so that neither can simply be updated in place."""
    scan, pairs = ScanBuilder(len(a)), [pick(a.shape[1:]) for _ in range(2)]
    first, second = (scan.add_state(value) for value, _ in pairs)
    mixed = ops.add(scan.row(x), ops.slice_axis(first.current, -1, slice(None, None, -1)))
    swaps = rng.integers(2)
    first.update = second.current if swaps else ops.tanh(mixed)
    second.update = ops.tanh(ops.subtract(mixed, second.current))
    scan.emitted = [ops.multiply(first.update, second.update)]
    (u, v), rows = (array for _, array in pairs), []
    for row in a:
        total = row + u[..., ::-1]
        u, v = v if swaps else np.tanh(total), np.tanh(total - v)
        rows.append(u * v)
    return scan.build()[-1], np.stack(rows)


MOVES = [
    transpose,
    reshape,
    cut,
    join,
    arithmetic,
    arithmetic,
    choose,
    dense,
    matmul,
    largest,
    gather,
    loop,
]


def random_graph(seed, count):
    rng, inputs, made = np.random.default_rng(seed), [], []

    def pick(shape):
        alike = [pair for pair in made if pair[1].shape == shape]
        if alike and rng.random() < 0.8:
            return alike[rng.integers(len(alike))]
        inputs.append((Value(shape, FLOAT32), rng.standard_normal(shape, "float32")))
        made.append(inputs[-1])
        return inputs[-1]

    while len(made) < count:
        small = [pair for pair in made[-6:] if 1 < pair[1].size < 200 and pair[1].ndim > 1]
        start = small and rng.random() < 0.9
        pair = (
            small[rng.integers(len(small))]
            if start
            else pick(tuple(rng.integers(1, 7, 3).tolist()))
        )
        made.append(MOVES[rng.integers(len(MOVES))](rng, pick, *pair))
    used = {x for node in Graph([], [value for value, _ in made]).nodes for x in node.inputs}
    return inputs, [pair for pair in made if pair[0] not in used or rng.random() < 0.1]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("seed", range(4))
def test_random_graphs(tmp_path, seed, cpu):
    inputs, outputs = random_graph([seed, len(cpu or "")], 120)
    graph = Graph([value for value, _ in inputs], [value for value, _ in outputs])
    ports = [
        [Port(f"{side}{i}") for i in range(len(each))]
        for side, each in (("x", inputs), ("y", outputs))
    ]
    compiled = compile_to(tmp_path, to_relax(Model(graph, *ports)), cpu=cpu)
    assert_same(compiled.run([a[None] for _, a in inputs]), [a[None] for _, a in outputs])
