"""Which output feeds which input: cells and delay lines prove it, and else names must agree."""

import re
import shlex

import numpy as np
import pytest

import tvm_rnn
from model_generators.onnx.net import Net
from model_generators.tflite.models import recurrent_model
from model_generators.tflite.tracer import Tracer
from tests.support.harness import compile_to
from tests.support.streams import frames, gru, named_outputs, play, step_lstm
from tvm_rnn import TvmRnnError
from tvm_rnn.cli.main import main
from tvm_rnn.driver.compiler import prepare_model
from tvm_rnn.driver.options import CompileOptions


def pairs_of(tmp_path, model, **options):
    content = model if isinstance(model, bytes) else model.content()
    compiled = compile_to(tmp_path, content, **options)
    pairs = {pair.input: pair.output for pair in compiled.report.state_pairs}
    state = compiled.metadata["state"]
    assert {p["input"]: p["output"] for p in state["pairs"] + state["internal"]} == pairs
    return pairs


@pytest.mark.parametrize(
    "names",
    [
        ("x", "state_in_0", "state_in_1", "output_0", "state_out_1", "state_out_2"),
        ("x", "c_in", "h_in", "y", "h_out", "c_out"),
        ("p", "q", "r", "s", "t", "u"),
    ],
    ids=["shifted", "swapped", "anonymous"],
)
def test_names_do_not_overrule_the_flow(tmp_path, names):
    assert pairs_of(tmp_path, step_lstm(names)) == {names[1]: names[4], names[2]: names[5]}


def test_the_header_names_the_pairs(tmp_path):
    header = (compile_to(tmp_path, step_lstm().content()).include / "tvmgen_default.h").read_text()
    assert re.findall(r"outputs->(\w+) feeds inputs->(\w+)", header) == [("hn", "h"), ("cn", "c")]
    assert "#define TVMGEN_DEFAULT_NUM_STATE_PAIRS 2\n" in header


@pytest.mark.parametrize("cell", ["fused", "custom"])
@pytest.mark.parametrize("form", ["masked", "subtracted", "mapped"])
def test_a_signal_with_the_shape_of_a_result_is_no_state(tmp_path, form, cell):
    net = Net()
    mic, ref, h = (net.input((1, 1, n), name=f"{name}_in") for name, n in SIGNALS)
    x = net.Concat(mic, ref, axis=2)
    if cell == "fused":
        hn = gru(net, x, h, 12, 9)
    else:
        hn = net.Add(net.Mul(h, 0.9), net.MatMul(x, net.random(12, 9)))
    head = net.MatMul(hn, net.random(9, 6))
    mask, level = net.Sigmoid(head), net.MatMul(hn, net.random(9, 1))
    y = {"masked": net.Mul(mask, mic), "subtracted": net.Sub(mic, head), "mapped": net.Tanh(head)}
    named_outputs(
        net, mic_out=y[form], level=level, h_out=hn, **{"mask": mask} if form == "masked" else {}
    )
    assert pairs_of(tmp_path, net, state="internal") == {"h_in": "h_out"}


SIGNALS = ("mic", 6), ("ref", 6), ("h", 9)


def test_a_delay_line_the_previous_frame_and_an_average_are_state(tmp_path):
    net = Net()
    x, a, b = net.input((1, 4), name="x"), net.input((2, 4), name="a"), net.input((1, 4), name="b")
    window, d = net.Concat(a, x, axis=0), net.input((1, 3), name="state")
    mean = net.Add(net.Mul(d, 0.9), net.MatMul(x, net.random(4, 3)))
    parts = net.Reshape(net.Concat(window, net.Sub(x, b), axis=0), [1, 16])
    y = net.MatMul(net.Concat(parts, mean, axis=1), net.random(19, 3))
    named_outputs(net, p=mean, q=x, r=net.Slice(window, [1], [3], [0]), y=y)
    assert pairs_of(tmp_path, net, state="internal") == {"a": "r", "b": "q", "state": "p"}


def test_the_caches_of_two_convolutions_go_by_where_they_are_read(tmp_path):
    net = Net()
    x, first, second = (net.input((1, 3, 1), name=n) for n in ("x", "cache_in_0", "cache_in_1"))
    a = net.Relu(net.Conv(x, net.random(3, 3, 1)))
    b = net.Relu(net.Conv(net.Concat(first, a, axis=2), net.random(3, 3, 2)))
    y = net.Conv(net.Concat(second, b, axis=2), net.random(3, 3, 2))
    named_outputs(net, y=y, cache_out_1=a, cache_out_2=b)
    assert pairs_of(tmp_path, net) == {"cache_in_0": "cache_out_1", "cache_in_1": "cache_out_2"}


@pytest.mark.parametrize("names", [("state_in_0", "state_in_1"), ("a", "b")])
def test_stacked_cells_that_no_pattern_knows_are_paired_in_order_or_asked_for(tmp_path, names):
    net = Net()
    x, states = net.input((1, 5), name="x"), []
    for name in names:
        joined = net.Concat(x, net.input((1, 5), name=name), axis=1)
        states.append(x := net.Softsign(net.MatMul(joined, net.random(10, 5))))
    named_outputs(
        net, y=net.MatMul(x, net.random(5, 2)), state_out_1=states[0], state_out_2=states[1]
    )
    if names[0] == "a":
        with pytest.raises(TvmRnnError, match="--state-pair state_out_1:"):
            pairs_of(tmp_path, net, state="internal")
    else:
        assert pairs_of(tmp_path, net) == dict(
            zip(names, ("state_out_1", "state_out_2"), strict=True)
        )


def test_the_signal_of_a_leaky_sum_is_never_taken_for_its_state(tmp_path):
    def leaky(name):
        net = Net()
        total = net.Add(net.Mul(net.input((3,), name=name), 0.9), net.input((3,), name="x"))
        return named_outputs(net, y=net.Mul(total, 2.0), next_level=total)

    assert pairs_of(tmp_path, leaky("level")) == {"level": "next_level"}
    with pytest.raises(TvmRnnError, match="--state-pair next_level:a"):
        pairs_of(tmp_path, leaky("a"), state="internal")


def test_the_tail_of_an_overlap_add_is_state(tmp_path):
    net = Net()
    x, last, tail = (net.input((1, 4), name=n) for n in ("wav_in", "cache_in_0", "cache_in_1"))
    frame = net.MatMul(net.Concat(last, x, axis=1), net.random(8, 8))
    y = net.Add(net.Slice(frame, [0], [4], [1]), tail)
    named_outputs(net, wav_out=y, cache_out_0=x, cache_out_1=net.Slice(frame, [4], [8], [1]))
    assert pairs_of(tmp_path, net, state="internal") == {
        "cache_in_0": "cache_out_0",
        "cache_in_1": "cache_out_1",
    }


def head(net, x, width=4):
    return net.Sigmoid(net.MatMul(x, net.random(width, 1)))


def dc_blocker(net, x, state):
    y = net.Add(x, state)
    return y, net.Sub(net.Mul(y, 0.9), x)


def biquad(net, x, first, second):
    y = net.Add(net.Mul(x, 0.3), first)
    next_first = net.Add(net.Sub(net.Mul(x, 0.2), net.Mul(y, -0.5)), second)
    return y, next_first, net.Sub(net.Mul(x, 0.1), net.Mul(y, 0.25))


def direct_biquad(net, x, first, second):
    w = net.Sub(net.Add(x, net.Mul(first, 0.5)), net.Mul(second, 0.25))
    return net.Add(net.Add(net.Mul(w, 0.3), net.Mul(first, 0.2)), net.Mul(second, 0.1)), w, first


def overlap_add(net, x, tail):
    return net.Add(net.MatMul(x, net.random(4, 4)), tail), net.MatMul(x, net.random(4, 4))


def delta(net, x, previous):
    features = net.Tanh(net.MatMul(x, net.random(4, 4)))
    return net.Sub(features, previous), features


def two_frames(net, x, first, second):
    return net.MatMul(net.Concat(second, first, x, axis=1), net.random(12, 4)), x, first


def filter_net(body, inputs, outputs, has_head=True):
    net = Net()
    results = body(net, *(net.input((1, 4), name=name) for name in inputs))
    named_outputs(net, **dict(zip(outputs, results, strict=True)))
    return named_outputs(net, vad=head(net, results[0])) if has_head else net


FILTERS = [
    (dc_blocker, ["state"]),
    (dc_blocker, ["dc"]),
    (biquad, ["z1", "z2"]),
    (biquad, ["near", "far"]),
    (direct_biquad, ["w1", "w2"]),
    (overlap_add, ["tail"]),
    (delta, ["prev"]),
    (two_frames, ["prev1", "prev2"]),
]


@pytest.mark.parametrize("has_head", [False, True])
@pytest.mark.parametrize("signal", [("x", "y"), ("audio_in", "audio_out")], ids=["x", "audio"])
@pytest.mark.parametrize(("body", "states"), FILTERS)
def test_like_names_choose_among_the_outputs_of_a_filter(tmp_path, body, states, signal, has_head):
    pairs = {f"{name}_in": f"{name}_out" for name in states}
    net = filter_net(body, [signal[0], *pairs], [signal[1], *pairs.values()], has_head)
    assert found(tmp_path, net) == (pairs, {})


@pytest.mark.parametrize(("body", "states"), [FILTERS[k] for k in (2, 6, 7)])
def test_a_filter_plays_a_recording(tmp_path, body, states):
    inputs, outputs = ([f"{name}_{end}" for name in states] for end in ("in", "out"))
    net, x = filter_net(body, ["x", *inputs], ["y", *outputs]), frames((1, 4), 9)
    expected = play(net, {"x": x}, {k + 1: k + 1 for k in range(len(states))})
    y, vad = compile_to(tmp_path, net.content(), state="internal").run([x])
    np.testing.assert_allclose(y, expected[0], atol=1e-5)
    np.testing.assert_allclose(vad, expected[-1], atol=1e-5)


def found(tmp_path, net):
    """The pairs and the doubts, by name."""
    (tmp_path / "m.onnx").write_bytes(net.content())
    model = prepare_model(tmp_path / "m.onnx", CompileOptions()).model
    inputs, outputs = ([port.name for port in each] for each in (model.inputs, model.outputs))
    doubts = {inputs[i]: [outputs[o] for o in each] for i, each in model.doubts.items()}
    return {inputs[i]: outputs[o] for i, o in model.pairs.items()}, doubts


@pytest.mark.parametrize("body", [dc_blocker, overlap_add, delta])
@pytest.mark.parametrize("name", ["state", "b"])
def test_without_like_names_a_filter_is_in_doubt(tmp_path, body, name):
    pairs, doubts = found(tmp_path, filter_net(body, ["a", name], ["p", "q"]))
    assert not pairs
    assert name in doubts


def test_the_first_question_about_a_delay_line_has_the_right_answer(tmp_path):
    net = filter_net(two_frames, ["x", "prev1", "prev2"], ["p", "q", "r"])
    with pytest.raises(TvmRnnError, match="compile with --state-pair q:prev1"):
        pairs_of(tmp_path, net, state="internal")
    stated = {"state": "internal", "state_pairs": [("q", "prev1")]}
    assert pairs_of(tmp_path, net, **stated) == {"prev1": "q", "prev2": "r"}


def test_names_that_the_flow_contradicts_are_a_doubt(tmp_path):
    def stacked(net, x, first, second):
        a = net.Add(net.Mul(first, 0.9), net.MatMul(x, net.random(4, 4)))
        return net.Add(net.Mul(second, 0.8), net.MatMul(a, net.random(4, 4))), a

    net = filter_net(stacked, ["x", "state_in_0", "state_in_1"], ["state_out_0", "state_out_1"])
    pairs, doubts = found(tmp_path, net)
    assert not pairs
    assert "state_out_1" in doubts["state_in_0"]
    assert "state_out_0" in doubts["state_in_1"]


@pytest.mark.parametrize(
    "names", [("mic", "clean"), ("mic_in", "mic_out"), ("near_in", "near_out"), ("a", "p")]
)
def test_a_signal_from_which_an_estimate_is_taken_is_no_state(tmp_path, names):
    net = Net()
    shapes = (names[0], 6), ("far", 5), ("h_in", 9)
    mic, far, h = (net.input((1, 1, n), name=name) for name, n in shapes)
    hn = gru(net, far, h, 5, 9)
    clean = net.Sub(mic, net.MatMul(hn, net.random(9, 6)))
    named_outputs(net, **{names[1]: clean}, vad=head(net, clean, 6), h_out=hn)
    assert found(tmp_path, net) == ({"h_in": "h_out"}, {names[0]: [names[1]]})


@pytest.mark.parametrize("form", ["joined", "added", "residual"])
def test_one_of_two_sensors_is_no_state(tmp_path, form):
    net = Net()
    accel, gyro = net.input((1, 6), name="accel"), net.input((1, 3), name="gyro")
    joined = net.MatMul(net.Concat(accel, gyro, axis=1), net.random(9, 6))
    added = net.Add(net.MatMul(accel, net.random(6, 6)), net.MatMul(gyro, net.random(3, 6)))
    forms = {
        "joined": net.Relu(joined),
        "added": net.Tanh(added),
        "residual": net.Add(accel, joined),
    }
    named_outputs(net, scores=head(net, forms[form], 6), embedding=forms[form])
    assert found(tmp_path, net) == ({}, {"accel": ["embedding"]})


def test_an_lstm_that_no_pattern_knows_needs_no_names(tmp_path):
    net = Net()
    x, h, c = (net.input((1, n), name=name) for name, n in (("a", 3), ("b", 5), ("d", 5)))
    i, f, g, o = (
        net.Softsign(net.MatMul(net.Concat(x, h, axis=1), net.random(8, 5))) for _ in range(4)
    )
    cn = net.Add(net.Mul(f, c), net.Mul(i, g))
    hn = net.Mul(o, net.Softsign(cn))
    named_outputs(net, p=head(net, hn, 5), q=cn, r=hn)
    assert found(tmp_path, net) == ({"b": "r", "d": "q"}, {})


def test_the_initial_state_of_an_rnn_operator_needs_no_name(tmp_path):
    net = Net()
    x, h = net.input((1, 1, 3), name="a"), net.input((1, 1, 5), name="b")
    weights = net.random(1, 5, 3), net.random(1, 5, 5)
    hn = net.RNN(x, *weights, "", "", h, hidden_size=5, outputs=2)[1]
    assert found(tmp_path, named_outputs(net, p=head(net, hn, 5), q=hn)) == ({"b": "q"}, {})


def test_a_layer_that_gives_back_only_part_of_its_state_has_none_to_feed(tmp_path):
    net = step_lstm()
    del net.outputs[2]
    assert pairs_of(tmp_path, net) == {}


def test_of_two_outputs_with_the_same_numbers_the_result_stays(tmp_path):
    net = Net()
    x, other, h = (net.input((1, 1, 5), name=name) for name in "abd")
    weights = net.random(1, 15, 5), net.random(1, 15, 5)
    y, hn = net.GRU(net.Add(x, other), *weights, "", "", h, hidden_size=5, outputs=2)
    assert pairs_of(tmp_path, named_outputs(net, p=y, q=hn), state="internal") == {"d": "q"}


def test_a_cell_that_keeps_its_own_state_takes_none_from_an_input(tmp_path):
    graph, rng = Tracer(), np.random.default_rng(0)
    x, gain = (graph.input(name, np.ones((1, 1, n))) for name, n in (("x", 6), ("gain", 1)))
    vectors = x, graph.read("h", np.zeros((1, 6)))
    sums = (graph.dense(each, graph.constant(rng.normal(size=(6, 6)))) for each in vectors)
    h = graph.unary("TANH", graph.binary("ADD", *sums))
    graph.assign("h", h)
    model = graph.serialise([h, graph.binary("MUL", h, gain)], graph.inputs)
    assert pairs_of(tmp_path, model, state="internal") == {}


def test_a_model_without_recurrence_has_no_state_and_no_doubt(tmp_path):
    net = Net()
    net.output(net.Add(net.input((2, 3), name="a"), net.input((2, 3), name="c")))
    assert pairs_of(tmp_path, net, state="internal") == {}


def test_a_name_breaks_the_tie_between_input_and_state_of_one_size(tmp_path):
    model = recurrent_model("lstm", "cell", inputs=7, head=3)
    assert pairs_of(tmp_path, model) == {"h0": "next_h0", "c0": "next_c0"}


def test_real_doubt_is_refused_with_the_flag_to_type(tmp_path, capsys):
    net = Net()
    a, b = net.input((1, 6), name="a:0"), net.input((1, 6), name="b b")
    h = net.Tanh(net.Add(net.MatMul(a, net.random(6, 6)), net.MatMul(b, net.random(6, 6))))
    named_outputs(net, y=net.MatMul(h, net.random(6, 2)), z=h)
    (tmp_path / "m.onnx").write_bytes(net.content())
    command = ["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.tar")]
    assert main(command) == 4
    advice = re.search(r"If it is, compile with (.*); if not, with (.*)", capsys.readouterr().err)
    assert not (tmp_path / "m.tar").exists()
    assert main([*command, *shlex.split(advice[1])]) == 0
    assert "'z' feeds 'a:0'" in capsys.readouterr().out
    assert main([*command, *shlex.split(advice[2]), "--state", "internal"]) == 4
    assert "--state-pair 'z:b b'" in capsys.readouterr().err


def doubtful():
    net = Net()
    x, a = net.input((1, 4), name="x"), net.input((1, 4), name="a")
    return named_outputs(net, p=net.Tanh(net.Add(x, a)), q=net.Sigmoid(net.Mul(x, a))).content()


def test_a_doubt_without_a_cell_is_refused_by_whatever_needs_the_answer(tmp_path):
    given, question = {"x": frames((1, 4), 9)}, "--state-pair p:a or --state-pair q:a"
    archive = compile_to(tmp_path, doubtful()).archive
    with pytest.raises(TvmRnnError, match=question):
        tvm_rnn.run_archive(archive, given)
    with pytest.raises(TvmRnnError, match=question):
        compile_to(tmp_path, doubtful(), quantize="int8", calibration=given)
    with pytest.raises(TvmRnnError, match="--state-pair p:x"):
        compile_to(tmp_path, doubtful(), state="internal")
    result = tvm_rnn.run_archive(archive, given, fill_mode="zeros")
    np.testing.assert_allclose(result.outputs["output_0"], np.tanh(given["x"]), atol=1e-6)
    assert pairs_of(tmp_path, doubtful(), state="internal", state_pairs=[("q", "a")]) == {"a": "q"}


def test_the_user_has_the_last_word(tmp_path):
    stated = [("none", "h"), ("output_1", "c")]
    assert pairs_of(tmp_path, step_lstm(), state_pairs=stated) == {"c": "hn"}


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ([("h", "hn")], "is not OUTPUT:INPUT. The outputs are 'y', 'hn', 'cn'"),
        ([("y", "h")], r"feeds float32 \(1, 1, 3\) to float32 \(1, 1, 12\)"),
        ([("hn", "h"), ("hn", "c")], "is in another pair"),
        ([("hn", "h"), ("none", "h")], "is in another pair"),
    ],
)
def test_a_stated_pair_that_cannot_hold_is_refused(tmp_path, stated, message):
    with pytest.raises(TvmRnnError, match=message):
        compile_to(tmp_path, step_lstm().content(), state_pairs=stated)
