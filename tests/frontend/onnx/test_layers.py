"""The operators around the recurrence. Each model holds many, as one output each."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from model_generators.onnx.net import RUNS, Net
from tests.frontend.onnx.graphs import check
from tests.support.harness import CPUS


def test_activations(tmp_path):
    net = Net()
    x = net.Mul(net.input((2, 3, 5)), 6.0)
    plain = (
        "Sigmoid Tanh Relu LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus Selu Celu"
    )
    for kind in f"{plain} HardSwish Mish Gelu Softmax LogSoftmax Dropout Identity".split():
        net.output(getattr(net, kind)(x))
    net.output(net.HardSigmoid(x, alpha=0.3, beta=0.4), net.Gelu(x, approximate="tanh"))
    net.output(net.Celu(x, alpha=2.0), net.PRelu(x, net.random(3, 1)))
    net.output(net.Clip(x, 0.0, 6.0), net.Clip(x, None, 1.0))
    net.output(net.Softmax(x, axis=1), net.LogSoftmax(x, axis=0))
    check(tmp_path, net)


def test_arithmetic_and_logic(tmp_path):
    net = Net()
    x, y = net.input((3, 5)), net.input((5,))
    positive = net.Add(net.Abs(x), 0.5)
    net.output(*(getattr(net, kind)(x, y) for kind in ("Add", "Sub", "Mul", "Div")))
    net.output(*(getattr(net, kind)(x, y, 0.1) for kind in ("Min", "Max", "Sum", "Mean")))
    for kind in ("Neg", "Sign", "Reciprocal", "Sqrt", "Exp", "Log"):
        net.output(getattr(net, kind)(positive))
    net.output(*(net.Pow(positive, power) for power in (2.0, 3, 0.5, -1.5, 0.3, y)))
    orders = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
    net.output(*(getattr(net, kind)(net.Max(x, y), y) for kind in orders), dtype="bool")
    a, b = net.Less(x, y), net.Greater(x, 0.0)
    net.output(net.And(a, b), net.Or(a, b), net.Xor(a, b), net.Not(a), dtype="bool")
    net.output(net.Where(a, x, y), net.Cast(a, to=TensorProto.FLOAT), net.CastLike(b, x))
    check(tmp_path, net)


def test_functions_that_tvm_compiles(tmp_path):
    net = Net()
    x = net.Tanh(net.input((3, 5)))
    for kind in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Erf"):
        net.output(getattr(net, kind)(x))
    net.output(net.Asinh(x), net.Acosh(net.Add(x, 2.5)), net.Atanh(net.Mul(x, 0.9)))
    for exclusive, reverse in ((0, 0), (0, 1), (1, 0), (1, 1)):
        net.output(net.CumSum(x, -1, exclusive=exclusive, reverse=reverse))
    ties = net.input((4,), values=[[0.5, 1.5, -2.5, 0.7]] * RUNS)
    net.output(net.Floor(ties), net.Ceil(ties), net.Round(ties))
    check(tmp_path, net)


def test_integers(tmp_path):
    net = Net()
    n = net.input((4,), "int64", values=[[-7, 0, 5, 9], [3, -4, 100, -1]])
    x = net.input((4, 6))
    results = [net.Add(n, 3), net.Mul(n, n), net.Div(n, 2), net.Abs(n), net.Clip(n, -2, 6)]
    results += [net.Mod(n, 3), net.Mod(n, -3), net.Mod(n, 3, fmod=1), net.ReduceSum(n)]
    results += [net.Concat(n, [1, 2], axis=0), net.Where(net.Less(n, 0), 1, 2)]
    results += [
        net.Gather([5, 6, 7], net.Mod(n, 3)),
        net.Cast(net.Mul(x, 9.0), to=TensorProto.INT64),
    ]
    results += [net.ArgMax(x, axis=1), net.ArgMin(net.Relu(x), keepdims=0, select_last_index=1)]
    net.output(*results, dtype="int64")
    check(tmp_path, net)


def test_shape_arithmetic_folds_away(tmp_path):
    net = Net()
    x = net.input((2, 3, 4))
    shape = net.Shape(x)
    rest = net.Div(net.Size(x), net.ReduceProd(net.Shape(x, end=1)))
    target = net.Concat(net.Gather(shape, [0]), rest, axis=0)
    target = net.Where(net.Equal(target, -1), net.Mod(target, 5), target)
    half = net.Cast(
        net.Floor(net.Div(net.Cast(rest, to=TensorProto.FLOAT), 2.5)), to=TensorProto.INT64
    )
    ramp = net.Cast(net.Range(0, net.Squeeze(rest), 1), to=TensorProto.FLOAT)
    ones = net.ConstantOfShape(target, value=numpy_helper.from_array(np.ones(1, np.float32)))
    y = net.Add(net.Reshape(x, target), net.Add(ramp, ones))
    y = net.Mul(y, net.Cast(np.float16(0.3), to=TensorProto.FLOAT))
    net.output(net.Slice(y, net.Constant(value_ints=[1]), half, [1]))
    assert check(tmp_path, net).kinds == ["elementwise"]


def test_movement(tmp_path):
    net = Net()
    x = net.input((2, 8, 4, 6))
    net.output(net.Reshape(x, [0, -1, 3]), net.Flatten(x, axis=-1), net.Transpose(x))
    net.output(
        net.Squeeze(net.Unsqueeze(x, [-1, 1]), [1]), *net.Split(x, [1, 5], axis=-1, outputs=2)
    )
    net.output(*net.Split(x, axis=1, num_outputs=3, outputs=3), net.Concat(x, x, axis=2))
    net.output(net.Slice(x, [-1, 1], [-(2**63), 2**63 - 1], [1, 3], [-3, 2]))
    net.output(net.Tile(x, [1, 2, 1, 3]), net.Expand(net.Slice(x, [0], [1], [2]), [3, 1, 1, 5, 1]))
    net.output(*(net.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")))
    net.output(net.SpaceToDepth(x, blocksize=2), net.Trilu(x, 1), net.Trilu(x, upper=0))
    net.output(net.Pad(x, [0, 1, -1, 2, 0, 0, 2, -3], 0.5))
    for mode in ("reflect", "edge", "wrap"):
        net.output(net.Pad(x, [2, 1, 0, 3], None, [2, -1], mode=mode))
    check(tmp_path, net)


def test_gather_and_scatter(tmp_path):
    net = Net()
    x, rows = net.input((4, 5, 3)), net.input((2, 3))
    pairs = net.input((2, 2), "int64", values=[[[0, -1], [3, 2]], [[-4, 1], [2, 2]]])
    net.output(net.Gather(net.random(9, 4), pairs), net.Gather(x, pairs, axis=1))
    net.output(net.Gather(x, [[2, 0], [-1, 1]], axis=2), net.GatherND(x, pairs))
    net.output(net.GatherND(x, [[1], [0], [4], [-2]], batch_dims=1))
    net.output(net.ScatterND(x, pairs, rows), net.ScatterND(x, [[3, 1], [0, 4]], rows))
    box = np.moveaxis(np.mgrid[1:3, 2:3, 0:3], 0, -1)
    net.output(net.ScatterND(x, box, net.Unsqueeze(rows, [1])))
    table = net.Reshape(x, [-1, 6])
    net.output(net.GatherElements(table, pairs, axis=1), net.GatherElements(table, [[9, 0, -3]]))
    net.output(net.ScatterElements(table, pairs, net.random(2, 2), axis=1))
    net.output(net.ReverseSequence(x, net.input((5,), "int64", values=[[1, 4, 2, 3, 4]] * RUNS)))
    check(tmp_path, net)


def test_reductions_and_norms(tmp_path):
    net = Net(opset=21)
    x = net.input((2, 6, 3, 5))
    for kind in ("Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSumExp"):
        net.output(getattr(net, f"Reduce{kind}")(x, [0, -2], keepdims=len(kind) % 2))
    net.output(net.ReduceMean(x), net.ReduceSum(x, noop_with_empty_axes=1))
    net.output(net.ReduceLogSum(net.Exp(x), [1]), net.GlobalAveragePool(x), net.GlobalMaxPool(x))
    gain, bias, mean = (net.random(6) for _ in range(3))
    net.output(net.BatchNormalization(x, gain, bias, mean, np.abs(gain), epsilon=0.01))
    net.output(net.InstanceNormalization(x, gain, bias))
    net.output(net.GroupNormalization(x, gain, bias, num_groups=2))
    net.output(net.LayerNormalization(x, net.random(3, 5), net.random(3, 5), axis=2))
    net.output(net.LpNormalization(x, axis=1), net.LpNormalization(x, p=1))
    check(tmp_path, net)


def test_products(tmp_path):
    net = Net()
    x, q, k = net.input((3, 5)), net.input((2, 4, 5)), net.input((2, 5, 3))
    net.output(net.Gemm(x, net.random(3, 4), net.random(4), transA=1, alpha=0.5, beta=2.0))
    net.output(net.Gemm(x, x, net.random(3, 1), transB=1), net.Gemm(net.random(2, 3), x))
    net.output(net.MatMul(q, net.random(5, 7)), net.MatMul(q, net.random(5)), net.MatMul(x, k))
    net.output(net.MatMul(net.Softmax(net.MatMul(q, k)), x))
    net.output(net.Einsum(q, k, equation="bij,bjk->kbi"), net.Einsum(q, equation="bij->jb"))
    check(tmp_path, net)


@pytest.mark.parametrize("cpu", CPUS)
def test_convolutions(tmp_path, cpu):
    net = Net()
    line, image = net.input((2, 4, 11)), net.input((1, 4, 6, 7))
    net.output(net.Conv(line, net.random(5, 4, 3), net.random(5), dilations=[2], pads=[4, 0]))
    net.output(net.Conv(line, net.random(8, 1, 4), group=4, strides=[2], auto_pad="SAME_LOWER"))
    net.output(
        net.Conv(image, net.random(6, 2, 2, 3), group=2, strides=[1, 2], auto_pad="SAME_UPPER")
    )
    options = {"strides": [1, 2], "pads": [0, 1, 1, 2], "output_padding": [0, 1], "group": 2}
    net.output(net.ConvTranspose(image, net.random(4, 3, 2, 5), net.random(6), **options))
    for options in ({"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [22]}):
        net.output(net.ConvTranspose(line, net.random(4, 2, 3), strides=[2], **options))
    check(tmp_path, net, cpu)


def test_batch_norm_is_folded_into_a_convolution(tmp_path):
    net = Net()
    y = net.Conv(net.input((1, 3, 9)), net.random(5, 3, 2), net.random(5))
    statistics = [net.random(5), net.random(5), net.random(5), np.abs(net.random(5))]
    net.output(net.BatchNormalization(y, *statistics))
    assert [kind for kind in check(tmp_path, net).kinds if kind != "copy"] == ["conv"]


def test_pools(tmp_path):
    net = Net()
    x = net.input((1, 3, 7, 8))
    window = {"kernel_shape": [2, 3], "strides": [2, 2]}
    for ceil_mode, pads in itertools.product((0, 1), ([0, 0, 0, 0], [1, 1, 1, 1])):
        options = {**window, "ceil_mode": ceil_mode, "pads": pads}
        net.output(net.MaxPool(x, **options))
        net.output(*(net.AveragePool(x, count_include_pad=k, **options) for k in (0, 1)))
    net.output(net.MaxPool(x, dilations=[2, 1], **window))
    net.output(net.AveragePool(x, auto_pad="SAME_LOWER", **window))
    check(tmp_path, net)


def test_resize(tmp_path):
    net = Net()
    x = net.input((1, 2, 4, 5))
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    roundings = ("round_prefer_floor", "round_prefer_ceil", "ceil", "floor")
    for transform, rounding in zip(transforms, roundings, strict=True):
        options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
        net.output(net.Resize(x, None, [1.0, 1.0, 2.0, 1.5], **options))
        net.output(net.Resize(x, None, None, [1, 2, 3, 12], mode="linear", **options))
    net.output(net.Resize(x, None, [3.0], axes=[3]))
    check(tmp_path, net)


def test_attributes_of_opset_11(tmp_path):
    net = Net(opset=11)
    x = net.input((2, 3, 4))
    net.output(net.Squeeze(net.Unsqueeze(x, axes=[0, 2]), axes=[0]), net.ReduceSum(x, axes=[1]))
    net.output(*net.Split(x, split=[1, 3], axis=2, outputs=2), net.Softmax(x), net.LogSoftmax(x))
    check(tmp_path, net)
