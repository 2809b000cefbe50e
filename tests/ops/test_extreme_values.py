"""NaN and infinity do on the Arm cores what they do in portable C, which the sanitisers watch."""

import shutil

import numpy as np
import pytest

from model_generators.onnx.net import Net, onnx_runtime
from model_generators.tflite.models import recurrent_model
from tests.support.harness import CPUS, compile_to, needs_arm

STEPS, INPUTS = 3, 5
MODEL = recurrent_model("gru", "unrolled", "float32", inputs=INPUTS, hidden=7, steps=STEPS, head=3)
EXTREMES = np.float32([np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e30, 1e10, 1e-45])
needs_clang = pytest.mark.skipif(not shutil.which("clang-19"), reason="needs clang-19")
BUILDS = [
    (None, "gcc"),
    *(pytest.param(cpu, "gcc", marks=needs_arm) for cpu in ("cortex-m4", "cortex-m55")),
    pytest.param("cortex-m55", "clang", marks=[needs_arm, needs_clang]),
]


@needs_arm
@pytest.mark.parametrize("quantize", [None, "int8", "hybrid"])
def test_every_instruction_set_agrees_on_extreme_inputs(tmp_path, quantize):
    x = np.random.default_rng(0).standard_normal((len(EXTREMES), 1, STEPS, INPUTS), "float32")
    options = {"quantize": quantize, "calibration": x[:, 0].copy()} if quantize else {}
    x[:, 0, 1, 2] = EXTREMES
    (expected,) = compile_to(tmp_path, MODEL, **options).run([x])
    assert np.isfinite(expected[4:]).all()
    assert quantize or np.isnan(expected[:2]).all()
    for cpu in ("cortex-m4", "cortex-m55"):
        (got,) = compile_to(tmp_path, MODEL, cpu=cpu, **options).run([x])
        np.testing.assert_allclose(got, expected, atol=1e-4, err_msg=cpu)


@pytest.mark.parametrize(("cpu", "compiler"), BUILDS)
def test_nothing_hides_a_nan(tmp_path, cpu, compiler):
    net = Net()
    normal = EXTREMES[:-1]  # Helium takes a subnormal number for zero
    x = net.input(normal.shape, values=[normal, normal[::-1]])
    y = net.input(normal.shape, values=[np.roll(normal, 1), normal])
    net.output(net.Relu(x), net.Clip(x, -1.0, 2.0), net.Max(0.5, x), net.Min(x, y), net.Max(x, y))
    net.output(net.HardSigmoid(x), net.Sign(x), net.ThresholdedRelu(x))
    net.output(net.Sigmoid(net.Mul(x, 0.0)), net.Tanh(net.Mul(x, 0.0)))
    net.output(net.Where(net.Less(x, 0.0), 1.0, 2.0), net.Where(net.LessOrEqual(x, 0.0), 1.0, 2.0))
    got = compile_to(tmp_path, net.content(), cpu=cpu).run([*net.feeds.values()], compiler)
    np.testing.assert_allclose(got, onnx_runtime(net.content(), net.feeds))


@pytest.mark.parametrize("cpu", CPUS)
def test_an_extreme_is_nan_if_its_first_term_is(tmp_path, cpu):
    rows = np.random.default_rng(0).standard_normal((5, 13), "float32")
    rows[0, 0] = rows[1, 1] = rows[2, -1] = rows[3] = np.nan
    net = Net()
    x = net.input(rows.shape, values=[rows, rows])
    net.output(net.ReduceMax(x, [1], keepdims=0), net.ReduceMin(x, [0], keepdims=0))
    net.output(net.ArgMax(x, axis=1), dtype="int64")
    got = compile_to(tmp_path, net.content(), cpu=cpu).run([net.feeds[x]])
    np.testing.assert_array_equal(got[0][0], np.fmax.reduce(rows, 1) + 0 * rows[:, 0])
    np.testing.assert_array_equal(got[1][0], np.fmin.reduce(rows, 0) + 0 * rows[0])
    np.testing.assert_array_equal(got[2], onnx_runtime(net.content(), net.feeds)[2])
