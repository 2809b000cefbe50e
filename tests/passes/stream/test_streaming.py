"""`--streaming`: a step on each call gives what the window model gives."""

import numpy as np
import pytest

from model_generators.onnx.layers import layer
from model_generators.onnx.net import RUNS, Net, onnx_runtime
from model_generators.tflite.builder import Graph, Tensor, constant
from model_generators.tflite.models import recurrent_model
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, compile_to
from tvm_rnn import TvmRnnError
from tvm_rnn.arithmetic.noise import Noise


def stream(compiled, window):
    """Feed one window a step at a time, and put the outputs together again."""
    facts = compiled.report.streaming
    calls = [
        np.stack([x if axis is None else x.take([t], axis) for t in range(facts.steps)])
        for x, axis in zip(window, facts.input_axes, strict=True)
    ]
    return [
        y[-1] if o.axis is None else np.concatenate(list(y[o.first_call :: o.period]), o.axis)
        for y, o in zip(compiled.run(calls), facts.outputs, strict=True)
    ]


@pytest.mark.parametrize(
    ("cell", "form", "dtype", "options"),
    [
        ("gru", "unrolled", "float32", {"head": 3, "softmax": True}),
        ("gru", "while", "hybrid", {"sequences": True, "batch": 2, "head": 3}),
        ("gru", "unrolled", "float32", {"stateful": True, "time_major": True}),
        ("lstm", "fused", "int8", {"hidden": (6, 9)}),
        ("lstm", "while", "float32", {"initial_state": True, "return_state": True}),
        ("rnn", "unrolled", "float32", {"steps": 5, "batch": 5, "hidden": 5}),
    ],
)
def test_the_calls_of_a_window_equal_the_window(tmp_path, cell, form, dtype, options):
    model = recurrent_model(cell, form, dtype, **options)
    inputs = oracles.random_inputs(model, 1)
    expected = (oracles.tflm if dtype == "int8" else oracles.litert)(model, inputs)
    compiled = compile_to(tmp_path, model, streaming=True)
    got = stream(compiled, [x[0] for x in inputs])
    assert_same(got, [y[0] for y in expected], 2e-2 if dtype == "hybrid" else 1e-5)
    assert {(kind, steps) for kind, _, steps in compiled.cells} == {(cell, 1)}
    assert "for (int32_t t" not in compiled.source.read_text()


def gru(net, x, width):
    """From [1, channel, time] to [time, 1, 5], and its last step."""
    weights = net.random(1, 15, width, scale=0.3), net.random(1, 15, 5), net.random(1, 30)
    y, last = net.GRU(net.Transpose(x, perm=[2, 0, 1]), *weights, hidden_size=5, outputs=2)
    return net.Squeeze(y, [1]), last


def convolutions(seed, steps=31):
    net = Net(seed)
    values = np.random.default_rng(0).normal(size=(2, 1, 4, steps))
    rng, x = net.rng, net.input((1, 4, steps), name="x", values=values)
    for _ in range(2):
        size, stride, dilation = rng.integers(1, [4, 3, 3], endpoint=False).tolist()
        groups, pad = int(rng.choice([1, 4])), int(rng.integers(2)) * size * dilation
        weights = net.random(4, 4 // groups, size + 1), net.random(4)
        shape = {"strides": [stride], "dilations": [dilation], "pads": [pad, 0], "group": groups}
        y = net.Relu(net.Conv(x, *weights, **shape))
        x = net.Add(x, y) if pad and stride == 1 else y
    if rng.integers(2):
        x = net.MaxPool(x, kernel_shape=[2])
    net.output(*gru(net, x, 4))
    return net


def check_net(directory, net, cpu=None):
    compiled = compile_to(directory, net.content(), cpu=cpu, streaming=True)
    expected = [y[0] for y in onnx_runtime(net.content(), net.feeds)]
    assert_same(stream(compiled, [x[0] for x in net.feeds.values()]), expected, 1e-4)
    return compiled


@pytest.mark.parametrize("seed", range(10))
def test_causal_unpadded_strided_and_dilated_convolutions(tmp_path, seed):
    assert "history" in check_net(tmp_path, convolutions(seed)).kinds


@pytest.mark.parametrize("cpu", CPUS)
def test_a_convolution_over_time_and_frequency(tmp_path, cpu):
    net = Net()
    x = net.input((1, 1, 9, 8), name="x")
    x = net.Relu(net.Conv(x, net.random(3, 1, 3, 3), net.random(3), pads=[0, 1, 0, 1]))
    x = net.Conv(x, net.random(2, 3, 2, 3), net.random(2), pads=[1, 1, 0, 1], strides=[1, 2])
    y, _ = gru(net, net.Reshape(net.Transpose(x, perm=[0, 1, 3, 2]), [1, 8, 7]), 8)
    net.output(net.ReduceMean(y, [0]))
    compiled = check_net(tmp_path, net, cpu)
    assert [o.first_call for o in compiled.report.streaming.outputs] == [8]
    assert "index" in compiled.source.read_text()


def padded_early(between, dilation, steps, mode="constant"):
    """The padding is added before the layers in front of the convolution that needs it."""
    net, values = Net(), np.random.default_rng(0).normal(size=(2, 1, 60, 4))[:, :, :steps]
    x = net.input((1, steps, 4), name="x", values=values)
    x = net.Pad(x, [0, 2 * dilation, 0, 0, 0, 0], mode=mode)
    if between == "speaker":
        x = net.Add(x, net.input((1, 1, 4), name="speaker"))
    x = net.Sigmoid(net.Add(net.MatMul(x, net.random(4, 6)), net.random(6)))
    if between == "norm":
        x = net.Softmax(net.Erf(net.LayerNormalization(x, net.random(6), net.random(6))))
    x = net.Conv(net.Transpose(x, perm=[0, 2, 1]), net.random(3, 6, 3), dilations=[dilation])
    net.output(gru(net, x, 3)[0])
    return net


@pytest.mark.parametrize(
    ("between", "dilation", "mode"),
    [
        ("dense", 1, "constant"),
        ("dense", 2, "edge"),
        ("norm", 6, "constant"),
        ("speaker", 1, "constant"),
    ],
)
def test_padding_may_pass_through_layers_before_its_convolution(tmp_path, between, dilation, mode):
    compiled = check_net(tmp_path, padded_early(between, dilation, 19, mode))
    longer = padded_early(between, dilation, 60, mode)
    x, *others = (each[0] for each in longer.feeds.values())
    calls = [np.moveaxis(x, 1, 0)[:, :, None], *(np.stack([each] * 60) for each in others)]
    expected = onnx_runtime(longer.content(), longer.feeds)[0][0]
    assert_same([np.concatenate(list(compiled.run(calls)[0]))], [expected], 1e-4)


def test_a_long_history_is_not_moved_on_each_call(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 4, 80), name="x"), net.random(4, 4, 2), dilations=[64], pads=[64, 0])
    net.output(gru(net, x, 4)[1])
    report = check_net(tmp_path, net).report
    assert report.state_bytes > 65 * 4 * 4 > 2 * report.workspace_bytes


def test_later_calls_go_on_as_a_longer_window_would(tmp_path):
    compiled = compile_to(tmp_path, convolutions(3).content(), streaming=True)
    longer = convolutions(3, steps=70)
    x = longer.feeds["x"]
    last = compiled.run([np.moveaxis(x[0], 2, 0)[..., None]])[1][-1]
    assert_same([last], [onnx_runtime(longer.content(), longer.feeds)[1][0]], 1e-4)


@pytest.mark.parametrize("seed", [1, 2])
def test_it_combines_with_quantisation(tmp_path, seed):
    net = convolutions(seed)
    data = np.concatenate([net.feeds["x"], net.random(30, 1, 4, 31, scale=1)])
    options = {"streaming": True, "quantize": "int16x8", "calibration": data}
    compiled = compile_to(tmp_path, net.content(), **options)
    expected = onnx_runtime(net.content(), net.feeds)
    for got, wanted in zip(stream(compiled, [data[0]]), expected, strict=True):
        assert Noise.between(got, wanted[0]).snr_db > 33
    assert compiled.report.accuracy.float_operators == ()


def test_a_ring_behind_a_stride_holds_only_the_frames_that_are_read(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 4, 200), name="x"), net.random(4, 4, 2), strides=[16])
    x = net.Conv(net.Relu(x), net.random(4, 4, 3), strides=[2], pads=[2, 0])
    net.output(net.ReduceMax(gru(net, x, 4)[0], [0]))
    assert check_net(tmp_path, net).report.state_bytes < 400


def test_an_input_without_time_may_be_as_long_as_the_window(tmp_path):
    net = Net()
    x, speaker = net.input((1, 4, 9), name="x"), net.input((1, 9, 1), name="speaker")
    net.output(gru(net, net.Concat(x, net.Expand(speaker, [1, 9, 9]), axis=1), 13)[1])
    assert check_net(tmp_path, net).report.streaming.input_axes == (2, None)


def test_elementwise_operators_that_tvm_compiles(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 4, 9), name="x"), net.random(4, 4, 3))
    net.output(gru(net, net.Pow(net.Sigmoid(net.Erf(x)), np.float32(0.3)), 4)[1])
    check_net(tmp_path, net)


def test_a_loop_over_the_groups_of_a_convolution(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 4, 9), name="x"), net.random(12, 1, 3), net.random(12), group=4)
    net.output(gru(net, x, 12)[1])
    check_net(tmp_path, net)


def test_a_state_that_diverges_after_the_window_does_not_spoil_the_scales(tmp_path):
    net = Net()
    weights = net.random(1, 8, 4), 1.03 * np.eye(8, dtype="f")[None]
    x = net.input((9, 1, 4), name="x")
    net.output(net.RNN(x, *weights, hidden_size=8, activations=["Relu"], outputs=2)[1])
    data = net.random(60, 9, 1, 4, scale=1)
    options = {"streaming": True, "quantize": "int8", "calibration": data}
    compiled = compile_to(tmp_path, net.content(), **options)
    (wanted,) = onnx_runtime(net.content(), {"x": data})
    assert Noise.between(stream(compiled, [data[0]])[0], wanted[0]).snr_db > 25
    assert "reset the model after each" in compiled.report.notes[0]


def test_accuracy_is_measured_where_a_long_window_ends(tmp_path):
    net = Net()
    x = net.Conv(net.input((1, 4, 300), name="x"), net.random(4, 4, 2), strides=[50])
    net.output(net.ReduceMean(gru(net, x, 4)[0], [0]))
    data = net.random(RUNS, 1, 4, 300, scale=1)
    data[1] = data[0]  # so that it does not matter which are held out
    samples = np.repeat(data, 4, 0)
    samples[..., 10] = net.random(len(samples), 1, 4)  # they differ in a frame that is skipped
    options = {"streaming": True, "quantize": "int8", "calibration": samples}
    compiled = compile_to(tmp_path, net.content(), **options)
    got = np.stack([stream(compiled, [window])[0] for window in data])
    noise = Noise.between(got, onnx_runtime(net.content(), {"x": data})[0])
    assert compiled.report.accuracy.outputs[0].snr_db == pytest.approx(noise.snr_db, abs=0.1)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_quantised_stream_does_not_drift(tmp_path, cell):
    model = recurrent_model(cell, "while", steps=10)
    x = np.random.default_rng(0).uniform(-1, 1, (100_000, 1, 1, 5)).astype(np.float32)
    options = {"quantize": "int8", "calibration": x[:300].reshape(-1, 10, 5)}
    exact, rough = (
        compile_to(tmp_path, model, streaming=True, **o).run([x])[0] for o in ({}, options)
    )
    first, last = (
        Noise.between(rough[s], exact[s]).snr_db for s in (slice(5000), slice(-5000, None))
    )
    assert last > max(first - 1, 33)


def with_gru(ending):
    net = Net()
    net.output(ending(net, net.input((1, 4, 9), name="x")))
    return net.content()


def attention(net, x):
    h = net.Reshape(gru(net, x, 4)[0], [9, 5])
    return net.MatMul(net.Softmax(net.Transpose(net.MatMul(h, net.random(5, 1)))), h)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (layer("gru", "fused", reverse=True).content(), "gru0 cannot stream: it runs backwards"),
        (with_gru(attention), "softmax0 cannot stream: it needs the whole window"),
        (recurrent_model("gru", dtype="int8"), "gru0 .* other scales .* add --quantize"),
        (
            with_gru(lambda n, x: gru(n, n.Conv(x, n.random(4, 4, 3), pads=[1, 1]), 4)[1]),
            "conv0 cannot stream: it reads later steps .* causal padding",
        ),
        (with_gru(lambda n, x: gru(n, n.Add(x, n.random(9)), 4)[1]), "cannot stream"),
        (with_gru(lambda n, x: n.Gather(gru(n, x, 4)[0], 3)), "leaves out the last steps"),
        (
            with_gru(lambda n, x: gru(n, n.Sigmoid(n.Pad(x, [0, 0, 2, 0, 0, 0])), 4)[0]),
            "cannot stream: it gives more steps than the window has",
        ),
        (with_gru(lambda n, x: n.Tanh(x)), "no recurrent layer"),
        (
            with_gru(lambda n, x: gru(n, n.Sub(x, n.ReduceMean(x, [2])), 4)[1]),
            "gru0 cannot stream: it can start only when the window is complete",
        ),
        (
            with_gru(
                lambda n, x: gru(n, n.Conv(x, n.random(4, 4, 5), pads=[1, 1], strides=[2]), 4)[1]
            ),
            "conv0 cannot stream: it reads later steps",
        ),
    ],
    ids=[
        "reversed",
        "attention",
        "scales",
        "same",
        "positions",
        "early",
        "longer",
        "none",
        "mean",
        "axis",
    ],
)
def test_what_cannot_stream_is_refused_by_name(tmp_path, model, message):
    with pytest.raises(TvmRnnError, match=message):
        compile_to(tmp_path, model, streaming=True)


def test_a_cell_is_left_as_it_is(tmp_path):
    report = compile_to(tmp_path, recurrent_model("gru", "cell"), streaming=True).report
    assert report.streaming is None
    assert "one step at a time already" in report.notes[0]


def test_unrolled_steps_with_wide_constants(tmp_path):
    net = Net()
    ids = net.input((8, 2), "int64", name="x", values=net.rng.integers(0, 2**40, (RUNS, 8, 2)))
    table, h = net.constant(net.random(7, 3)), net.Tanh(net.Cast(net.Gather(ids, [0]), to=1))
    h = net.Reshape(h, [2, 1])
    for t in range(8):
        row = net.Gather(table, net.Mod(net.Mul(net.Gather(ids, t), 1_000_003), 7))
        h = net.Tanh(net.Add(net.Mul(h, 0.5), row))
    net.output(h)
    assert check_net(tmp_path, net).report.streaming.input_axes == (0,)


def test_a_layer_across_the_features_is_refused_for_that(tmp_path):
    net = Net()
    x = net.Transpose(gru(net, net.input((1, 4, 9), name="x"), 4)[0], perm=[2, 0, 1])
    weights = net.random(2, 9, 1), net.random(2, 9, 3)
    net.output(net.GRU(x, *weights, hidden_size=3, direction="bidirectional", outputs=2)[0])
    with pytest.raises(TvmRnnError, match="cannot stream: it runs along another axis than time"):
        compile_to(tmp_path, net.content(), streaming=True)


def test_an_integer_layer_whose_first_step_rescales_its_state(tmp_path):
    """As the converter writes a loop's zero state, with a scale of its own."""
    graph, rng, scale = Graph(), np.random.default_rng(0), 1 / 128
    x, zeros = Tensor([1, 6, 5], "int8", 0.02, 3), constant(np.zeros((1, 5), "f"))
    weights = constant(rng.integers(-127, 128, (5, 5)), "int8", 0.006)
    h = graph.add("QUANTIZE", [zeros], Tensor([1, 5], "int8", 0.01, -7))
    for row in graph.add(
        "UNPACK", [x], [Tensor([1, 5], "int8", 0.02, 3) for _ in range(6)], num=6, axis=1
    ):
        h = graph.add("DEQUANTIZE", [h], Tensor([1, 5]))
        h = graph.add("QUANTIZE", [h], Tensor([1, 5], "int8", 0.009, 5))
        h = graph.add("FULLY_CONNECTED", [h, weights, None], Tensor([1, 5], "int8", 0.03, -2))
        h = graph.add("ADD", [row, h], Tensor([1, 5], "int8", 0.04, 1))
        h = graph.add("TANH", [h], Tensor([1, 5], "int8", scale))
    model = graph.serialise(h)
    inputs = oracles.random_inputs(model, 1)
    compiled = compile_to(tmp_path, model, streaming=True)
    assert_same(stream(compiled, [inputs[0][0]]), [oracles.tflm(model, inputs)[0][0]])
    assert compiled.report.macs == 5 * 5
