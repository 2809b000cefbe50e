"""The layers around a recurrence: integers to the bit against TFLM, floats against LiteRT."""

import numpy as np
import pytest

import tvm_rnn
from model_generators.tflite.builder import Graph, Tensor, constant, single_operator
from tests.support import oracles
from tests.support.harness import CPUS, check, compile_to, needs_arm
from tests.support.layers import Layers

TYPES = ["float32", "int8", "int16"]
#: Every type on the host, and int8 on the other instruction sets.
TARGETS = [
    *((dtype, None) for dtype in TYPES),
    *(pytest.param("int8", cpu, marks=needs_arm) for cpu in ("cortex-m4", "cortex-m55")),
]


def spatial(stride=(1, 1), dilation=None, **options):
    dilations = (
        {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]} if dilation else {}
    )
    return {"stride_h": stride[0], "stride_w": stride[1], **dilations, **options}


@pytest.mark.parametrize(("dtype", "cpu"), [*TARGETS, ("hybrid", None)])
def test_convolutions(tmp_path, dtype, cpu):
    layers = Layers(dtype)
    x = layers.tensor([2, 7, 6, 4])
    for name, weights, shape, options in [
        ("CONV_2D", [5, 3, 2, 4], [4, 6, 5], spatial((2, 1), padding="SAME", activation="RELU")),
        ("CONV_2D", [3, 2, 3, 4], [5, 2, 3], spatial((1, 2), (2, 1), padding="VALID")),
        ("CONV_2D", [6, 1, 3, 2], [7, 6, 6], spatial(padding="SAME")),
        (
            "DEPTHWISE_CONV_2D",
            [1, 3, 2, 4],
            [7, 6, 4],
            spatial(dilation=(1, 2), depth_multiplier=1),
        ),
        (
            "DEPTHWISE_CONV_2D",
            [1, 2, 3, 8],
            [3, 4, 8],
            spatial((2, 1), padding="VALID", depth_multiplier=2),
        ),
    ]:
        w = layers.weights(weights, 0 if name == "CONV_2D" else 3)
        w.axis = 0 if name == "CONV_2D" else 3
        layers.add(name, [x, w, layers.bias(x, w)], layers.tensor([2, *shape], 4), **options)
    for weights, shape, options in [
        ([3, 3, 4, 4], [2, 14, 18, 3], spatial((2, 3), padding="SAME", activation="RELU6")),
        ([2, 2, 3, 4], [2, 21, 8, 2], spatial((3, 1), padding="VALID")),
    ]:
        w = layers.weights(weights)
        layers.add(
            "TRANSPOSE_CONV", [shape, w, x, layers.bias(x, w)], layers.tensor(shape), **options
        )
    compiled = layers.check(tmp_path, cpu, tolerance=0.02 if dtype == "hybrid" else 1e-5)
    fast = {None: "portable", "cortex-m4": "dsp", "cortex-m55": "helium"}[cpu]
    assert {kernel.split(".")[0] for kernel in compiled.kernels} == {fast}


def test_int16_convolutions_with_other_biases(tmp_path):
    layers = Layers("int16")
    x, w = layers.tensor([1, 9, 8, 4]), layers.weights([5, 2, 1, 4])
    for bias in (layers.bias(x, w, "int32"), None):
        layers.add("CONV_2D", [x, w, bias], layers.tensor([1, 9, 8, 5], 4), **spatial())
    layers.add("TRANSPOSE_CONV", [[1, 9, 8, 5], w, x], layers.tensor([1, 9, 8, 5], 4), **spatial())
    layers.check(tmp_path)


@pytest.mark.parametrize(("dtype", "cpu"), TARGETS)
def test_pooling_and_reductions(tmp_path, dtype, cpu):
    layers = Layers(dtype)
    x = layers.tensor([2, 7, 6, 5])
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        size = {"filter_height": 3, "filter_width": 2}
        layers.move(name, [x], [2, 4, 6, 5], **spatial((2, 1), padding="SAME", **size))
        layers.move(
            name, [x], [2, 5, 3, 5], **spatial((1, 2), padding="VALID", activation="RELU", **size)
        )
    for axes, shape, keep in (
        ([1, 2], [2, 1, 1, 5], True),
        ([-1], [2, 7, 6], False),
        ([2, 0], [7, 5], False),
    ):
        layers.add("MEAN", [x, axes], layers.tensor(shape, 1), keep_dims=keep)
        layers.add("SUM", [x, axes], layers.tensor(shape, 12), keep_dims=keep)
        for name in ("REDUCE_MAX", "REDUCE_MIN") if dtype != "int16" else ():
            layers.move(name, [x, axes], shape, keep_dims=keep)
    layers.move("MEAN", [x, [1]], [2, 6, 5])
    for name in ("ARG_MAX", "ARG_MIN") if dtype != "int16" else ():
        layers.add(name, [x, [1]], Tensor([2, 6, 5], "int32"), output_type="int32")
    layers.check(tmp_path, cpu)


@pytest.mark.parametrize(("dtype", "cpu"), TARGETS)
def test_activations_and_norm_arithmetic(tmp_path, dtype, cpu):
    layers, shape = Layers(dtype), [3, 40, 11]
    x, other, positive = layers.tensor(shape), layers.tensor([40, 1], 3), layers.positive(shape)
    for alpha in (0.2, 1.7):
        layers.add("LEAKY_RELU", [x], layers.tensor(shape), alpha=alpha)
    slopes = layers.weights([1, 11], per_channel=False)
    slopes.zero_point = 9 if dtype == "int8" else 0
    layers.add("PRELU", [x, slopes], layers.tensor(shape))
    layers.add("ABS", [x], layers.tensor(shape))
    layers.add("SQUARED_DIFFERENCE", [x, other], layers.tensor(shape, 20))
    for span in (3, 9):
        layers.add("RSQRT", [positive], layers.tensor(shape, span))
    if dtype != "int16":
        layers.add("DIV", [x, positive], layers.tensor(shape, 1))
        layers.add("ELU", [x], layers.tensor(shape))
        twin = Tensor(shape, dtype, x.scale, x.zero_point)
        layers.add("ADD_N", [x, twin, x], layers.tensor(shape, 5))
        fixed = Tensor(shape, dtype, 1 / 16, 127) if x.scale else Tensor(shape)
        layers.add("LOG_SOFTMAX", [layers.tensor(shape, 9)], fixed)
    layers.check(tmp_path, cpu)


def test_fixed_point_formulas_on_every_input(tmp_path):
    graph, steps = Graph(), np.arange(-128, 128)
    a, b = Tensor([256, 1], "int8", 0.03, -9), Tensor([255], "int8", 0.02, 20)
    n, rows = Tensor([32768], "int16", 1e-3), Tensor([30000, 9], "int8", 0.021, 5)
    results = [
        *(
            graph.add("DIV", [a, b], Tensor([256, 255], "int8", scale, 3))
            for scale in (0.011, 0.003)
        ),
        *(graph.add("RSQRT", [n], Tensor(n.shape, "int16", scale)) for scale in (1e-3, 1e-5)),
        graph.add("LOG_SOFTMAX", [rows], Tensor(rows.shape, "int8", 1 / 16, 127)),
    ]
    model = graph.serialise(results)
    inputs = oracles.random_inputs(model, 1)
    inputs[0].flat, inputs[1].flat, inputs[2].flat = steps, steps[steps != 20], np.arange(32768)
    check(tmp_path, model, inputs=inputs)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_functions_that_only_litert_has(tmp_path, dtype):
    layers, shape = Layers(dtype), [9, 61]
    x, positive = layers.tensor(shape), layers.positive(shape)
    layers.add("EXP", [x], layers.tensor(shape, 7))
    for name in ("LOG", "SQRT"):
        layers.add(name, [positive], layers.tensor(shape, 4))
    for approximate in (False, True):
        layers.add("GELU", [x], layers.tensor(shape), approximate=approximate)
    if dtype == "float32":
        for name in (
            "SIN",
            "COS",
            "FLOOR",
            "CEIL",
            "ROUND",
            "SIGN",
            "SQUARE",
            "HARD_SWISH",
            "L2_NORMALIZATION",
        ):
            layers.move(name, [x], shape)
        for name, inputs in (
            ("POW", [x, 3.0]),
            ("POW", [positive, x]),
            ("FLOOR_DIV", [x, 0.25]),
            ("FLOOR_MOD", [x, -0.5]),
        ):
            layers.move(name, inputs, shape)
        layers.move("REDUCE_PROD", [x, [0]], [61])
    layers.check(tmp_path, oracle=oracles.litert)


@pytest.mark.parametrize(("dtype", "cpu"), TARGETS)
def test_matrix_products(tmp_path, dtype, cpu):
    layers = Layers(dtype)
    for adj_x, adj_y in ((False, False), (True, True)):
        a = layers.tensor([2, 3, *([9, 4] if adj_x else [4, 9])])
        b = layers.tensor([3, *([5, 9] if adj_y else [9, 5])])
        matrix = layers.tensor(b.shape[1:])
        matrix.zero_point, matrix.data = 0, layers.rng.integers(-127, 127, matrix.shape) / 1
        for right in (b, matrix):
            span = 9 * (100 if right.data is not None and dtype == "float32" else 1)
            span /= 200 if right.data is not None and dtype == "int16" else 1
            layers.add(
                "BATCH_MATMUL",
                [a, right],
                layers.tensor([2, 3, 4, 5], span),
                adj_x=adj_x,
                adj_y=adj_y,
            )
    if dtype != "int16":
        x, w = layers.tensor([4, 9]), layers.tensor([5, 9])
        w.zero_point = 0
        layers.add(
            "FULLY_CONNECTED",
            [x, w, layers.bias(x, w)],
            layers.tensor([4, 5], 9),
            activation="RELU",
        )
    layers.check(tmp_path, cpu)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_padding_and_resizing(tmp_path, dtype):
    layers = Layers(dtype)
    x, widths = layers.tensor([2, 4, 3, 4]), [[0, 0], [2, 1], [0, 2], [1, 0]]
    layers.move("PAD", [x, widths], [2, 7, 5, 5])
    layers.move("PADV2", [x, widths, constant([7], dtype, x.scale, x.zero_point)], [2, 7, 5, 5])
    for mode in ("REFLECT", "SYMMETRIC"):
        layers.move("MIRROR_PAD", [x, widths], [2, 7, 5, 5], mode=mode)
    for name in ("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"):
        for size, options in (
            ([8, 9], {}),
            ([7, 2], {"align_corners": True}),
            ([3, 11], {"half_pixel_centers": name == "RESIZE_BILINEAR"}),
        ):
            layers.move(name, [x, size], [2, *size, 4], **options)
    deep = layers.move("DEPTH_TO_SPACE", [x], [2, 8, 6, 1], block_size=2)
    layers.move("SPACE_TO_DEPTH", [deep], x.shape, block_size=2)
    layers.move("BROADCAST_TO", [layers.tensor([3, 1]), [2, 3, 5]], [2, 3, 5])
    layers.check(tmp_path)


@pytest.mark.parametrize(("dtype", "cpu"), [TARGETS[0], *TARGETS[-2:]])
def test_gather_and_scatter(tmp_path, dtype, cpu):
    layers = Layers(dtype)
    x, table = layers.tensor([4, 6, 3]), layers.weights([6, 5], per_channel=False)
    ids, pairs = (
        layers.input(Tensor([7], "int32"), 0, 5),
        layers.input(Tensor([4, 2], "int32"), 0, 3),
    )
    layers.move("GATHER", [x, ids], [4, 7, 3], axis=1)
    layers.move("GATHER", [x, [[2, 0], [2, 1]]], [4, 6, 2, 2], axis=-1)
    layers.move("GATHER", [x, pairs], [4, 2, 3], axis=1, batch_dims=1)
    layers.move("GATHER", [table, layers.input(Tensor([2, 3], "int64"), 0, 5)], [2, 3, 5])
    layers.move("EMBEDDING_LOOKUP", [ids, table], [7, 5], source=1)
    for per_channel in (False, True):
        hybrid = Layers("hybrid").weights([6, 5], per_channel=per_channel)
        layers.add("EMBEDDING_LOOKUP", [ids, hybrid], Tensor([7, 5]))
    rows = layers.input(layers.tensor([4, 3]), -20, 20)
    for indices in (pairs, [[3, 5], [0, 1], [2, 2], [0, 2]], [[1, 1]] * 4):
        layers.move("GATHER_ND", [x, indices], [4, 3])
        layers.move("SCATTER_ND", [indices, rows, x.shape], x.shape, source=1)
    patch = Tensor([2, 3, 2], dtype, x.scale, x.zero_point)
    for starts in ([1, 9, 0], layers.input(Tensor([3], "int32"), -1, 4)):
        layers.move("DYNAMIC_UPDATE_SLICE", [x, patch, starts], x.shape)
    # TFLM pads these with a value that it never sets.
    batched = layers.move("SPACE_TO_BATCH_ND", [x, [4], [[1, 1]]], [16, 2, 3])
    layers.move("BATCH_TO_SPACE_ND", [batched, [2], [[1, 0]]], [8, 3, 3])
    batched = layers.move(
        "SPACE_TO_BATCH_ND", [layers.tensor([2, 4, 3, 4]), [3, 2], [[1, 1], [0, 1]]], [12, 2, 2, 4]
    )
    layers.move("BATCH_TO_SPACE_ND", [batched, [2, 3], [[0, 1], [2, 0]]], [2, 3, 4, 4])
    layers.move("TILE", [x, [2, 1, 3]], [8, 6, 9])
    layers.move(
        "RESIZE_NEAREST_NEIGHBOR",
        [layers.tensor([1, 4, 3, 2]), [3, 11]],
        [1, 3, 11, 2],
        half_pixel_centers=True,
    )
    layers.check(tmp_path, cpu, oracles.litert)


@pytest.mark.parametrize("cpu", CPUS)
def test_masks_casts_and_plain_integers(tmp_path, cpu):
    layers, shape = Layers("int8"), [6, 19]
    whole = [layers.input(Tensor(each, "int32"), -4, 4) for each in (shape, [19])]
    real, quantised = [Tensor(shape), Tensor([6, 1])], [layers.tensor(shape, 0.1) for _ in range(2)]
    masks = [
        layers.add(name, pair, Tensor(shape, "bool"))
        for pair in (whole, real, quantised)
        for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ]
    given = Tensor(shape, "bool")
    for name, inputs in (("AND", [masks[2], given]), ("OR", [masks[8], given]), ("NOT", [given])):
        layers.move(f"LOGICAL_{name}", inputs, shape)
    layers.move("SELECT_V2", [given, *real], shape, source=1)
    layers.move("REDUCE_ALL", [masks[1], [0]], [19])
    for x, dtype in (
        (given, "float32"),
        (real[0], "int32"),
        (whole[0], "bool"),
        (whole[0], "int64"),
    ):
        layers.add("CAST", [x], Tensor(shape, dtype), in_data_type=x.dtype, out_data_type=dtype)
    divisors = [n for n in range(-9, 11) if n]
    for name in ("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM"):
        layers.move(name, [whole[0], divisors], shape)
    counted = layers.graph.add("RANGE", [20, -17, -2], Tensor([19], "int32"))
    layers.move("ADD", [whole[0], counted], shape)
    layers.check(tmp_path, cpu, oracles.litert)


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [("HARD_SWISH", "int8", "input 0 is int8; supported: float32"), ("EXP", "int16", "is int16")],
)
def test_an_integer_form_that_would_not_be_exact_is_refused(tmp_path, name, dtype, cause):
    model = single_operator(name, [Tensor([3], dtype, 0.1)], Tensor([3], dtype, 0.1))
    with pytest.raises(tvm_rnn.TvmRnnError, match=rf"{name} \(node 0\): .*{cause}"):
        compile_to(tmp_path, model)


@pytest.mark.parametrize("cpu", CPUS)
def test_int16_division_and_resizing_follow_litert(tmp_path, cpu):
    graph, x = Graph(), Tensor([1, 9, 7, 31], "int16", 1e-3)
    divisor = Tensor(x.shape, "int16", 7e-4)
    # On a coarser output scale LiteRT shifts the smallest quotients by over 31 bits, and saturates.
    results = [graph.add("DIV", [x, divisor], Tensor(x.shape, "int16", s)) for s in (3e-4, 2e-4)]
    for size, options in (([18, 14], {}), ([13, 5], {"half_pixel_centers": True})):
        y = Tensor([1, *size, 31], "int16", x.scale)
        results.append(graph.add("RESIZE_BILINEAR", [x, size], y, **options))
    model = graph.serialise(results)
    inputs = oracles.random_inputs(model)
    for array in inputs:
        array[1] >>= 7
    inputs[1][inputs[1] == 0] = 1
    check(tmp_path, model, cpu, oracle=oracles.litert, inputs=inputs)


def test_running_sums(tmp_path):
    graph, x = Graph(), Tensor([2, 5, 3])
    cases = [(1, False, False), (-1, True, False), (0, False, True), (1, True, True)]
    sums = [
        graph.add("CUMSUM", [x, axis], Tensor(x.shape), exclusive=exclusive, reverse=reverse)
        for axis, exclusive, reverse in cases
    ]
    check(tmp_path, graph.serialise(sums))
