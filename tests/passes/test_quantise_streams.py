"""The quantiser's figure is the one that a user gets, on new data and over a whole stream."""

import numpy as np
import pytest

from model_generators.onnx.net import Net
from tests.support.harness import Compiled, compile_to
from tests.support.streams import frames, play, play_in_place, step_lstm
from tvm_rnn import TvmRnnError
from tvm_rnn.arithmetic.noise import Noise
from tvm_rnn.cli.main import main

PAIRS = {1: 1, 2: 2}


def on_stream(compiled, net, x, pairs=PAIRS):
    """The decibels of the first output, from the C with its own state fed back."""
    got = play_in_place(compiled, [x])[0]
    return Noise.between(got, play(net, {"x": x}, pairs)[0]).snr_db


@pytest.mark.parametrize("state", [None, "internal"])
def test_slow_state_reaches_its_real_range(tmp_path, state):
    net = step_lstm(forget_bias=7)
    data, other = (frames((1, 1, 4), 1200, seed) + 0.5 for seed in (0, 1))
    compiled = compile_to(tmp_path, net.content(), quantize="int8", calibration=data, state=state)
    accuracy = compiled.report.accuracy
    assert not any(layer.raised for layer in accuracy.layers)
    assert 35 < on_stream(compiled, net, other) == pytest.approx(accuracy.outputs[0].snr_db, abs=3)


@pytest.mark.parametrize("state", [None, "internal"])
def test_recorded_state_sets_ranges_that_the_samples_alone_do_not_reach(tmp_path, state):
    net, x = step_lstm(forget_bias=7), frames((1, 1, 4), 900) + 0.5
    _, h, c = play(net, {"x": x}, PAIRS)
    data = {"x": x[1::15], "h": h[::15], "c": c[::15]}
    compiled = compile_to(
        tmp_path, net.content(), quantize="int8", calibration=data, state=state, min_snr=0
    )
    assert on_stream(compiled, net, x) > 33


def dense(width=48):
    net = Net()
    hidden = net.Relu(net.MatMul(net.input((1, width), name="x"), net.random(width, 16)))
    net.output(net.MatMul(hidden, net.random(16, 8)))
    return net


def test_the_figure_is_that_of_samples_which_set_no_scale(tmp_path):
    """Each sample is loud in its own way, so those that are held out go beyond the ranges."""
    net, data = Net(), np.eye(24, dtype="f")[:, None] + 0.01 * frames((1, 24), 24)
    gains = np.geomspace(1, 1e12, 24).astype("f")
    net.output(
        *(
            net.MatMul(net.Slice(net.Mul(x, gains), [k], [k + 1], [1]), net.random(1, 2))
            for x in [net.input((1, 24), name="x")]
            for k in range(24)
        )
    )
    compiled = compile_to(tmp_path, net.content(), quantize="int16x8", calibration=data, min_snr=0)
    accuracy = compiled.report.accuracy
    assert accuracy.invocations in (5, 6)
    assert sum(y.snr_db < 3 for y in accuracy.outputs) == accuracy.invocations


@pytest.mark.parametrize("count", [1, 7])
def test_too_few_samples_are_refused(tmp_path, count):
    with pytest.raises(TvmRnnError, match=f"holds {count} samples?, too few.*at least 8"):
        compile_to(tmp_path, dense().content(), quantize="int8", calibration=frames((1, 48), count))


@pytest.mark.parametrize(
    ("places", "value"),
    [(np.s_[17], 1000), (np.s_[[3, 80], ..., 2], -9999), (np.s_[119], 300)],
    ids=["outlier", "sentinels", "last"],
)
def test_outliers_do_not_set_the_scales(tmp_path, places, value):
    net, data = step_lstm(), frames((1, 1, 4), 120)
    data[places] = value
    compiled = compile_to(tmp_path, net.content(), quantize="int8", calibration=data)
    accuracy, numbers = compiled.report.accuracy, np.flatnonzero((data == value).any((1, 2, 3)))
    assert accuracy.outliers == tuple(numbers)
    assert ", ".join(map(str, numbers)) in compiled.report.notes[0]
    assert {layer.precision for layer in accuracy.layers} == {"int8"}
    assert on_stream(compiled, net, frames((1, 1, 4), 60, 1)) > 31


def test_an_outlier_that_the_output_follows_is_named_unless_there_is_room(tmp_path):
    net, data = dense(), frames((1, 48), 100)
    data[41] *= 30
    with pytest.raises(TvmRnnError, match=r"room for sample 41.* would leave those \d+ dB"):
        compile_to(tmp_path, net.content(), quantize="int8", calibration=data)
    compiled = compile_to(tmp_path, net.content(), quantize="int16x8", calibration=data)
    assert compiled.report.accuracy.outliers == ()
    assert min(on_stream(compiled, net, x, {}) for x in (data[:40], data[41:42])) > 30


def cancelling():
    """The result is a small difference of large inputs, which 8 bits lose."""
    net = Net()
    x = net.MatMul(net.input((1, 2), name="x"), np.array([[1, -1, 1], [-1, 1, -1]], "f"))
    net.output(net.MatMul(net.Tanh(x), net.random(3, 2)))
    return net, 30 * frames((1, 1), 80) + 0.3 * frames((1, 2), 80, 1)


def test_a_model_below_20_db_is_never_written_by_default(tmp_path, capsys):
    net, data = cancelling()
    rough = compile_to(tmp_path, net.content(), quantize="int8", calibration=data, min_snr=0)
    assert on_stream(rough, net, data, {}) < 15
    (tmp_path / "m.onnx").write_bytes(net.content())
    np.save(tmp_path / "x.npy", data)
    flags = ["--quantize=int8", f"--calibration={tmp_path}/x.npy", f"--output={tmp_path}/m.tar"]
    assert main(["compile", str(tmp_path / "m.onnx"), *flags]) == 0
    assert "Raised to reach 20 dB (--min-snr): dense0 to int16x8\n" in capsys.readouterr().out
    assert on_stream(Compiled(tmp_path / "m.tar", rough.report), net, data, {}) > 30


def test_a_gain_from_a_power_is_applied_in_float(tmp_path):
    """As in a denoiser that compresses a spectrum of a wide range."""
    net = Net()
    x = net.input((1, 16), name="x")
    compressed = net.Mul(x, net.Pow(net.Max(net.Abs(x), 1e-7), -0.7))
    net.output(net.MatMul(compressed, net.random(16, 5)))
    data = (
        frames((1, 16), 80) * 10 ** np.random.default_rng(1).uniform(-7, 2, (80, 1, 16))
    ).astype("f")
    compiled = compile_to(tmp_path, net.content(), quantize="int16x8", calibration=data)
    assert not any(layer.raised for layer in compiled.report.accuracy.layers)
    assert on_stream(compiled, net, data, {}) > 40
    assert "matvec_float32" not in compiled.source.read_text()
