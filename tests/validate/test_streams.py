"""`validate` plays a recording, can fail on any output, and explains a wrong reference."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

import tvm_rnn
from model_generators.onnx.net import Net
from model_generators.tflite.models import recurrent_model
from model_generators.tflite.quantise import quantise
from model_generators.tflite.tracer import Tracer
from tests.support import oracles
from tests.support.harness import compile_to
from tests.support.streams import frames, gru, named_outputs, play, step_lstm
from tvm_rnn import TvmRnnError, validate_model
from tvm_rnn.cli.main import main
from tvm_rnn.driver.compiler import write_archive
from tvm_rnn.validate import validate

PAIRS, GIVEN = {1: 1, 2: 2}, {"x": frames((1, 1, 4), 40)}
INT8 = {"quantize": "int8", "calibration": frames((1, 1, 4), 120, 1)}


def saved(directory, model, name="model"):
    (directory / name).write_bytes(model if isinstance(model, bytes) else model.content())
    return str(directory / name)


@pytest.mark.parametrize("state", [None, "internal"])
def test_both_sides_feed_back_their_own_state(tmp_path, state):
    result = validate_model(saved(tmp_path, step_lstm()), GIVEN, state=state)
    assert (result.passed, len(result.outputs)) == (True, 1 if state else 3)
    wanted = play(step_lstm(), GIVEN, PAIRS)[0]
    np.testing.assert_allclose(result.run.outputs["output_0"], wanted, atol=1e-5)


def test_an_error_that_only_builds_up_fails_and_shows_as_drift(tmp_path, monkeypatch, capsys):
    def integrator(leak):
        net = Net()
        total = net.Add(net.Mul(net.input((3,), name="s"), leak), net.input((3,), name="x"))
        return saved(tmp_path, named_outputs(net, y=net.Mul(total, 2.0), s_out=total), str(leak))

    monkeypatch.setattr(
        validate, "write_archive", lambda _, *a: write_archive(integrator(0.9999), *a)
    )
    np.savez(tmp_path / "in.npz", x=np.abs(frames((3,), 80)))
    assert main(["validate", integrator(1.0), "-i", str(tmp_path / "in.npz")]) == 3
    printed = capsys.readouterr().out
    assert int(re.search(r"WRONG, first in invocation (\d+)", printed)[1]) > 20
    drift = [float(error) for error in re.findall(r"\d+ to \d+ +(\S+)", printed)]
    assert (len(drift), drift) == (8, sorted(drift))
    assert drift[-1] > 20 * drift[0]


def test_a_model_that_magnifies_rounding_passes_and_still_can_fail(tmp_path, monkeypatch):
    def chaotic(offset):
        net = Net()
        x, h = net.input((1, 3), name="x"), net.input((1, 30), name="h")
        total = net.Add(
            net.MatMul(x, net.random(3, 30)), net.MatMul(h, net.random(30, 30, scale=2))
        )
        return saved(
            tmp_path, named_outputs(net, h_out=net.Tanh(net.Add(total, offset))), str(offset)
        )

    given = {"x": frames((1, 3), 60)}
    result = validate_model(chaotic(0.1), given)
    assert (result.passed, "magnifies rounding" in result.notes[0]) == (True, True)
    monkeypatch.setattr(validate, "write_archive", lambda _, *a: write_archive(chaotic(0.102), *a))
    assert validate_model(chaotic(0.1), given).outputs[0].first_wrong == 0


@pytest.mark.parametrize("options", [{}, INT8], ids=["float", "quantised"])
def test_tiny_outputs_fail_against_their_negation(tmp_path, options):
    net = step_lstm(gain=1e-6)
    y, path = play(net, GIVEN, PAIRS)[0], saved(tmp_path, net)
    assert validate_model(path, GIVEN, expected={"y": y}, **options).passed
    assert not validate_model(path, GIVEN, expected={"y": -y}, **options).passed


@pytest.mark.parametrize("options", [{}, INT8], ids=["float", "quantised"])
def test_wrong_state_fails(tmp_path, options):
    y, h, c = play(step_lstm(), GIVEN, PAIRS)
    expected = {"y": y, "hn": h, "cn": 1.5 * c}
    result = validate_model(saved(tmp_path, step_lstm()), GIVEN, expected=expected, **options)
    assert [o.first_wrong is None and not o.too_noisy for o in result.outputs] == [
        True,
        True,
        False,
    ]


def test_stated_state_under_a_wrong_name_is_not_passed_over(tmp_path):
    y, h, _ = play(step_lstm(), GIVEN, PAIRS)
    with pytest.raises(TvmRnnError, match="'h_n' is named after no output"):
        validate_model(saved(tmp_path, step_lstm()), GIVEN, expected={"y": y, "h_n": h})


def test_the_tolerance_applies_to_a_quantised_model(tmp_path):
    path = saved(tmp_path, step_lstm())
    loose = validate_model(path, GIVEN, tolerance=0.5, **INT8)
    assert (loose.passed, loose.outputs[0].max_error > 1e-4) == (True, True)
    tight = validate_model(path, GIVEN, tolerance=1e-4, **INT8)
    assert (tight.passed, "that of quantising" in tight.notes[-1]) == (False, True)


def test_min_snr_applies_to_any_model(tmp_path):
    path, quiet = saved(tmp_path, step_lstm()), {"x": 1e-3 * GIVEN["x"]}
    assert validate_model(path, GIVEN, min_snr=80).passed
    assert validate_model(path, GIVEN, min_snr=200).outputs[0].too_noisy
    assert validate_model(path, min_snr=42, **INT8).passed
    noisy = {"y": play(step_lstm(), quiet, PAIRS)[0] * 1.03}
    assert validate_model(path, quiet, expected=noisy, **INT8).passed
    assert not validate_model(path, quiet, expected=noisy, min_snr=35, **INT8).passed


@pytest.mark.parametrize("integer_ports", [False, True])
def test_saturated_tensors_are_named(tmp_path, integer_ports):
    path, options = saved(tmp_path, step_lstm()), {**INT8, "quantize_io": integer_ports}
    assert validate_model(path, {"x": 0.5 * GIVEN["x"]}, **options).saturated == ()
    loud = validate_model(path, {"x": 20 * GIVEN["x"]}, **options)
    assert (loud.passed, loud.saturated[0].tensor) == (False, "input 'x'")
    assert loud.saturated[0].share == pytest.approx(
        np.mean(np.abs(20 * GIVEN["x"]) > 3.5), abs=0.05
    )


def test_a_relu_is_no_saturation_but_a_range_that_is_passed_is(tmp_path):
    net = Net()
    hidden = net.Relu(net.MatMul(net.input((1, 16), name="x"), np.ones((16, 3), "f")))
    net.output(net.MatMul(hidden, net.random(3, 2)))
    options = {"quantize": "int8", "calibration": frames((1, 16), 60)}
    assert (
        validate_model(
            saved(tmp_path, net), {"x": -np.ones((1, 16))}, min_snr=0, **options
        ).saturated
        == ()
    )
    result = validate_model(saved(tmp_path, net), {"x": 2 * np.ones((1, 16))}, **options)
    assert [(each.tensor, each.share) for each in result.saturated] == [("maximum in dense0", 1)]


def test_detectors_that_never_fire_do_not_agree(tmp_path, capsys):
    net = Net()
    net.output(net.Sigmoid(net.Sub(net.MatMul(net.input((1, 4), name="x"), net.random(4, 1)), 9.0)))
    np.save(tmp_path / "x.npy", frames((1, 4), 30))
    flags = ["--quantize=int16x8", f"--calibration={tmp_path}/x.npy"]
    assert main(["validate", saved(tmp_path, net), *flags]) == 0
    printed = capsys.readouterr().out
    assert len(re.findall(r"dB +untested: the decision never changes", printed)) == 2


def behind_a_log(shift):
    net = Net()
    x = net.Log(net.Sub(net.input((6, 1, 4), name="x"), shift))
    net.output(net.MatMul(gru(net, x, "", 4, 5), net.random(5, 3)))
    return net


def test_made_up_inputs_that_give_nan_are_made_again_or_explained(tmp_path):
    result = validate_model(saved(tmp_path, behind_a_log(0.0)))
    assert (result.passed, "Positive ones were used" in result.notes[0]) == (True, True)
    assert np.isfinite(result.run.outputs["output_0"]).all()
    with pytest.raises(TvmRnnError, match="ONNX Runtime itself meets NaN in invocation 0"):
        validate_model(saved(tmp_path, behind_a_log(5.0)))


def test_a_sigmoid_far_in_its_tail_passes(tmp_path):
    net = Net()
    net.output(net.Sigmoid(net.Sub(net.input((8,), name="x"), 16.0)))
    assert validate_model(saved(tmp_path, net)).passed


def test_large_bytes_do_not_saturate_in_the_reference(tmp_path):
    net = Net()
    x, scale, zero_point = net.DynamicQuantizeLinear(net.input((1, 16), name="x"), outputs=3)
    sums = net.MatMulInteger(x, np.full((16, 3), 127, np.int8), zero_point, np.int8(0))
    net.output(net.Mul(net.Cast(sums, to=TensorProto.FLOAT), scale))
    result = validate_model(saved(tmp_path, net), {"x": np.ones((1, 16))})
    assert (result.passed, result.run.outputs["output_0"][0, 0, 0]) == (
        True,
        pytest.approx(16 * 127),
    )


def bidirectional_int8():
    """As Keras' converter leaves it: both layers write on the scale of the join."""
    graph, rng = Tracer(), np.random.default_rng(0)
    x, halves = graph.input("x", rng.uniform(-2, 2, (40, 1, 6, 5))), []
    for gain in (0.1, 0.6):
        arrays = (gain * rng.standard_normal(shape) for shape in ((28, 5), (28, 7), 28))
        halves.append(graph.fused_lstm(graph.reverse(x, 1) if halves else x, *arrays, False, 10.0))
    y = graph.pack(halves)
    original = graph.serialise([y], graph.inputs)
    quantise(graph, "int8", True, ())
    hidden = [op.inputs[18] for op in graph.operators if "LSTM" in op.name]
    for state, half in zip(hidden, halves, strict=True):
        values = graph.samples[half]
        state.scale = float(np.abs(values).max() / 120)
        state.zero_point = 0
    for op in (op for op in graph.operators if "LSTM" in op.name):
        op.intermediates[-1].scale, op.intermediates[-1].zero_point = op.inputs[18].scale, 0
    return original, graph.serialise([y], graph.inputs)


def test_a_runtime_that_ignores_a_scale_is_named_and_the_model_passes(tmp_path):
    original, model = bidirectional_int8()
    ((x,), (y,)), (data,) = oracles.signature(model), oracles.random_inputs(model, 1)
    (right,) = oracles.litert(original, [((data - float(x.zero_point)) * x.scale).astype("f")])
    ours, theirs = compile_to(tmp_path, model).run([data])[0], oracles.tflm(model, [data])[0]
    errors = [np.abs(q - (right / y.scale + y.zero_point)).max() for q in (ours, theirs)]
    assert errors[0] < 6 < 20 < errors[1]
    result = validate_model(saved(tmp_path, model))
    assert (result.passed, result.outputs[0].tolerance) == (True, 0)
    assert "ignore a change of scale in UNIDIRECTIONAL_SEQUENCE_LSTM" in result.notes[0]


def test_a_loop_that_the_first_runtime_gets_wrong_is_left_to_the_second():
    """An int8 GRU with random weights that returns its sequence, from TensorFlow 2.12."""
    result = validate_model(Path(__file__).parents[1] / "fixtures/while_int8_sequence.tflite")
    assert (result.passed, result.reference) == (True, "LiteRT")
    assert "mishandles a WHILE" in result.notes[0]


@pytest.mark.parametrize("state", [None, "internal"])
def test_integer_state_with_two_scales_stays_exact(tmp_path, state):
    options = {"steps": 1, "head": 3, "initial_state": True, "return_state": True}
    result = validate_model(
        saved(tmp_path, recurrent_model("gru", dtype="int8", **options)), state=state
    )
    assert (result.passed, result.invocations, result.outputs[0].tolerance) == (True, 32, 0)


def test_data_for_state_that_the_model_keeps_are_refused(tmp_path):
    with pytest.raises(tvm_rnn.TvmRnnError, match="'h' is state that the model keeps itself"):
        validate_model(saved(tmp_path, step_lstm()), {"h": np.zeros((1, 1, 12))}, state="internal")
