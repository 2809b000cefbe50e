"""int64, the unsigned integers and float64 are exact, and are int32 wherever that is enough."""

import numpy as np
import pytest
from onnx import TensorProto
from tvm import relax
from tvm.relax import op

import tvm_rnn
from model_generators.onnx.net import RUNS, Net
from model_generators.tflite.builder import Graph, Tensor, constant
from tests.frontend.onnx.graphs import check as check_onnx
from tests.relax.test_modules import module
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, check, compile_to, needs_arm, run_c

LOW, HIGH = -(2**63), 2**63 - 1
A = np.int64([1_700_000_000_123, -(2**40) - 7, 2**31, -(2**31) - 1, 2**62 + 1, -5, 0])
B = np.int64([1_700_000_000_124, 97, -3, 2**33 + 1, -(2**35), 2**32, -1])
#: A divisor of zero and the one quotient that overflows, on which the runtimes trap.
DIVIDENDS, DIVISORS = np.int64([LOW, LOW, HIGH, -7, 7, 5, 0]), np.int64([-1, 0, -1, 2, -2, 0, 0])


def cast(net, x, dtype):
    return net.Cast(x, to=getattr(TensorProto, dtype.upper()))


def given(net, values):
    return net.input(values.shape, values.dtype, values=[values, values[::-1]])


def statuses(compiled, position, dtype, seconds):
    """Of runs on the host. One input holds 1 and then each of `seconds`; the other is zeros."""
    pointers = ["zeros", "indices"] if position else ["indices", "zeros"]
    runs = "".join(f"indices[1] = {n}; putchar(tvmgen_default_run(&in, &out));" for n in seconds)
    main = f"""
        #include <stdio.h>
        #include "tvmgen_default.h"
        int main(void) {{
            static float zeros[6], y[6];
            {dtype}_t indices[2] = {{1}};
            struct tvmgen_default_inputs in = {{{", ".join(pointers)}}};
            struct tvmgen_default_outputs out = {{y}};
            {runs}
        }}
    """
    return list(run_c(main, [compiled]))


@pytest.mark.parametrize("cpu", CPUS)
def test_onnx_int64(tmp_path, cpu):
    net = Net()
    a, b = given(net, A), given(net, B)
    results = [kind(a, b) for kind in (net.Add, net.Sub, net.Mul, net.Div, net.Mod)]
    results += [net.Neg(a), net.Abs(a), net.Sign(a), net.Mul(a, B), net.Add(a, LOW)]
    results += [net.Mod(net.Mul(a, 1_000_003), 97), net.Mod(a, -(2**34)), net.CumSum(a, 0)]
    results += [net.Where(net.Less(a, b), a, 2**50), net.Clip(a, -(2**35), 2**33)]
    results += [net.Gather(a, net.Mod(b, 7)), net.Gather(B, net.Mod(a, 7)), net.ArgMax(a)]
    results += [
        net.ScatterElements(a, net.Mod(net.Slice(b, [0], [1]), 7), [HIGH]),
        net.MatMul(a, b),
    ]
    results += [net.Pad(a, [1, 2], HIGH), net.CumSum(a, 0, exclusive=1, reverse=1)]
    net.output(*results, dtype="int64")
    net.output(net.Equal(a, b), net.Greater(a, 2**31), cast(net, b, "bool"), dtype="bool")
    net.output(cast(net, a, "float"))
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"):
        net.output(cast(net, a, dtype), dtype=dtype)
        net.output(cast(net, cast(net, a, dtype), "int64"), dtype="int64")
    check_onnx(tmp_path, net, cpu, tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "cpu"),
    [
        *((dtype, None) for dtype in ("int32", "int64", "uint16", "uint32", "uint64")),
        pytest.param("int64", "cortex-m4", marks=needs_arm),
        pytest.param("int32", "cortex-m55", marks=needs_arm),
        pytest.param("uint64", "cortex-m55", marks=needs_arm),
    ],
)
def test_integers_wrap_and_never_trap(tmp_path, cpu, dtype):
    """Against Python's integers: ONNX Runtime computes some of these in double."""
    limits, net = np.iinfo(dtype), Net()
    extremes = np.array([limits.min, limits.min, limits.max, limits.max], dtype)
    xs = np.concatenate([A.astype(dtype), extremes, DIVIDENDS[3:].astype(dtype)])
    ys = np.concatenate([B, [-1, 0, -1, 3], DIVISORS[3:]]).astype(dtype)
    a, b, x, y = given(net, xs), given(net, ys), xs.astype(object), ys.astype(object)
    quotient = np.frompyfunc(lambda p, q: q and abs(p) // abs(q) * (-1) ** (p * q < 0), 2, 1)
    cases = {
        net.Mul(a, b): x * y,
        net.Sub(a, b): x - y,
        net.Div(a, b): quotient(x, y),
        net.Mod(a, b, fmod=1): x - quotient(x, y) * y,
        net.Mod(a, b): [p % q if q else p for p, q in zip(x, y, strict=True)],
        net.Abs(a): abs(x),
        net.Max(a, b): np.maximum(x, y),
        net.Min(a, ys[::-1].copy()): np.minimum(x, y[::-1]),
        net.Where(net.Less(a, np.zeros((), dtype)), a, b): np.where(x < 0, x, y),
        net.Pow(a, 5): x**5,
        net.CumSum(a, 0): x.cumsum(),
        net.ReduceSum(a): [x.sum()],
        net.ReduceSumSquare(a): [(x * x).sum()],
        net.ReduceProd(net.Slice(a, [0], [2])): [x[:2].prod()],
        net.ReduceMax(a): [x.max()],
        net.ReduceMin(net.Slice(a, [0], [5])): [x[:5].min()],
    }
    net.output(*cases, dtype=dtype)
    got = compile_to(tmp_path, net.content(), cpu=cpu).run([xs[None], ys[None]])
    for number, (actual, exact) in enumerate(zip(got, cases.values(), strict=True)):
        wrapped = [(n - limits.min) % 2**limits.bits + limits.min for n in exact]
        assert actual[0].tolist() == wrapped, number


def test_tflite_integers(tmp_path):
    graph, a, b, x = Graph(), Tensor([7], "int64"), Tensor([7], "int64"), Tensor([7])
    counts = Tensor([7], "int32")

    def add(name, inputs, dtype="int64", shape=(7,), **options):
        return graph.add(name, inputs, Tensor(list(shape), dtype), **options)

    results = [add(name, [a, b]) for name in ("ADD", "SUB", "MUL", "FLOOR_MOD", "MINIMUM")]
    results += [add("NEG", [a]), add("SUB", [a, constant(B)], activation="RELU")]
    results += [add(name, [a, [0]], shape=()) for name in ("SUM", "MEAN", "REDUCE_MAX")]
    results += [add("MEAN", [counts, [0]], "int32", ()), add("EQUAL", [a, b], "bool")]
    results += [add("SELECT_V2", [add("LESS", [a, b], "bool"), a, b])]
    results += [add("GATHER", [a, add("FLOOR_MOD", [b, constant(7, "int64")])])]
    results += [add("CAST", [a], dtype) for dtype in ("float32", "int32", "int16", "bool")]
    results += [add("CAST", [x], dtype) for dtype in ("int64", "uint32", "uint16", "int8")]
    results += [add("MUL", [add("CAST", [y], "uint32") for y in (a, b)], "uint32")]
    reals = np.float32([-2.7, 3e9, -1.7e12, 1e19, -np.inf, 2**63 - 2**39, 200.5])
    inputs = [A, B, np.int32([2**31 - 1] * 6 + [9]), reals]
    model = graph.serialise(results, [a, b, counts, x])
    check(tmp_path, model, oracle=oracles.litert, inputs=[x[None] for x in inputs], tolerance=0)


def test_an_int64_variable_counts_past_32_bits(tmp_path):
    graph, step = Graph(), Tensor([2], "int64")
    handle = graph.add("VAR_HANDLE", [], Tensor([], "resource"), shared_name="clock")
    total = graph.add("READ_VARIABLE", [handle], Tensor([2], "int64"))
    total = graph.add("ADD", [total, step], Tensor([2], "int64"))
    graph.add("ASSIGN_VARIABLE", [handle, total], [])
    steps = np.int64([[2**31 - 1, -(2**40)], [5, 3], [2**50, -1]])
    compiled = compile_to(tmp_path, graph.serialise(total, [step]))
    assert_same(compiled.run([steps]), [steps.cumsum(0)])


def test_relax_integers(tmp_path):
    x, y = np.concatenate([A, DIVIDENDS]), np.concatenate([B, DIVISORS])
    with np.errstate(all="ignore"):
        cases = [
            (op.multiply, x * y),
            (op.floor_divide, x // y),
            (op.floor_mod, np.where(y, x % y, x)),
            (op.not_equal, x != y),
            (lambda a, _: op.negative(op.abs(a)), -abs(x)),
            (lambda a, _: op.clip(a, -(2**40), 2**35), x.clip(-(2**40), 2**35)),
            (lambda a, b: op.where(a > b, a, b), np.maximum(x, y)),
            (lambda a, _: op.sum(a, keepdims=True), x.sum(keepdims=True)),
            (lambda a, _: op.cumsum(a, 0), x.cumsum()),
            (lambda a, _: op.cumprod(op.astype(a, "int32"), 0), x.cumprod(dtype="int32")),
            (lambda a, _: op.left_shift(a, relax.const(9, "int64")), x << 9),
            (
                lambda a, _: op.astype(op.astype(a, "uint64"), "float32"),
                x.astype("u8").astype("f4"),
            ),
            (lambda a, b: op.take(a, b, 0, "wrap"), x[y % len(x)]),
            (lambda a, b: op.take(a, b, 0, "clip"), x.take(y, mode="clip")),
        ]
    mod = module([x.shape] * 2, lambda a, b: [body(a, b) for body, _ in cases], "int64")
    got = compile_to(tmp_path, mod).run([x[None], y[None]])
    assert_same(got, [expected[None] for _, expected in cases], 0)


def test_a_shift_that_cannot_be_checked_is_refused(tmp_path):
    mod = module([(3,)] * 2, lambda a, b: [op.right_shift(a, b)], "int64")
    with pytest.raises(tvm_rnn.TvmRnnError, match=r"relax\.right_shift: it shifts by the integers"):
        compile_to(tmp_path, mod)


def test_an_index_past_32_bits_fails_the_run(tmp_path):
    models = []
    for kind in ("Gather", "GatherND", "ScatterND", "ReverseSequence"):
        net = Net()
        x, indices = net.input((3, 2)), net.input((2,), "int64")
        net.output(getattr(net, kind)(x, indices, *[np.float32(1)] * (kind == "ScatterND")))
        models.append(net.content())
    for name, shape in (("GATHER", [2, 2]), ("GATHER_ND", [])):
        graph = Graph()
        y = graph.add(name, [Tensor([3, 2]), Tensor([2], "int64")], Tensor(shape))
        models.append(graph.serialise(y))
    for model in models:
        assert statuses(compile_to(tmp_path, model), 1, "int64", [1, 2**32 + 1, -(2**32)]) == [
            0,
            1,
            1,
        ]


def test_scatter_nd_fails_on_an_index_that_is_out_of_range(tmp_path):
    graph = Graph()
    y = graph.add("SCATTER_ND", [Tensor([2, 1], "int32"), Tensor([2]), [4]], Tensor([4]))
    assert statuses(compile_to(tmp_path, graph.serialise(y)), 0, "int32", [3, 4, -1]) == [0, 1, 1]


def test_proven_ranges_stay_in_32_bits(tmp_path):
    net = Net()
    x, ids = net.input((3, 5)), net.input((3,), "int64", values=[[0, -1, 4], [2, 2, 3]])
    codes = net.input((3,), "int16", values=[[-32768, 7, 32767]] * RUNS)
    best = net.ArgMax(x, axis=1, keepdims=0)
    count = net.ReduceSum(cast(net, net.Greater(x, 0.0), "int64"))
    mixed = net.Add(net.Mul(cast(net, codes, "int64"), 60_000), net.Gather([9, 8, 7, 6, 5], best))
    net.output(net.Gather(net.random(11, 2), net.Mod(net.Add(mixed, count), 11)))
    net.output(net.Gather(net.random(5, 2), ids))
    source = check_onnx(tmp_path, net).source.read_text()
    assert [line.split()[:2] for line in source.splitlines() if "int64_t" in line] == [
        ["const", "int64_t"],
        ["int64_t", "index"],
    ]


@pytest.mark.parametrize("seed", range(2))
def test_narrowing_never_changes_a_result(tmp_path, seed):
    """Random expressions, whose ranges lie on both sides of 32 bits."""
    net = Net(seed)
    rng, known = net.rng, {}
    for dtype in ("int8", "uint16", "int32"):
        limits = np.iinfo(dtype)
        x = rng.choice([limits.min, limits.max, 0, 1, 77], 40).astype(dtype)
        known[cast(net, given(net, x), "int64")] = x.astype("int64")
    operators = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum}
    operators |= {"Min": np.minimum, "Mod": lambda a, b: np.where(b, a % b, a)}
    operators |= {"Div": lambda a, b: (a - np.fmod(a, b)) // b}
    for _ in range(80):
        a, b, kind = *rng.choice(list(known), 2).tolist(), rng.choice(list(operators))
        if rng.random() < 0.5:
            b = np.int64(rng.choice([-1, 3, -200, 65537, 2**24, 2**31 - 1, -(2**31)]))
        y = getattr(net, kind)(a, b)
        with np.errstate(all="ignore"):
            exact = operators[kind](known[a], known.get(b, b))
        if rng.random() < 0.2:
            dtype = rng.choice(["int16", "uint16", "uint32"])
            y, exact = cast(net, cast(net, y, dtype), "int64"), exact.astype(dtype).astype("int64")
        known[y] = exact
    net.output(*known, dtype="int64")
    compiled = compile_to(tmp_path, net.content())
    assert_same(
        compiled.run([x[:1] for x in net.feeds.values()]), [y[None] for y in known.values()]
    )
    assert all(
        f"const {lane} add" in compiled.source.read_text() for lane in ("int64_t", "rnn_i32")
    )


def hashing_recurrence(steps):
    """A rolling hash of the tokens picks the embedding that a simple RNN reads."""
    net = Net()
    tokens = net.input((steps, 1), "int64", values=net.rng.integers(2**40, size=(RUNS, steps, 1)))
    code, h = given(net, np.int64([2**45 + 3])), net.input((1, 5))
    table, w, r = (net.constant(net.random(*shape)) for shape in ((13, 3), (3, 5), (5, 5)))
    for t in range(steps):
        code = net.Add(net.Mul(code, 1_000_003), net.Gather(tokens, t))
        x = net.Gather(table, net.Mod(net.Add(code, 2**40 + t % 2), 13))
        h = net.Tanh(net.Add(net.MatMul(x, w), net.MatMul(h, r)))
    net.output(h)
    net.output(code, dtype="int64")
    return net


@pytest.mark.parametrize("cpu", CPUS)
def test_int64_state_rolls_into_the_loop(tmp_path, cpu):
    assert check_onnx(tmp_path, hashing_recurrence(9), cpu).cells == [("rnn", 5, 9)]


def test_the_model_keeps_int64_state(tmp_path):
    net = Net()
    step, clock = net.input((2,), "int32"), net.input((2,), "int64", name="clock")
    later = net.Add(clock, net.Mul(cast(net, step, "int64"), 1000))
    net.output(net.Sub(later, net.Mod(clock, 7)), later, dtype="int64")
    options = {"state": "internal", "state_pairs": [(later, clock)]}
    steps = np.int32([[2**31 - 1, -(2**31)], [5, 3], [2**30, -1]])
    (y,) = compile_to(tmp_path, net.content(), **options).run([steps])
    clocks = (steps * np.int64(1000)).cumsum(0)
    np.testing.assert_array_equal(y, clocks - (clocks - steps * np.int64(1000)) % 7)


def test_the_quantiser_hashes_as_the_c_does(tmp_path):
    net = Net()
    ids = net.rng.integers(2**64, size=(200, 1, 4), dtype="uint64")
    x = net.Mod(
        net.Mul(net.input((1, 4), "uint64", values=ids), np.uint64(2**63 + 5)), np.uint64(13)
    )
    rows = net.Gather(net.random(13, 3), cast(net, x, "int64"))
    net.output(net.Softplus(net.MatMul(rows, net.random(3, 5))))
    net.feeds = {name: rows[:RUNS] for name, rows in net.feeds.items()}
    check_onnx(tmp_path, net, tolerance=0.02, quantize="int16x8", calibration=ids)


@pytest.mark.parametrize("cpu", CPUS)
def test_float64_keeps_its_digits(tmp_path, cpu):
    net = Net()
    stamps = cast(net, given(net, 1_700_000_000_000 + np.int64([3, 250, 1001, -17, 64])), "double")
    seconds = net.Sub(net.Div(stamps, np.float64(1000)), np.float64(1.7e9 + 0.001))
    results = [seconds, net.Mod(stamps, np.float64(6.28), fmod=1), net.Sigmoid(seconds)]
    results += [net.Sub(net.Sqrt(stamps), np.full(5, 1.7e12) ** 0.5), net.Relu(seconds)]
    results += [net.Sub(net.ReduceMean(stamps), np.float64(1.7e12)), net.Tanh(seconds)]
    results += [net.Gemm(net.Unsqueeze(seconds, [0]), net.rng.standard_normal((5, 3)))]
    results += [net.Mul(seconds, net.Sin(np.float64(123456789.123)))]
    net.output(*(cast(net, y, "float") for y in results))
    net.output(cast(net, net.Mul(stamps, np.float64(-1000.5)), "int64"), dtype="int64")
    check_onnx(tmp_path, net, cpu, tolerance=1e-6)


def test_what_has_no_float64_form_computes_in_float32(tmp_path):
    def model(dtype):
        net = Net()
        x = cast(net, net.input((4, 1, 3)), "double" if dtype == "f8" else "float")
        x = net.Conv(x, net.random(1, 1, 2).astype(dtype))
        x = net.MaxPool(x, kernel_shape=[2], pads=[1, 0])
        weights = (net.random(1, 15, n).astype(dtype) for n in (2, 5))
        y = net.Softmax(net.GRU(x, *weights, hidden_size=5))
        y = net.LayerNormalization(y, net.random(5).astype(dtype), epsilon=0.1)
        angle = net.Mul(cast(net, net.input((5,)), "double"), np.float64(1e9))
        net.output(cast(net, y, "float"), cast(net, net.Sin(angle), "float"))
        return net

    compiled = check_onnx(tmp_path, model("f8"), reference=model("f4").content())
    assert compiled.cells == [("gru", 5, 4)]


@pytest.mark.parametrize(
    ("dtype", "kind", "message"),
    [
        ("double", "Floor", "not supported in float64"),
        ("bfloat16", "Identity", "rounding to bfloat16"),
    ],
)
def test_a_float_type_that_cannot_be_honoured_is_refused(tmp_path, dtype, kind, message):
    net = Net()
    net.output(cast(net, getattr(net, kind)(cast(net, net.input((3,)), dtype)), "float"))
    with pytest.raises(tvm_rnn.TvmRnnError, match=message):
        compile_to(tmp_path, net.content())


@pytest.mark.parametrize("cpu", CPUS)
def test_onnx_casts_from_float(tmp_path, cpu):
    net = Net()
    x = given(net, np.float32([200.7, -1.5, 300, -200, 70000]))
    for dtype in ("int8", "uint8", "int16", "uint16", "uint32"):
        net.output(cast(net, x, dtype), dtype=dtype)
    ties = np.float32([2049, 2051, 2**-25, 3 * 2**-25, 65519.9, 65520, -1e9, 1.9999])
    spread = net.random(200) * np.exp2(net.rng.integers(-26, 17, 200), dtype="float32")
    reals = given(net, np.concatenate([ties, spread]))
    net.output(net.Clip(cast(net, cast(net, reals, "float16"), "float"), -1e30, 1e30))
    check_onnx(tmp_path, net, cpu, tolerance=0)


@needs_arm
def test_wide_passes_can_be_tuned(tmp_path):
    net = Net()
    a = cast(net, given(net, A), "uint64")
    net.output(cast(net, net.Slice(cast(net, net.Mul(a, a), "double"), [1], [6]), "float"))
    (tmp_path / "m.onnx").write_bytes(net.content())
    options = {"board": "mps2-an386", "trials": 4, "tuner": "gridsearch"}
    result = tvm_rnn.tune_model(tmp_path / "m.onnx", tmp_path / "records.json", **options)
    assert (result.new_trials, bool(result.failures)) == (3, False)
