"""Nothing large hides a wrong result from `validate`, and float rounding fails no right one."""

import numpy as np
import pytest
from onnx import TensorProto

from model_generators.onnx.net import Net
from model_generators.tflite.builder import Tensor
from model_generators.tflite.tracer import Tracer
from tests.support.streams import frames, named_outputs, play, step_lstm
from tests.validate.test_streams import GIVEN, PAIRS, saved
from tvm_rnn import TvmRnnError, validate_model
from tvm_rnn.driver.compiler import write_archive
from tvm_rnn.validate import validate

X = {"x": frames((1, 6), 40)}
INT8 = {"quantize": "int8", "calibration": frames((1, 6), 200, 1)}
BOTH = pytest.mark.parametrize("options", [{}, INT8], ids=["float", "quantised"])


def logits(offsets=0.0):
    net = Net()
    product = net.MatMul(net.input((1, 6), name="x"), net.random(6, 5))
    return named_outputs(net, y=net.Add(product, np.asarray(offsets, "f")))


def behind_bytes(classes):
    """Dynamically quantised, so that its arithmetic is only promised to 2%."""
    net = Net()
    x, scale, zero_point = net.DynamicQuantizeLinear(net.input((1, 6), name="x"), outputs=3)
    weights = net.rng.integers(-60, 60, (6, classes), np.int8)
    sums = net.Cast(net.MatMulInteger(x, weights, zero_point, np.int8(0)), to=TensorProto.FLOAT)
    return net, net.Mul(sums, scale)


@pytest.mark.parametrize("classes", [4, 300])
def test_a_label_that_is_one_off_fails(tmp_path, classes):
    net, scores = behind_bytes(classes)
    net.output(net.ArgMax(scores, axis=1), dtype="int64")
    path, (y,) = saved(tmp_path, net), play(net, X, {})
    assert validate_model(path, X).passed
    y[7] += 1
    assert validate_model(path, X, expected={"output_0": y}).outputs[0].first_wrong == 7


def test_the_noise_of_labels_is_the_share_that_differs(tmp_path):
    net = Net()
    net.output(
        net.Add(net.ArgMax(net.input((1, 6), name="x"), axis=1), np.int64(100)), dtype="int64"
    )
    (y,) = play(net, X, {})
    y[:4] += 1
    result = validate_model(saved(tmp_path, net), X, expected={"output_0": y}, **INT8)
    assert (result.passed, result.outputs[0].snr_db) == (False, pytest.approx(10))


def test_an_integer_that_is_a_rounded_amount_may_be_one_off(tmp_path):
    net, scores = behind_bytes(4)
    net.output(net.Cast(scores, to=TensorProto.INT16), dtype="int16")
    (y,) = play(net, X, {})
    assert validate_model(saved(tmp_path, net), X, expected={"output_0": y + 1}).passed


@BOTH
@pytest.mark.parametrize(("rows", "value"), [(np.s_[3], np.nan), (np.s_[:], np.inf)])
def test_stated_outputs_that_are_not_finite_fail(tmp_path, options, rows, value):
    (y,) = play(logits(), X, {})
    y[rows] = value
    result = validate_model(saved(tmp_path, logits()), X, expected={"y": y}, **options)
    assert result.outputs[0].first_wrong == np.arange(40)[rows].min()


def test_stated_outputs_of_nothing_but_nan_are_refused(tmp_path):
    expected = {"y": np.full((40, 1, 5), np.nan, "f")}
    with pytest.raises(TvmRnnError, match="nothing to compare with"):
        validate_model(saved(tmp_path, logits()), X, expected=expected, **INT8)


@pytest.mark.parametrize("integer_ports", [False, True])
def test_a_class_that_is_masked_by_infinity_passes(tmp_path, integer_ports):
    path = saved(tmp_path, logits([0, 0, -np.inf, 0, 0]))
    assert validate_model(path, X, quantize_io=integer_ports, **INT8).passed


@BOTH
@pytest.mark.parametrize("mask", [-300, -1e4])
def test_a_masked_class_does_not_hide_the_others(tmp_path, options, mask):
    net = logits([0, 0, mask, 0, 0])
    path, (y,) = saved(tmp_path, net), play(net, X, {})
    assert validate_model(path, X, **options).passed
    y[..., [0, 1, 3, 4]] *= -1 if options else 1.01
    assert not validate_model(path, X, expected={"y": y}, **options).passed


@BOTH
def test_invocations_with_a_sentinel_do_not_hide_the_others(tmp_path, options):
    given = {"x": X["x"].copy()}
    given["x"][::8, :, 2] = -9999
    if options:
        options = {**options, "calibration": given, "min_snr": 20}
    path, (y,) = saved(tmp_path, logits()), play(logits(), given, {})
    assert validate_model(path, given, expected={"y": y}, **options).passed
    y[np.arange(40) % 8 > 0] *= 1.2
    assert not validate_model(path, given, expected={"y": y}, **options).passed


@pytest.mark.parametrize("names", [("y", "hn"), ("output_0", "output_1")])
def test_stated_state_that_the_model_keeps_is_refused(tmp_path, names):
    y, h, _ = play(step_lstm(), GIVEN, PAIRS)
    expected = dict(zip(names, (y, -h), strict=True))
    with pytest.raises(TvmRnnError, match=f"'{names[1]}'.*not be checked.*--state internal"):
        validate_model(saved(tmp_path, step_lstm()), GIVEN, expected=expected, state="internal")


def log_softmax(x):
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


#: How to build it, its inputs' centre and spread, and its value.
FRAGILE = {
    "log softmax": (lambda n, x: n.Log(n.Softmax(x)), 0, 60, log_softmax),
    "far log softmax": (lambda n, x: n.Log(n.Softmax(x)), 0, 900, log_softmax),
    "softplus": (lambda n, x: n.Log(n.Add(n.Exp(x), 1.0)), 0, 600, lambda x: np.logaddexp(0, x)),
    "log of 1 - sigmoid": (
        lambda n, x: n.Log(n.Sub(1.0, n.Sigmoid(x))),
        15,
        15,
        lambda x: -np.logaddexp(0, x),
    ),
    "1 - sigmoid": (lambda n, x: n.Sub(1.0, n.Sigmoid(x)), 12, 0.1, lambda x: 1 / (1 + np.exp(x))),
    "1 - tanh": (lambda n, x: n.Sub(1.0, n.Tanh(x)), 6, 0.1, lambda x: 1 - np.tanh(x)),
    "a layer behind it": (
        lambda n, x: n.MatMul(n.Sub(1.0, n.Tanh(x)), np.ones((24, 2), "f")),
        6,
        0.1,
        lambda x: (1 - np.tanh(x)) @ np.ones((24, 2)),
    ),
}


def fragile(build, gain=1.0):
    net = Net()
    net.output(net.Mul(build(net, net.input((1, 24), name="x")), gain))
    return net


@pytest.mark.parametrize("name", FRAGILE)
def test_what_float32_cannot_hold_is_explained_and_still_can_fail(tmp_path, monkeypatch, name):
    build, centre, spread, exact = FRAGILE[name]
    x, path = centre + spread * frames((1, 24), 6), saved(tmp_path, fragile(build))
    result = validate_model(path, {"x": x})
    np.testing.assert_allclose(result.run.outputs["output_0"], exact(x.astype("f8")), 0.03, 1e-5)
    assert result.passed
    assert name == "1 - sigmoid" or "in float64" in result.notes[-1]
    wrong = saved(tmp_path, fragile(build, 1.3), "wrong")
    monkeypatch.setattr(validate, "write_archive", lambda _, *a: write_archive(wrong, *a))
    assert not validate_model(path, {"x": x}).passed


def test_a_mean_that_cancels_passes(tmp_path):
    net = Net()
    y = net.Tanh(net.Add(net.input((1, 200), name="x"), 3.0))
    net.output(net.ReduceMean(net.Sub(y, net.ReduceMean(y, [1])), [1]))
    result = validate_model(saved(tmp_path, net))
    assert (result.passed, result.outputs[0].tolerance < 1e-5) == (True, True)


def test_an_overflow_in_the_reference_fails_no_quantised_model(tmp_path):
    path, x = saved(tmp_path, fragile(FRAGILE["softplus"][0])), 100 * frames((1, 24), 20)
    result = validate_model(path, quantize="int16x8", calibration=x)
    assert (result.passed, "infinity" in result.notes[0]) == (True, True)


def test_an_overflow_in_litert_is_explained_too(tmp_path):
    graph, x = Tracer(), 100 * frames((1, 7), 5)
    powers = graph.add("EXP", [graph.input("x", x)], Tensor([1, 7]))
    total = graph.add("ADD", [powers, graph.constant([1.0])], Tensor([1, 7]), activation="NONE")
    model = graph.serialise([graph.add("LOG", [total], Tensor([1, 7]))], graph.inputs)
    result = validate_model(saved(tmp_path, model), {"x": x})
    np.testing.assert_allclose(result.run.outputs["output_0"], np.logaddexp(0, x), 1e-5, 1e-30)
    assert (result.passed, "float32 overflows" in result.notes[-1]) == (True, True)
