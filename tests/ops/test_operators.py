"""Single operators against the oracles; the integer ones on every input where that is feasible."""

import numpy as np
import pytest

from model_generators.tflite.builder import Graph, Tensor, constant, single_operator
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, check, compile_to


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype=dtype)


def quantised(rng, shape, dtype, scales=(1e-3, 0.3)):
    scale = np.exp(rng.uniform(*np.log(scales))) / (256 if dtype == "int16" else 1)
    return Tensor(shape, dtype, scale, 0 if dtype == "int16" else int(rng.integers(-128, 128)))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_integer_curves_on_every_input(tmp_path, dtype, cpu):
    rng, graph, shape = np.random.default_rng(1), Graph(), [len(every(dtype))]
    outputs = {"int8": [(2**-8, -128), (2**-7, 0)], "int16": [(2**-15, 0)] * 2}[dtype]
    inputs = [
        quantised(rng, shape, dtype, (1e-4, 0.5)) for _ in range(24 if dtype == "int8" else 2)
    ]
    if dtype == "int16":
        inputs += [
            Tensor(shape, dtype, 2.0**-bits) for bits in ((9, 11, 12, 15) if not cpu else ())
        ]
    results = [
        graph.add(name, [x], Tensor(shape, dtype, *quant))
        for x in inputs
        for name, quant in zip(("LOGISTIC", "TANH"), outputs, strict=True)
    ]
    check(tmp_path, graph.serialise(results), cpu, inputs=[every(dtype)[None]] * len(inputs))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
def test_int8_arithmetic_on_every_pair(tmp_path, name, seed):
    rng, graph = np.random.default_rng(seed), Graph()
    a, b = (quantised(rng, [256, 256], "int8", (0.004, 0.1)) for _ in range(2))
    if seed == 0:  # exact ties, where the reference rounds away from zero
        a.scale, b.scale = 2**-4, 2**-6
    natural = a.scale * b.scale * 100 if name == "MUL" else max(a.scale, b.scale)
    factors = [1, 2, 0.5, 0.01, 30, *rng.uniform(0.5, 2, 8)]
    results = [
        graph.add(name, [a, b], Tensor(a.shape, "int8", natural * f, int(rng.integers(-128, 128))))
        for f in factors
    ]
    pairs = np.meshgrid(every("int8"), every("int8"))
    check(tmp_path, graph.serialise(results), inputs=[x[None] for x in pairs])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_integer_arithmetic_with_broadcasts_and_activations(tmp_path, dtype, cpu):
    rng, graph, results = np.random.default_rng(2), Graph(), []
    a = quantised(rng, [3, 5, 37], dtype)
    for name in ("ADD", "SUB", "MUL"):
        for shape in ([3, 5, 37], [37], [5, 1], [1], [3, 1, 37]):
            b = quantised(rng, shape, dtype)
            if rng.integers(2):
                b.data = rng.choice(every(dtype), shape)
            y = quantised(rng, a.shape, dtype, (0.01, 0.3))
            activation = rng.choice(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
            operands = [a, b] if rng.integers(2) else [b, a]
            results.append(graph.add(name, operands, y, activation=str(activation)))
    check(tmp_path, graph.serialise(results), cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_float_arithmetic(tmp_path, cpu):
    graph, a, b = Graph(), Tensor([3, 7]), Tensor([3, 1])
    row = np.linspace(1, 2, 7, dtype="float32")
    results = [
        graph.add(name, operands, Tensor(a.shape))
        for name in ("ADD", "SUB", "MUL", "DIV", "MINIMUM", "MAXIMUM")
        for operands in ([a, b], [row, a], [a, -0.25])
    ]
    unary = ("NEG", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
    results += [graph.add(name, [a], Tensor(a.shape)) for name in unary]
    check(tmp_path, graph.serialise(results), cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_conversions(tmp_path, cpu):
    rng, graph, shape = np.random.default_rng(3), Graph(), [1027]
    real, results = Tensor(shape), []
    for dtype in ("int8", "int16"):
        x = quantised(rng, shape, dtype)
        results.append(graph.add("QUANTIZE", [real], quantised(rng, shape, dtype)))
        results.append(graph.add("QUANTIZE", [real], Tensor(shape, dtype, 0.25)))
        results.append(graph.add("DEQUANTIZE", [x], Tensor(shape)))
        results.append(graph.add("RELU", [x], quantised(rng, shape, dtype)))
        for target in ("int8", "int16") * 3:
            results.append(graph.add("QUANTIZE", [x], quantised(rng, shape, target)))
    unsigned = graph.add(
        "QUANTIZE", [Tensor(shape, "uint8", 0.1, 130)], Tensor(shape, "int8", 0.1, 2)
    )
    results.append(graph.add("QUANTIZE", [unsigned], Tensor(shape, "uint8", 0.07, 99)))
    model = graph.serialise(results)
    inputs = oracles.random_inputs(model)
    inputs[0][0] = (np.arange(1027) - 513) / 8  # ties, and values out of range
    check(tmp_path, model, cpu, inputs=inputs, tolerance=0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        ("float32", ("float32",)),
        ("int8", ("int8", 2**-8, -128)),
        ("int8", ("int16", 2**-16, -32768)),
        ("int16", ("int16", 2**-15, 0)),
    ],
)
def test_softmax(tmp_path, dtype, output, seed):
    rng, shape = np.random.default_rng(seed), [400, (1, 2, 11, 97)[seed]]
    x = Tensor(shape) if dtype == "float32" else quantised(rng, shape, dtype, (0.01, 0.3))
    beta = (1.0, 0.4, 1.0, 7.0)[seed]
    check(
        tmp_path, single_operator("SOFTMAX", [x], Tensor(shape, *output), beta=beta), tolerance=1e-6
    )


def dense_model(dtype, bias_type, weights, batch, per_channel=True, gain=1.0, bias_size=2**14):
    rng, (rows, columns) = np.random.default_rng(4), weights.shape
    x = quantised(rng, [batch, columns], dtype)
    scales = rng.uniform(0.002, 0.004, rows if per_channel else None)
    bias = constant(rng.integers(-bias_size, bias_size, rows), bias_type, scales * x.scale)
    y = Tensor([batch, rows], dtype, x.scale * columns**0.5 * 0.3 / gain, x.zero_point // 2)
    inputs = [x, constant(weights, "int8", scales), bias if bias_type else None]
    return single_operator("FULLY_CONNECTED", inputs, y)


@pytest.mark.parametrize("gain", [1, 700])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bias_type"),
    [("int8", "int32"), ("int8", None), ("int16", "int64"), ("int16", "int32"), ("int16", None)],
)
def test_dense_rounds_as_the_reference_does(tmp_path, dtype, bias_type, per_channel, gain):
    weights = np.random.default_rng(0).integers(-127, 128, (41, 9)) // (1 if gain == 1 else 100)
    check(tmp_path, dense_model(dtype, bias_type, weights, 500, per_channel, gain, 2**14 // gain))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("dtype", "bias_type"), [("int8", "int32"), ("int16", "int64")])
def test_long_rows_of_extreme_values_do_not_overflow(tmp_path, dtype, bias_type, cpu):
    signs = np.random.default_rng(0).choice([-1, 1], (5, 1500))
    model = dense_model(dtype, bias_type, signs * 127, 5, gain=0.015)
    limits = np.iinfo(dtype)
    worst = np.where(np.stack([signs, -signs]) > 0, limits.max, limits.min).astype(dtype)
    check(tmp_path, model, cpu, inputs=[worst])


def test_a_bias_beyond_32_bits(tmp_path):
    weights = np.random.default_rng(0).integers(-127, 128, (9, 7))
    check(tmp_path, dense_model("int16", "int64", weights, 3, gain=1e-3, bias_size=2**33))


MOVES = [
    ("TRANSPOSE", [[2, 0, 1]], [5, 3, 4], {}),
    ("REVERSE_V2", [[1]], [3, 4, 5], {}),
    ("REVERSE_V2", [[2]], [3, 4, 5], {}),
    ("SLICE", [[1, 0, 2], [2, -1, 2]], [2, 4, 2], {}),
    ("STRIDED_SLICE", [[0, -1, 4], [3, 0, 0], [2, 1, -2]], [2, 2], {"shrink_axis_mask": 2}),
    (
        "STRIDED_SLICE",
        [[1, 9, 1], [9, 1, 3], [1, -1, 1]],
        [3, 4, 2],
        {"begin_mask": 1, "end_mask": 2},
    ),
    ("STRIDED_SLICE", [[0, 1], [0, 3], [1, 1]], [3, 4, 2], {"ellipsis_mask": 1}),
    ("STRIDED_SLICE", [[0, 1], [0, 3], [1, 1]], [1, 2, 4, 5], {"new_axis_mask": 1}),
    ("EXPAND_DIMS", [-1], [3, 4, 5, 1], {}),
    ("RESHAPE", [[-1, 6]], [10, 6], {}),
]


@pytest.mark.parametrize("cpu", CPUS)
def test_views_alone_and_around_arithmetic(tmp_path, cpu):
    graph, x, results = Graph(), Tensor([3, 4, 5]), []
    squashed = graph.add("TANH", [x], Tensor(x.shape))
    for name, operands, shape, options in MOVES:
        moved = graph.add(name, [x, *operands], Tensor(shape), **options)
        flat = graph.add("RESHAPE", [moved, [2, -1]], Tensor([2, np.prod(shape) // 2]))
        results += [moved, graph.add("TANH", [moved], Tensor(shape))]
        results.append(graph.add("SOFTMAX", [flat], Tensor(flat.shape), beta=1.0))
        results.append(graph.add(name, [squashed, *operands], Tensor(shape), **options))
    results.append(
        graph.add("PACK", [x, squashed, x], Tensor([3, 4, 5, 3]), values_count=3, axis=3)
    )
    check(tmp_path, graph.serialise(results), cpu)


def test_inputs_and_constants_can_be_outputs(tmp_path):
    graph, x, row = Graph(), Tensor([2, 3]), constant([[1.0, 2.0, 3.0]])
    joined = graph.add("CONCATENATION", [x, row], Tensor([3, 3]), axis=0)
    compiled = compile_to(tmp_path, graph.serialise([x, joined, row, joined]))
    given = np.arange(6, dtype="float32").reshape(1, 2, 3)
    both = np.concatenate([given, row.data[None]], 1)
    assert_same(compiled.run([given]), [given, both, row.data[None], both], tolerance=0)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_huge_bias_in_one_row_leaves_the_other_rows_exact(tmp_path, cpu):
    """A nearly dead unit has a tiny scale, and so a bias at the end of int32's range."""
    rng = np.random.default_rng(0)
    x, y = Tensor([200, 16], "int8", 0.02, -128), Tensor([200, 8], "int8", 0.03, 3)
    matrix, bias = rng.integers(-127, 128, (8, 16)), rng.integers(-999, 999, 8)
    scales = np.array([1e-8, *rng.uniform(0.002, 0.004, 7)])
    matrix[0], bias[0] = 127, 2**31 - 500_000  # these inputs do not overflow it, but others could
    operands = [x, constant(matrix, "int8", scales), constant(bias, "int32", 0.02 * scales)]
    check(tmp_path, single_operator("FULLY_CONNECTED", operands, y), cpu)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_wide_int16_layer_with_an_int32_bias_rounds_twice(tmp_path, cpu):
    rng = np.random.default_rng(0)
    x, y = Tensor([4, 1200], "int16", 0.001), Tensor([4, 16], "int16", 0.0731)
    matrix = constant(rng.integers(-127, 128, (16, 1200)), "int8", 0.0093)
    bias = constant(rng.integers(-999, 999, 16), "int32", 0.001 * 0.0093)
    check(tmp_path, single_operator("FULLY_CONNECTED", [x, matrix, bias], y), cpu)


@pytest.mark.parametrize(
    ("dtype", "zero_point", "scales"),
    [("int8", -128, (0.014758978, 0.012025834)), ("int16", 0, (0.0013991670, 0.0016056709))],
)
def test_relu_divides_its_scales_in_double(tmp_path, dtype, zero_point, scales):
    limits = np.iinfo(dtype)
    every = np.arange(limits.min, limits.max + 1).astype(dtype)
    x, y = (Tensor([every.size], dtype, scale, zero_point) for scale in scales)
    check(tmp_path, single_operator("RELU", [x], y), inputs=[every[None]])


def test_a_bound_that_never_applies_leaves_no_unused_table(tmp_path):
    graph, (x, positive, y) = Graph(), (Tensor([1, 3], "int8", 0.1) for _ in range(3))
    graph.add("RELU", [x], positive)
    graph.add("MAXIMUM", [positive, constant([-1, -2, -3], "int8", 0.1)], y)
    check(tmp_path, graph.serialise(y))


def test_an_operand_that_is_always_the_same_leaves_no_unused_variable(tmp_path):
    graph, x = Graph(), Tensor([1, 3], "int8", 0.1)
    operands = [x, constant(np.zeros((3, 3)), "int8", 0.01), constant([0] * 3, "int32", 0.001)]
    dead = graph.add("FULLY_CONNECTED", operands, Tensor([1, 3], "int8", 0.05, 5))
    check(tmp_path, graph.serialise(graph.add("ADD", [dead, x], Tensor([1, 3], "int8", 0.13))))
