"""State is right over a stream: in the model, in one buffer of the caller's, or fed by `run`."""

import io
import json
import tarfile

import numpy as np
import pytest

import tvm_rnn
from model_generators.onnx.net import Net
from model_generators.tflite.builder import Operator, constant
from model_generators.tflite.models import recurrent_model
from model_generators.tflite.tracer import Tracer
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, compile_to, run_c
from tests.support.streams import frames, gru, named_outputs, play, play_in_place, step_lstm
from tvm_rnn import TvmRnnError

ROWS, WIDTH = 4, 6


def random_state_machine(seed):
    """Three states, whose next values are shifted, swapped, mirrored or computed from all three."""
    net = Net(seed)
    rng = net.rng
    values = [net.input((ROWS, WIDTH), name=name) for name in ("x", "s0", "s1", "s2")]

    def shift(a, b):
        axis = int(rng.integers(2))
        length = (ROWS, WIDTH)[axis]
        start = int(rng.integers(1, length))
        return net.Slice(net.Concat(a, b, axis=axis), [start], [start + length], [axis])

    def recurrent(a, b):
        return net.Squeeze(
            gru(net, net.Unsqueeze(b, [0]), net.Unsqueeze(a, [0]), WIDTH, WIDTH), [0]
        )

    steps = [
        shift,
        shift,
        lambda a, b: shift(b, a),
        lambda a, b: shift(b, a),
        recurrent,
        lambda a, b: a,
        lambda a, b: b,
        lambda a, b: net.Slice(a, [-1], [-99], [int(rng.integers(2))], [-1]),
        lambda a, b: net.Reshape(net.Transpose(a), [ROWS, WIDTH]),
        lambda a, b: net.Add(net.Mul(a, 0.5), net.Mul(b, 0.4)),
        lambda a, b: net.Sub(b, net.ReduceMean(a, [int(rng.integers(2))])),
        lambda a, b: net.Tanh(net.Add(net.MatMul(a, net.random(WIDTH, WIDTH, scale=0.3)), b)),
        lambda a, b: net.Softmax(net.Add(a, b)),
        lambda a, b: net.ScatterND(a, np.array([[2], [0]]), net.Slice(b, [1], [3], [0])),
    ]
    updates = values[1:]
    for k in rng.permutation([0, 1, 2, *rng.integers(3, size=3)]):
        updates[k] = steps[rng.integers(len(steps))](updates[k], rng.choice(values).item())
        values.append(updates[k])
    # The old states are read last, when the new ones may all have been made.
    y = net.MatMul(net.Concat(*updates, values[0], axis=1), net.random(4 * WIDTH, WIDTH))
    y = net.Add(net.Mul(net.Tanh(y), values[1 + rng.integers(3)]), net.Add(values[0], values[2]))
    return named_outputs(net, y=y, **{f"n{k}": update for k, update in enumerate(updates)})


@pytest.mark.parametrize("seed", range(12))
def test_any_state_is_right_in_two_buffers_in_one_and_inside_the_model(tmp_path, seed):
    net, x = random_state_machine(seed), frames((ROWS, WIDTH), 6, seed)
    wanted = play(net, {"x": x}, {1: 1, 2: 2, 3: 3})
    stated = [(f"n{k}", f"s{k}") for k in range(3)]
    explicit = compile_to(tmp_path, net.content(), state_pairs=stated)
    before = [np.concatenate([np.zeros_like(y[:1]), y[:-1]]) for y in wanted[1:]]
    assert_same(explicit.run([x, *before]), wanted)
    assert_same(play_in_place(explicit, [x]), wanted)
    internal = compile_to(tmp_path, net.content(), state_pairs=stated, state="internal")
    assert_same(internal.run([x]), wanted[:1])


def cached_convolution(length=40, newest_first=False):
    net = Net()
    x, cache = net.input((1, 8, 1), name="x"), net.input((1, 8, length), name="cache")
    h = net.input((1, 1, 7), name="h")
    features = net.Relu(net.Conv(x, net.random(8, 8, 1)))
    window = net.Concat(*[cache, features][:: -1 if newest_first else 1], axis=2)
    taps = net.Concat(net.Slice(cache, [0], [1], [2]), features, axis=2)
    hn = gru(net, net.Transpose(net.Conv(taps, net.random(5, 8, 2)), perm=[2, 0, 1]), h, 5, 7)
    start = 0 if newest_first else 1
    kept = net.Slice(window, [start], [start + length], [2])
    return named_outputs(net, y=net.MatMul(hn, net.random(7, 2)), cache_out=kept, h_out=hn)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("cpu", CPUS)
def test_internal_state_leaves_the_interface_and_is_held_once(tmp_path, cpu, newest_first):
    net, x = cached_convolution(newest_first=newest_first), frames((1, 8, 1), 45)
    compiled = compile_to(tmp_path, net.content(), cpu=cpu, state="internal")
    assert_same(compiled.run([x]), play(net, {"x": x}, {1: 1, 2: 2})[:1])
    assert [[p["name"] for p in compiled.metadata[k]] for k in ("inputs", "outputs")] == [
        ["x"],
        ["y"],
    ]
    report, cache_bytes = compiled.report, 8 * 40 * 4
    assert (report.state, report.state_bytes) == ("carry", cache_bytes + 32)
    assert report.workspace_bytes < cache_bytes / 2
    assert compile_to(tmp_path, net.content(), cpu=cpu).report.workspace_bytes < cache_bytes / 2


def test_a_reset_zeroes_internal_state(tmp_path):
    main = """
        #include <string.h>
        #include "tvmgen_default.h"
        int main(void) {
            float x[4] = {1, 2, 3, 4}, y[3][3];
            struct tvmgen_default_inputs in = {x};
            for (int k = 0; k < 3; k++) {
                if (k == 2) tvmgen_default_reset();
                struct tvmgen_default_outputs out = {y[k]};
                if (tvmgen_default_run(&in, &out)) return 1;
            }
            return !memcmp(y[0], y[1], sizeof y[0]) || memcmp(y[0], y[2], sizeof y[0]);
        }
    """
    assert run_c(main, [compile_to(tmp_path, step_lstm().content(), state="internal")]) == b""


def test_outputs_that_are_all_state_stay(tmp_path):
    model, x = recurrent_model("gru", "cell"), frames((1, 5), 4)
    compiled, h, wanted = (
        compile_to(tmp_path, model, state="internal"),
        np.zeros((1, 1, 7), "f"),
        [],
    )
    for row in x:
        (h,) = oracles.litert(model, [row[None], h])
        wanted.append(h)
    assert_same(compiled.run([x]), [np.concatenate(wanted)])


def test_any_other_overlap_fails_and_writes_nothing(tmp_path):
    main = """
        #include <stdio.h>
        #include "tvmgen_default.h"
        static _Alignas(8) float m[100 + TVMGEN_DEFAULT_WORKSPACE_BYTES];
        static void attempt(int x, int h, int c, int y, int hn, int cn, int workspace) {
            for (int i = 0; i < 100; i++) m[i] = 1;
            const struct tvmgen_default_inputs in = {m + x, m + h, m + c};
            const struct tvmgen_default_outputs out = {m + y, m + hn, m + cn};
            printf("%d", (int)tvmgen_default_invoke(&in, &out, NULL, m + workspace));
            int is_written = 0;
            for (int i = 0; i < 100; i++) is_written |= m[i] != 1;
            printf(is_written ? "w " : " ");
        }
        int main(void) {
            attempt(0, 4, 16, 28, 31, 43, 56); /* side by side */
            attempt(0, 4, 16, 28, 4, 16, 56);  /* in place */
            attempt(4, 4, 4, 28, 31, 43, 56);  /* only read */
            attempt(0, 4, 16, 28, 16, 4, 56);  /* crossed */
            attempt(0, 4, 17, 30, 5, 43, 56);  /* a pair, one element apart */
            attempt(0, 4, 16, 27, 31, 43, 56); /* an input's last element */
            attempt(2, 6, 18, 0, 31, 43, 56);  /* its first */
            attempt(0, 4, 16, 28, 30, 43, 56); /* two outputs */
            attempt(0, 4, 4, 28, 4, 43, 56);   /* a pair, and a second input */
            attempt(60, 4, 16, 28, 31, 43, 56); /* the workspace */
            return 0;
        }
    """
    printed = run_c(main, [compile_to(tmp_path, step_lstm().content())])
    assert printed.split() == [b"0w"] * 3 + [b"2"] * 7


def test_run_feeds_back_the_state_that_the_data_leave_out(tmp_path):
    net, given = step_lstm(), {"x": frames((1, 1, 4), 20)}
    archive = compile_to(tmp_path, net.content()).archive
    result = tvm_rnn.run_archive(archive, given, time=True, profile=True)
    assert_same(result.outputs.values(), play(net, given, {1: 1, 2: 2}))
    given["c"] = frames((1, 1, 12), 20)
    assert_same(tvm_rnn.run_archive(archive, given).outputs.values(), play(net, given, {1: 1}))


def test_an_archive_that_names_no_pairs_gets_no_random_state(tmp_path):
    compiled, old = compile_to(tmp_path, step_lstm().content()), tmp_path / "old.tar"
    with tarfile.open(compiled.archive) as source, tarfile.open(old, "w") as target:
        for member in source:
            content = source.extractfile(member).read()
            if member.name.endswith("metadata.json"):
                metadata = json.loads(content)
                metadata["modules"]["default"]["state"] = {"mode": "none", "size": 0}
                content = json.dumps(metadata).encode()
            member.size = len(content)
            target.addfile(member, io.BytesIO(content))
    given = {"x": frames((1, 1, 4), 3)}
    with pytest.raises(TvmRnnError, match=r"no array 'h'.*compile with --state-pair hn:h"):
        tvm_rnn.run_archive(old, given)
    given |= {"h": frames((1, 1, 12), 3, 1), "c": frames((1, 1, 12), 3, 2)}
    assert_same(tvm_rnn.run_archive(old, given).outputs.values(), play(step_lstm(), given, {}))


def test_state_with_two_scales_is_converted_and_never_shared(tmp_path):
    model = recurrent_model("gru", "unrolled", "int8", steps=1, head=3, **EXPLICIT)
    (x, h), (_, hn) = oracles.signature(model)
    assert (h.scale, h.zero_point) != (hn.scale, hn.zero_point)
    data, state, wanted = oracles.random_inputs(model, 8)[0], np.full((1, 1, 7), h.zero_point), []
    for row in data:
        y, stored = oracles.tflm(model, [row[None], state.astype(np.int8)])
        state = np.rint((stored - float(hn.zero_point)) * hn.scale / h.scale) + h.zero_point
        state, wanted = np.clip(state, -128, 127), [*wanted, y[0]]
    explicit = compile_to(tmp_path, model)
    fed = tvm_rnn.run_archive(explicit.archive, {x.name: data}).outputs["output_0"]
    assert np.abs(fed - np.array(wanted, int)).max() <= 2
    assert_same(compile_to(tmp_path, model, state="internal").run([data]), [fed])
    with pytest.raises(AssertionError):
        play_in_place(explicit, [data])


EXPLICIT = {"initial_state": True, "return_state": True}


def one_by_one(oracle, model, x):
    """Each invocation from power-on."""
    return [np.concatenate([oracle(model, [row[None]])[0] for row in x])]


@pytest.mark.parametrize(("dtype", "oracle"), [("float32", oracles.litert), ("int8", oracles.tflm)])
def test_a_fused_layer_of_several_steps_starts_from_zero_unless_told(tmp_path, dtype, oracle):
    model = recurrent_model("lstm", "fused", dtype)
    (x,) = oracles.random_inputs(model)
    default, carrying = compile_to(tmp_path, model), compile_to(tmp_path, model, state="carry")
    assert_same(default.run([x]), one_by_one(oracle, model, x))
    assert_same(carrying.run([x]), oracle(model, [x]))
    assert (default.report.state, default.report.state_bytes) == ("reset", 0)


@pytest.mark.parametrize(
    "model",
    [recurrent_model("lstm", "fused", steps=1), recurrent_model("gru", "while", stateful=True)],
    ids=["one step", "variables"],
)
def test_state_that_training_carried_carries(tmp_path, model):
    (x,) = oracles.random_inputs(model)
    assert_same(compile_to(tmp_path, model).run([x]), oracles.litert(model, [x]))
    assert_same(
        compile_to(tmp_path, model, state="reset").run([x]), one_by_one(oracles.litert, model, x)
    )


def fused_stack(steps, half_state=False):
    """Fused LSTMs in a row, each on as many of the last steps as `steps` says."""
    graph, rng = Tracer(), np.random.default_rng(0)
    x = graph.input("x", rng.uniform(-1, 1, (2, 1, steps[0], 5)))
    for count in steps:
        if count < x.shape[1]:
            x = graph.pack([graph.last_step(x, 1)])
        arrays = (0.4 * rng.standard_normal(shape) for shape in ((28, x.shape[-1]), (28, 7), 28))
        x = graph.fused_lstm(x, *arrays, False, 10.0)
        for state in graph.operators[-1].inputs[18:20] if half_state else ():
            zeros = constant(np.zeros(state.shape, np.float16))
            graph.operators.insert(0, Operator("DEQUANTIZE", [zeros], [state]))
    return graph.serialise([x], graph.inputs)


def test_the_state_of_a_float16_file_carries(tmp_path):
    model, x = fused_stack([3], half_state=True), frames((1, 3, 5), 3)
    assert_same(
        compile_to(tmp_path, model, state="carry").run([x]), oracles.litert(fused_stack([3]), [x])
    )
    assert_same(compile_to(tmp_path, model).run([x]), one_by_one(oracles.litert, model, x))


def test_a_window_layer_starts_afresh_beside_a_step_layer_that_carries(tmp_path):
    model, x = fused_stack([3, 1]), frames((1, 3, 5), 4)
    compiled = compile_to(tmp_path, model)
    assert (compiled.report.state, compiled.report.state_bytes) == ("carry", 64)
    (tmp_path / "m.tflite").write_bytes(model)
    assert tvm_rnn.validate_model(tmp_path / "m.tflite", {"x": x}).passed
    carried = {"output_0": oracles.litert(model, [x])[0]}
    assert not tvm_rnn.validate_model(tmp_path / "m.tflite", {"x": x}, expected=carried).passed
