"""The quick form of int8: joined matrices and direct tables, and where the fine form stays."""

import math
import re

import numpy as np
import pytest

from model_generators.onnx.net import Net
from model_generators.tflite.models import recurrent_model
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, compile_to
from tests.support.streams import frames, named_outputs, play, play_in_place, step_lstm
from tvm_rnn import ops
from tvm_rnn.arithmetic.noise import Noise
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Value
from tvm_rnn.passes.quantise.formats import Kind, Span
from tvm_rnn.passes.quantise.states import state_formats
from tvm_rnn.passes.quantise.weights import Moments, round_weights


def quantised(tmp_path, model, data, **options):
    return compile_to(tmp_path, model, quantize="int8", calibration=data, **options)


def widths(compiled):
    """Of the matrices that kernels multiply by."""
    return {int(n) for n in re.findall(r"matvec_int8_\d+x(\d+)", compiled.source.read_text())}


def methods(compiled):
    return set(re.findall(r"rnn_(?:sigmoid|tanh)_by_(\w+)\(", compiled.source.read_text()))


def precisions(compiled):
    return {layer.name: layer.precision for layer in compiled.report.accuracy.layers}


def on_stream(compiled, net, x, pairs):
    return Noise.between(play_in_place(compiled, [x])[0], play(net, {"x": x}, pairs)[0]).snr_db


def own_cell():
    """One step of a cell with a single gate, which no pattern knows."""
    net = Net()
    x, h = net.input((1, 5), name="x"), net.input((1, 11), name="h")

    def gate(state):
        driven = net.MatMul(x, net.random(5, 11, scale=0.3))
        kept = net.MatMul(state, net.random(11, 11, scale=0.3))
        return net.Add(net.Add(driven, kept), net.random(11, scale=0.2))

    f = net.Sigmoid(gate(h))
    new = net.Add(h, net.Mul(f, net.Sub(net.Tanh(gate(net.Mul(f, h))), h)))
    return named_outputs(net, y=net.MatMul(new, net.random(11, 3)), h_out=new)


@pytest.mark.parametrize(
    ("cell", "form", "options", "expected"),
    [
        ("lstm", "fused", {}, {14}),
        ("gru", "while", {"batch": 2}, {14, 9, 5}),  # its candidate needs two sums
        ("gru", "unrolled", {"reset_after": False, "stateful": True}, {14}),
    ],
)
def test_a_gate_has_one_matrix_and_one_look_up(tmp_path, cell, form, options, expected):
    model = recurrent_model(cell, form, steps=7, hidden=9, sequences=True, **options)
    x = frames(oracles.signature(model)[0][0].shape, 40)
    compiled = quantised(tmp_path, model, x, state="carry", min_snr=0)
    assert (widths(compiled), methods(compiled)) == (expected, {"table"})
    assert Noise.between(compiled.run([x])[0], oracles.litert(model, [x])[0]).snr_db > 32
    # The state lives in the joined vector, and so no step copies it there.
    loop = re.search(r"for \(int32_t t = .*?\n    }", compiled.source.read_text(), re.S)
    assert not re.search(r"memcpy|copy\d", loop[0])


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_every_instruction_set_gives_the_same_integers(tmp_path, cpu):
    model = recurrent_model("gru", "while", steps=6, hidden=(10, 6))
    data, options = frames((1, 6, 5), 12), {"quantize_io": True, "min_snr": 0}
    portable, fast = (quantised(tmp_path, model, data, cpu=c, **options) for c in (None, cpu))
    x = [np.random.default_rng(0).integers(-128, 128, (4, 1, 6, 5), np.int8)]
    assert_same(fast.run(x), portable.run(x))
    assert methods(fast) == {"table"}
    text = fast.source.read_text()
    assert "rnn_high_short_add" in text
    # A candidate's recurrent matrix reads its part of the widened, joined vector.
    assert text.count("rnn_stage_int8(") == (4 if cpu == "cortex-m4" else 0)
    assert len(set(re.findall(r"\bgru0_\w*sums\w*", text))) == 1


@pytest.mark.parametrize("state", [None, "internal"])
def test_any_cell_takes_the_quick_form_on_a_stream(tmp_path, state):
    net = own_cell()
    compiled = quantised(tmp_path, net.content(), frames((1, 5), 150), state=state)
    assert (widths(compiled), methods(compiled)) == ({16, 11}, {"table"})
    real = on_stream(compiled, net, frames((1, 5), 150, 1), {1: 1})
    assert 28 < real == pytest.approx(compiled.report.accuracy.outputs[0].snr_db, abs=3)


def test_a_streamed_layer_takes_the_quick_form(tmp_path):
    model = recurrent_model("lstm", "fused", steps=6, hidden=9, sequences=True)
    x = frames((1, 6, 5), 20)
    compiled = quantised(tmp_path, model, x, streaming=True, min_snr=0)
    assert (widths(compiled), methods(compiled)) == ({14}, {"table"})
    (got,), (wanted,) = compiled.run([x[0, 0, :, None, None]]), oracles.litert(model, [x[:1]])
    assert Noise.between(got.reshape(wanted.shape), wanted).snr_db > 30


def test_matrices_of_unlike_sizes_keep_their_own_scales(tmp_path):
    """One scale would leave the wide recurrent matrix few steps."""
    net = Net()
    x, h = net.input((1, 2), name="x"), net.input((1, 40), name="h")
    total = net.Add(net.MatMul(x, net.random(2, 40)), net.MatMul(h, net.random(40, 40, scale=0.03)))
    named_outputs(net, h_out=net.Tanh(total))
    assert widths(quantised(tmp_path, net.content(), frames((1, 2), 30), min_snr=0)) == {2, 40}


def test_a_short_loop_keeps_the_first_step_that_it_can_skip(tmp_path):
    model = recurrent_model("lstm", "while", steps=3, hidden=24)
    assert widths(quantised(tmp_path, model, frames((1, 3, 5), 10), min_snr=0)) == {5, 24}


def test_the_fine_form_is_the_next_rung(tmp_path):
    model, data = recurrent_model("lstm", "fused", steps=7, hidden=9), frames((1, 7, 5), 60)
    quick = quantised(tmp_path, model, data, min_snr=0)
    fine = quantised(tmp_path, model, data, keep_precision={"lstm0": "int8-fine"})
    assert (widths(fine), methods(fine)) == ({5, 9}, {"lines"})
    low, high = (x.report.accuracy.outputs[0].snr_db for x in (quick, fine))
    assert low + 0.5 < high
    raised = quantised(tmp_path, model, data, min_snr=low + 0.2)
    assert precisions(raised) == raised.metadata["quantization"] == {"lstm0": "int8-fine"}


def test_a_large_loss_is_not_taken_unasked(tmp_path):
    """The result is a small difference of two gates, which a table's steps would drown."""
    net = Net()
    z = net.MatMul(net.input((1, 6), name="x"), net.random(6, 7, scale=0.05))
    named_outputs(net, y=net.Sub(net.Sigmoid(z), 0.5))
    data = frames((1, 6), 60)
    quick, usual = (quantised(tmp_path, net.content(), data, min_snr=db) for db in (20, None))
    assert set(precisions(quick).values()) == {"int8"}
    assert "int8-fine" in precisions(usual).values()
    assert "to int8-fine" in usual.report.notes[-1]
    assert on_stream(usual, net, data, {}) > on_stream(quick, net, data, {}) + 6


def test_slow_state_starts_in_the_fine_form(tmp_path):
    model, data = step_lstm(forget_bias=7).content(), frames((1, 1, 4), 20)
    assert precisions(quantised(tmp_path, model, data, min_snr=0))["lstm0"] == "int8-fine"
    asked = quantised(tmp_path, model, data, min_snr=0, keep_precision={"lstm0": "int8"})
    assert precisions(asked)["lstm0"] == "int8"


@pytest.mark.parametrize("cpu", CPUS[1:2])
def test_pruned_matrices_are_joined_with_their_blocks_whole(tmp_path, cpu):
    net = Net()
    x, h = net.input((1, 12), name="x"), net.input((1, 32), name="h")

    def product(vector, width):
        kept = np.kron(net.rng.random((width // 4, 4)) < 0.25, np.ones((4, 8), "f"))
        return net.MatMul(vector, net.random(width, 32, scale=0.3) * kept)

    named_outputs(net, h_out=net.Tanh(net.Add(product(x, 12), product(h, 32))))
    data = frames((1, 12), 30)
    compiled = quantised(tmp_path, net.content(), data, cpu=cpu, min_snr=0)
    (call,) = re.findall(r"matvec_int8_\w+(?=\(\w*weights)", compiled.source.read_text())
    assert "blocks" in call
    state = np.tanh(frames((1, 32), 3))
    portable = quantised(tmp_path, net.content(), data, min_snr=0)
    assert_same(compiled.run([data[:3], state]), portable.run([data[:3], state]))


def test_a_zero_weight_stays_zero():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((30, 24)) * (rng.random((30, 24)) < 0.3)
    x = rng.standard_normal((500, 2)) @ rng.standard_normal((2, 24)) + frames((24,), 500) / 50
    assert not round_weights(weights, Moments.of(x, x)).integers[weights == 0].any()


@pytest.mark.parametrize(
    ("update", "bound"),
    [
        (lambda h, z, n, x: ops.add(h, ops.multiply(z, ops.subtract(n, h))), 1),
        (lambda h, z, n, x: ops.multiply(z, n), 1),
        (lambda h, z, n, x: ops.clamp(ops.add(ops.multiply(z, h), x), -10, 10), 10),
        (lambda h, z, n, x: ops.add(ops.multiply(z, h), n), math.inf),
        (lambda h, z, n, x: ops.add(h, ops.multiply(z, ops.subtract(x, h))), math.inf),
        # It is zero at both ends of z, and 2 between them.
        (lambda h, z, n, x: ops.multiply(ops.multiply(z, ops.subtract(z, 1.0)), 8.0), 8),
    ],
)
def test_a_state_has_room_for_all_that_its_update_can_give(update, bound):
    h, x = Value((3,), FLOAT32), Value((3,), FLOAT32)
    new = update(h, ops.sigmoid(x), ops.tanh(x), x)

    def room(initial, peak):
        held = state_formats(Span(-peak, peak), ops.State(initial, h, new))[Kind.WIDE]
        return -held.limits[0] * held.scale

    assert room(h, 0.5) == min(bound, 32)
    assert room(ops.add(x, x), 0.5) == 32  # it may start anywhere
    assert room(h, 16) == 1024
