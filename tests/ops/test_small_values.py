"""Float results are right in proportion, however small, and nothing overflows on the way."""

import math

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op

from model_generators.onnx.net import Net, onnx_runtime
from model_generators.tflite.builder import Graph, Tensor
from tests.relax.test_modules import module
from tests.support import oracles
from tests.support.harness import CPUS, compile_to
from tests.targets.test_kernels import choosing
from tvm_rnn.targets.variants import CURVE_METHODS

X = np.float32([[-200, -90, -30, -17, -9, -1e-6], [1e-7, 0.5, 9, 17, 30, 120]])
EXACT = X.astype("float64")
SMALLEST = 1e-37  # Helium has no subnormal numbers


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def log_sigmoid(x):
    return -np.logaddexp(0, -x)


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


def elu(x):
    return np.where(x < 0, np.expm1(x), x)


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / 2**0.5) / 2


def gelu_tanh(x):
    return x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))


def assert_each_close(compiled, expected):
    """Every element in proportion to itself."""
    for number, (y, exact) in enumerate(zip(compiled.run([X[None]]), expected, strict=True)):
        np.testing.assert_allclose(y[0], exact, rtol=3e-5, atol=SMALLEST, err_msg=f"case {number}")


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("method", CURVE_METHODS["float_curves"][1])
def test_sigmoid_and_tanh(tmp_path, monkeypatch, cpu, method):
    choosing(monkeypatch, lambda space: {**space[0], "float_curves": method})
    small = np.geomspace(1e-30, 1, 1500)
    special = [0, 1e30, -1e30, np.inf, -np.inf, np.nan]
    values = np.float32(
        [*np.linspace(-20, 20, 4001), *small, *-small, *-100 * small**0.02, *special]
    )
    graph, x = Graph(), Tensor([len(values)])
    model = graph.serialise([graph.add(op, [x], Tensor(x.shape)) for op in ("TANH", "LOGISTIC")])
    compiled = compile_to(tmp_path, model, cpu=cpu)
    assert f"sigmoid_by_{method}(" in compiled.source.read_text()
    got, exact = np.concatenate(compiled.run([values[None]])), values[:-6].astype("float64")
    for y, wanted, bound in zip(got, (np.tanh(exact), sigmoid(exact)), (5e-7, 3e-7), strict=True):
        np.testing.assert_allclose(y[:-6], wanted, rtol=0, atol=bound)
        np.testing.assert_allclose(y[:-6], wanted, rtol=1e-5, atol=SMALLEST)
    ends = [[0, 1, -1, 1, -1, np.nan], [0.5, 1, 0, 1, 0, np.nan]]
    np.testing.assert_allclose(got[:, -6:], ends, rtol=0 if method == "cubics" else 5e-7, atol=0)


@pytest.mark.parametrize("cpu", CPUS)
def test_onnx_composites(tmp_path, cpu):
    net = Net()
    x = net.input(X.shape)
    p, shares, e = net.Sigmoid(x), net.Softmax(x), net.Exp(net.Min(x, 30.0))
    low, high, clipped = np.float32(1e-20), np.float32(1 - 2**-20), np.minimum(EXACT, 30)
    all_but_last = np.logaddexp.reduce(log_softmax(EXACT)[0, :5])
    cases = {
        net.Log(p): log_sigmoid(EXACT),
        net.Log(net.Sub(1.0, p)): log_sigmoid(-EXACT),
        net.Log(net.Flatten(net.Transpose(p), axis=0)): log_sigmoid(EXACT).T.reshape(1, -1),
        net.Log(net.Gather(p, net.ArgMin(x, axis=1, keepdims=0), axis=1)): log_sigmoid(
            EXACT[:, [0, 0]]
        ),
        net.Log(net.Concat(net.Add(net.Neg(p), 1.0), p, axis=0)): log_sigmoid(
            np.concatenate([-EXACT, EXACT])
        ),
        net.Log(net.Mul(net.Mul(p, p), 0.5)): 2 * log_sigmoid(EXACT) - np.log(2),
        net.Log(net.Clip(p, low, high)): log_sigmoid(EXACT).clip(np.log(low), np.log(high)),
        net.Log(net.Clip(p, 0.0, 1.0)): log_sigmoid(EXACT),
        net.Log(net.Add(net.Slice(p, [0], [1]), low)): np.log(sigmoid(EXACT[:1]) + low),
        net.Log(net.Add(net.Sub(1.0, net.Slice(p, [1], [2])), low)): np.log(
            sigmoid(-EXACT[1:]) + low
        ),
        net.Log(net.Sub(1.0, net.Clip(net.Slice(p, [1], [2]), 0.0, high))): np.log(
            np.maximum(sigmoid(-EXACT[1:]), 2**-20)
        ),
        net.Div(1e-20, net.Sub(1.0, net.Sigmoid(net.Min(x, 30.0)))): 1e-20 / sigmoid(-clipped),
        net.Log(net.Slice(shares, [0], [5], [1])): log_softmax(EXACT)[:, :5],
        net.Log(net.Sub(1.0, net.Slice(net.Softmax(x), [0, 5], [1, 6]))): [[all_but_last]],
        net.Log(net.Add(net.Exp(x), 1.0)): np.logaddexp(0, EXACT),
        net.Log(net.Add(1.0, net.Abs(x))): np.log1p(abs(EXACT)),
        net.Sub(e, 1.0): np.expm1(clipped),
        net.Sub(1.0, e): -np.expm1(clipped),
        net.Softplus(x): np.logaddexp(0, EXACT),
        net.Mish(x): EXACT * np.tanh(np.logaddexp(0, EXACT)),
        net.Elu(x, alpha=0.5): np.where(X < 0, 0.5, 1) * elu(EXACT),
        net.Celu(x, alpha=2.0): 2 * elu(EXACT / 2),
        net.Gelu(x): gelu(EXACT),
        net.Gelu(x, approximate="tanh"): gelu_tanh(EXACT),
        net.ReduceLogSumExp(net.Log(net.Relu(x)), [1]): [[-np.inf], [np.log(EXACT[1].sum())]],
    }
    net.output(*cases)
    assert_each_close(compile_to(tmp_path, net.content(), cpu=cpu), cases.values())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sigmoid_that_is_written_out(tmp_path, dtype):
    net, one, half = Net(), np.ones((), dtype), np.array(0.5, dtype)
    x = net.Cast(net.input(X.shape), to=1 if dtype == "float32" else 11)
    below, above = net.Add(one, net.Exp(net.Neg(x))), net.Add(net.Exp(x), one)
    curve = net.Tanh(net.Mul(x, half))
    cases = {
        net.Log(net.Div(one, below)): log_sigmoid(EXACT),
        net.Log(net.Reciprocal(above)): log_sigmoid(-EXACT),
        net.Log(net.Div(half, below)): log_sigmoid(EXACT) - np.log(2),
        net.Log(net.Sub(one, net.Div(one, below))): log_sigmoid(-EXACT),
        net.Log(net.Div(net.Exp(x), above)): log_sigmoid(EXACT),
        net.Div(net.Exp(net.Neg(x)), below): sigmoid(-EXACT),
        net.Div(x, below): EXACT * sigmoid(EXACT),
        net.Div(np.ones((3, 1, 1), dtype), below): np.stack([sigmoid(EXACT)] * 3),
        net.Div(one, net.Add(below, one)): 1 / (2 + np.exp(-EXACT)),
        net.Log(net.Add(net.Mul(curve, half), half)): log_sigmoid(EXACT),
        net.Log(net.Div(net.Add(one, curve), one + one)): log_sigmoid(EXACT),
        net.Log(net.Mul(net.Sub(one, curve), half)): log_sigmoid(-EXACT),
    }
    net.output(*(net.Cast(y, to=1) for y in cases))
    assert_each_close(compile_to(tmp_path, net.content()), cases.values())


def test_tflite_composites(tmp_path):
    graph, x = Graph(), Tensor(X.shape)

    def add(name, *inputs, **options):
        return graph.add(name, inputs, Tensor(X.shape), **options)

    p = add("LOGISTIC", x)
    shares = graph.add("SLICE", [add("SOFTMAX", x, beta=2.0), [0, 0], [2, 5]], Tensor([2, 5]))
    cases = {
        add("LOG", p): log_sigmoid(EXACT),
        add("LOG", add("SUB", np.ones_like(X), p)): log_sigmoid(-EXACT),
        graph.add("LOG", [shares], Tensor([2, 5])): log_softmax(2 * EXACT)[:, :5],
        add("LOG", add("ADD", add("EXP", x), 1.0)): np.logaddexp(0, EXACT),
        add("ELU", x): elu(EXACT),
        add("GELU", x): gelu(EXACT),
        add("GELU", x, approximate=True): gelu_tanh(EXACT),
    }
    assert_each_close(compile_to(tmp_path, graph.serialise(list(cases))), cases.values())


def test_relax_composites(tmp_path):
    cases = [
        (lambda x: op.log(op.sigmoid(x)), log_sigmoid(EXACT)),
        (lambda x: op.log(relax.const(1.0) - op.sigmoid(x)), log_sigmoid(-EXACT)),
        (lambda x: op.nn.softplus(x, 2.0), np.logaddexp(0, 2 * EXACT) / 2),
        (op.nn.selu, np.where(X < 0, 1.6732632, 1) * 1.050701 * elu(EXACT)),
        (op.nn.gelu, gelu(EXACT)),
        (op.nn.gelu_tanh, gelu_tanh(EXACT)),
    ]
    mod = module([X.shape], lambda x: [body(x) for body, _ in cases])
    assert_each_close(compile_to(tmp_path, mod), [exact for _, exact in cases])


def test_a_clipped_sum_that_may_be_negative_keeps_its_clip(tmp_path):
    net = Net()
    net.output(net.Log(net.Max(net.Add(net.input(X.shape), 1.0), 2.0)))
    assert_each_close(compile_to(tmp_path, net.content()), [np.log(np.maximum(EXACT + 1, 2))])


def test_float_remainders_do_not_cancel(tmp_path):
    graph, a, b = Graph(), Tensor([6]), Tensor([6])
    model = graph.serialise([graph.add(n, [a, b], Tensor([6])) for n in ("FLOOR_MOD", "FLOOR_DIV")])
    inputs = [
        np.float32([[1e6, -1e5, 1, -1, 7, 5]]),
        np.float32([[6.283, 0.1, 0.1, -0.1, -2, 2.5]]),
    ]
    got = compile_to(tmp_path, model).run(inputs)
    np.testing.assert_array_equal(got, oracles.litert(model, inputs))


@pytest.mark.parametrize("cpu", [CPUS[0], CPUS[2]])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
@pytest.mark.parametrize("cause", ["tiny inputs", "shut gates"])
def test_a_cell_with_tiny_outputs(tmp_path, cpu, kind, cause):
    net, gates, hidden = Net(), 3 if kind == "GRU" else 4, 7
    scale = 1e-8 if cause == "tiny inputs" else 0.5
    w, r = net.random(gates, hidden, 3), net.random(gates, hidden, hidden)
    bias = np.zeros((2 * gates, hidden), "float32")
    if cause == "shut gates":
        bias[1] = -20  # the GRU's reset gate, and the LSTM's output gate
        w[2] *= kind == "LSTM"  # so that a GRU's candidate has only what passes its reset gate
        bias[gates + 2] = 1
    xs, start = net.random(5, 3, scale=scale), net.random(hidden, scale=1e-9)
    options = {"linear_before_reset": 1} if kind == "GRU" else {}
    matrices = (w.reshape(1, -1, 3), r.reshape(1, -1, hidden), bias.reshape(1, -1))
    inputs = net.input((5, 1, 3)), *matrices, None, net.input((1, 1, hidden))
    net.output(getattr(net, kind)(*inputs, hidden_size=hidden, **options))
    compiled = compile_to(tmp_path, net.content(), cpu=cpu)
    (y,) = compiled.run([xs.reshape(1, 5, 1, 3), start.reshape(1, 1, 1, hidden)])

    h, c = start.astype("float64"), 0
    for x, got in zip(xs, y.reshape(5, hidden), strict=True):
        a, b = w @ x.astype("float64") + bias[:gates], r @ h + bias[gates:]
        g = sigmoid(a + b)
        if kind == "GRU":
            h = g[0] * h + (1 - g[0]) * np.tanh(a[2] + g[1] * b[2])
        else:
            c = g[2] * c + g[0] * np.tanh(a[3] + b[3])
            h = g[1] * np.tanh(c)
        assert 0 < abs(h).max() < 1e-7
        np.testing.assert_allclose(got, h, rtol=0, atol=2e-5 * abs(h).max())
    assert compiled.cells == [(kind.lower(), hidden, 5)]


def test_tiny_biases_that_differ_between_steps_are_kept(tmp_path):
    net = Net()
    h, x = net.input((1, 5), values=net.random(2, 1, 5, scale=1e-8)), net.input((6, 1, 3))
    net.feeds[x] *= 1e-8
    w, r = net.constant(net.random(3, 5)), net.constant(net.random(5, 5))
    for t in range(6):
        total = net.Add(net.MatMul(net.Gather(x, t), w), net.MatMul(h, r))
        h = net.Tanh(net.Add(total, net.random(5, scale=1e-8)))
    net.output(h)
    compiled = compile_to(tmp_path, net.content())
    (got,), (expected,) = (
        compiled.run([*net.feeds.values()]),
        onnx_runtime(net.content(), net.feeds),
    )
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * abs(expected).max())
    assert compiled.cells == [("rnn", 5, 6)]
