"""What does not grow with the length of the sequence, and what the arena shares."""

import itertools

import numpy as np
import pytest

from model_generators.tflite.builder import Graph, Tensor
from model_generators.tflite.cells import random_bias, random_matrix
from model_generators.tflite.models import recurrent_model
from model_generators.tflite.tracer import Tracer
from tests.support.harness import check, compile_to
from tvm_rnn.ir.dtypes import INT16
from tvm_rnn.lower.schedule import arena
from tvm_rnn.lower.schedule.program import Copy, Loop, Ref


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16x8"])
@pytest.mark.parametrize(
    "options",
    [
        {"cell": "gru", "head": 3},
        {"cell": "gru", "sequences": True, "batch": 2},
        {"cell": "rnn", "sequences": True, "head": 3, "softmax": True},
        {"cell": "lstm", "hidden": (9, 6), "reverse": True},
        {"cell": "lstm", "form": "fused", "hidden": (9, 6), "head": 3},
        {"cell": "lstm", "form": "fused", "sequences": True, "batch": 2, "head": 3},
    ],
    ids=str,
)
def test_scratch_does_not_grow_with_the_sequence(tmp_path, options, dtype):
    short, long = (
        compile_to(tmp_path, recurrent_model(dtype=dtype, steps=steps, **options)).report
        for steps in (6, 17)
    )
    assert long.workspace_bytes == short.workspace_bytes
    assert [x.weight_bytes for x in long.layers] == [x.weight_bytes for x in short.layers]


def test_float_code_is_the_same_for_any_length(tmp_path):
    short, long = (compile_to(tmp_path, recurrent_model(steps=steps)) for steps in (11, 97))
    assert len(long.source.read_text().splitlines()) == len(short.source.read_text().splitlines())
    assert long.report.constant_bytes == short.report.constant_bytes


def test_views_and_joins_need_no_scratch(tmp_path):
    graph, x = Graph(), Tensor([2, 3, 4])
    flat = graph.add("RESHAPE", [x, [6, 4]], Tensor([6, 4]))
    top, bottom = graph.add("SPLIT", [0, flat], [Tensor([3, 4]), Tensor([3, 4])], num_splits=2)
    parts = [graph.add(op, [top, bottom], Tensor([3, 4])) for op in ("ADD", "MUL")]
    joined = graph.add("CONCATENATION", parts, Tensor([3, 8]), axis=1)
    compiled = check(tmp_path, graph.serialise(graph.add("RESHAPE", [joined, [24]], Tensor([24]))))
    assert compiled.report.workspace_bytes == 0
    assert "memcpy(" not in compiled.source.read_text()


def test_a_chain_of_layers_reuses_its_buffers(tmp_path):
    def chain(length):
        graph, x, rng = Graph(), Tensor([1, 16]), np.random.default_rng(0)
        for _ in range(length):
            weights = rng.standard_normal((16, 16), "float32") / 4
            x = graph.add("FULLY_CONNECTED", [x, weights, None], Tensor([1, 16]), activation="RELU")
        return check(tmp_path, graph.serialise(x)).report.workspace_bytes

    assert chain(8) == chain(2) == 2 * 16 * 4


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_live_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    refs = [Ref.fresh((int(n),), INT16) for n in rng.integers(1, 99, 14)]

    def copies(count):
        return [Copy(refs[a], refs[b]) for a, b in rng.integers(len(refs), size=(count, 2))]

    before, body, after = copies(4), copies(4), copies(4)
    size = arena.plan_workspace([*before, Loop(3, body), *after])
    outside = {ref.buffer for copy in before + after for ref in copy.refs()}
    moments = {}
    for now, copy in enumerate(before + body + after):
        for buffer in (ref.buffer for ref in copy.refs()):
            whole_loop = copy in body and buffer in outside
            moments.setdefault(buffer, []).extend((4, 7) if whole_loop else (now,))
    for a, b in itertools.combinations(moments, 2):
        if min(moments[a]) <= max(moments[b]) and min(moments[b]) <= max(moments[a]):
            assert a.position + a.nbytes <= b.position or b.position + b.nbytes <= a.position
    assert all(b.position % arena.ALIGNMENT == 0 and b.position + b.nbytes <= size for b in moments)


def around_lstms(body, steps):
    graph, rng, size = Tracer(), np.random.default_rng(0), 6

    def lstm(x):
        kernel, recurrent = (random_matrix(rng, 4 * size, size) for _ in range(2))
        return graph.fused_lstm(x, kernel, recurrent, random_bias(rng, 4 * size), False, 10.0)

    def dense(x):
        return graph.dense(x, graph.constant(random_matrix(rng, size, size)))

    x = graph.input("x", rng.uniform(-1, 1, (4, 1, steps, size)))
    return graph.serialise(body(graph, lstm, dense, x), graph.inputs)


def projected_skip(graph, lstm, dense, x):
    return graph.binary("ADD", dense(lstm(x)), dense(x))


def two_branches(graph, lstm, dense, x):
    return graph.binary("ADD", dense(lstm(x)), dense(lstm(x)))


def residual_last_step(graph, lstm, dense, x):
    return graph.last_step(graph.binary("ADD", lstm(x), x), 1)


def residual_stack_last_step(graph, lstm, dense, x):
    first = lstm(x)
    return graph.last_step(graph.binary("ADD", lstm(first), first), 1)


def mask(graph, lstm, dense, x):
    return graph.binary("MUL", graph.unary("LOGISTIC", dense(lstm(x))), x)


@pytest.mark.parametrize(
    "body", [projected_skip, residual_last_step, residual_stack_last_step, mask]
)
def test_scratch_does_not_grow_with_a_skip_connection(tmp_path, body):
    short, long = (check(tmp_path, around_lstms(body, steps)).report for steps in (6, 17))
    assert long.workspace_bytes == short.workspace_bytes


def test_a_sum_of_dense_layers_on_two_loops(tmp_path):
    assert check(tmp_path, around_lstms(two_branches, 6)).cells == [("lstm", 6, 6)] * 2
