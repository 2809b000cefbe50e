"""The fused recurrent operators of TensorFlow Lite, with every option."""

import numpy as np
import pytest

import tvm_rnn
from model_generators.tflite.builder import Graph, Tensor, constant, single_operator
from model_generators.tflite.cells import random_bias, random_matrix
from model_generators.tflite.quantise import quantise, to_integers
from model_generators.tflite.tracer import Tracer
from tests.support import oracles
from tests.support.fused import BATCH, INPUTS, STEPS, UNITS, Weights, sequence
from tests.support.harness import CPUS, assert_same, check, compile_to

SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
EVERYTHING = "coupled peepholes projection norm"


@pytest.mark.parametrize(
    ("name", "features", "hybrid", "options"),
    [
        (SEQUENCE_LSTM, "coupled", False, {"activation": "RELU6", "time_major": True}),
        (SEQUENCE_LSTM, "peepholes projection", False, {"cell_clip": 0.4, "proj_clip": 0.3}),
        (SEQUENCE_LSTM, EVERYTHING, False, {}),
        (SEQUENCE_LSTM, "peepholes projection", True, {"asymmetric_quantize_inputs": True}),
        ("LSTM", "norm", False, {"activation": "RELU"}),
        ("LSTM", EVERYTHING, True, {}),
    ],
)
def test_lstm_variants(tmp_path, name, features, hybrid, options):
    source = Weights(hybrid)
    weights, state = source.lstm(features)
    norms = source.gates(source.vector, features) if "norm" in features else [None] * 4
    x = Tensor([BATCH, INPUTS]) if name == "LSTM" else sequence(INPUTS, "time_major" in options)
    y = Tensor([*x.shape[:-1], state[0].shape[-1]])
    model = single_operator(
        name, [x, *weights, *state, *norms], y, **{"activation": "TANH", **options}
    )
    compiled = check(tmp_path, model, tolerance=source.tolerance)
    assert [steps for _, _, steps in compiled.cells] == [1 if name == "LSTM" else STEPS]
    assert compiled.report.state == "carry"


def test_diagonal_recurrent_weights(tmp_path):
    source = Weights()
    weights, state = source.lstm("")
    diagonals = [source.vector() for _ in range(4)]

    def model(recurrent, **options):
        inputs = [sequence(INPUTS, False), *weights[:4], *recurrent, *weights[8:], *state]
        return single_operator(
            SEQUENCE_LSTM, inputs, sequence(UNITS, False), activation="TANH", **options
        )

    full = model([np.diag(diagonal.data) for diagonal in diagonals])
    diagonal = model(diagonals, diagonal_recurrent_tensors=True)
    check(tmp_path, diagonal, oracle=lambda _, inputs: oracles.litert(full, inputs))


#: The use of the auxiliary input, then merge_outputs, time_major and whether it is hybrid.
BOTH_WAYS = ("auxiliary", "merged", "time_major", "hybrid")


def bidirectional(name, inputs, width, merged, time_major):
    outputs = (
        [sequence(2 * width, time_major)]
        if merged
        else [sequence(width, time_major) for _ in range(2)]
    )
    options = {"activation": "TANH", "merge_outputs": merged, "time_major": time_major}
    return single_operator(name, [sequence(INPUTS, time_major), *inputs], outputs, **options)


# LiteRT is wrong where a batch-major LSTM merges its outputs.
@pytest.mark.parametrize(
    BOTH_WAYS,
    [(None, True, True, True), ("weighted", False, True, False), ("backward", False, False, False)],
)
def test_bidirectional_lstm(tmp_path, auxiliary, merged, time_major, hybrid):
    source, weighted = Weights(hybrid), auxiliary == "weighted"
    features = "peepholes projection" if weighted else ""
    (forward, first), (backward, second) = source.lstm(features), source.lstm(features)
    extra = [source.matrix(UNITS, INPUTS) if weighted else None for _ in range(8)]
    inputs = [
        *forward,
        *backward,
        *first,
        *second,
        auxiliary and sequence(INPUTS, time_major),
        *extra,
    ]
    model = bidirectional(
        "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, first[0].shape[-1], merged, time_major
    )
    compiled = check(tmp_path, model, tolerance=source.tolerance)
    assert [steps for _, _, steps in compiled.cells] == [STEPS] * 2
    assert weighted or compiled.cells == [("lstm", UNITS, STEPS)] * 2


# LiteRT crashes on a time-major hybrid RNN, and is wrong on an auxiliary input of another width.
@pytest.mark.parametrize(
    BOTH_WAYS,
    [(None, True, False, True), ("weighted", False, True, False), ("backward", True, True, False)],
)
def test_bidirectional_rnn(tmp_path, auxiliary, merged, time_major, hybrid):
    source, weighted = Weights(hybrid), auxiliary == "weighted"
    second = auxiliary and sequence(INPUTS, time_major)
    extra = [source.matrix(UNITS, INPUTS) if weighted else None for _ in range(2)]
    inputs = [*source.rnn(), *source.rnn(), second, *extra]
    model = bidirectional("BIDIRECTIONAL_SEQUENCE_RNN", inputs, UNITS, merged, time_major)
    compiled = check(tmp_path, model, tolerance=source.tolerance)
    assert [cell[1:] for cell in compiled.cells] == [(UNITS, STEPS)] * 2
    assert weighted or compiled.kinds.count("rnn") == 2


@pytest.mark.parametrize("cpu", CPUS)
def test_rnn_operators(tmp_path, cpu):
    graph, name, results = Graph(), "UNIDIRECTIONAL_SEQUENCE_RNN", []
    for hybrid, time_major, activation in ((False, False, "RELU"), (True, True, "TANH")):
        inputs = [sequence(INPUTS, time_major), *Weights(hybrid).rnn()]
        y = sequence(UNITS, time_major)
        results.append(graph.add(name, inputs, y, activation=activation, time_major=time_major))
    inputs = [Tensor([BATCH, 9]), *Weights().rnn(9)]
    results.append(graph.add("RNN", inputs, Tensor([BATCH, UNITS]), activation="TANH"))
    compiled = check(tmp_path, graph.serialise(results), cpu, tolerance=0.005)
    assert sorted(compiled.cells) == [("rnn", UNITS, steps) for steps in (1, STEPS, STEPS)]
    assert len(compiled.kernels) == (2 if cpu else 1)


def traced_lstm():
    rng, graph = np.random.default_rng(0), Tracer()
    x = graph.input("x", rng.uniform(-2, 2, (64, BATCH, STEPS, INPUTS)))
    weights = [random_matrix(rng, 4 * UNITS, columns) for columns in (INPUTS, UNITS)]
    return graph, x, graph.fused_lstm(x, *weights, random_bias(rng, 4 * UNITS), False, 0)


def test_an_int8_lstm_honours_the_scale_of_its_output(tmp_path):
    """Keras' Bidirectional gives it another scale than the state, and both runtimes go wrong."""
    graph, x, y = traced_lstm()
    real = graph.serialise(y)
    quantise(graph, "int8")
    y.scale, y.zero_point = y.scale * 1.6, y.zero_point + 25
    given = to_integers(graph.samples[x][:3], "int8", x.scale, x.zero_point)
    (expected,) = oracles.litert(
        real, [((given - float(x.zero_point)) * x.scale).astype("float32")]
    )
    compiled = compile_to(tmp_path, graph.serialise(y), state="carry")
    assert np.abs(compiled.run([given])[0] - (expected / y.scale + y.zero_point)).max() < 2
    assert compiled.cells == [("lstm", UNITS, STEPS)]


def test_an_integer_lstm_with_peepholes_is_refused(tmp_path):
    graph, _, y = traced_lstm()
    quantise(graph, "int8")
    graph.operators[0].inputs[9:12] = [constant([1] * UNITS, "int16", 0.01)] * 3
    with pytest.raises(tvm_rnn.TvmRnnError, match="an integer LSTM with peepholes"):
        compile_to(tmp_path, graph.serialise(y))


@pytest.mark.parametrize("cpu", CPUS)
def test_two_calls_of_one_step_equal_one_call_of_two(tmp_path, cpu):
    graph, x, y = traced_lstm()
    quantise(graph, "int8")
    x.zero_point = 0  # vector kernels elsewhere have had a wrong shortcut for this case
    whole = graph.serialise(y)
    (given,) = oracles.random_inputs(whole, 1)
    x.shape[1] = y.shape[1] = 1
    (steps,) = compile_to(tmp_path, graph.serialise(y), cpu=cpu).run([given.transpose(2, 1, 0, 3)])
    assert_same([steps.transpose(2, 1, 0, 3)], oracles.tflm(whole, [given]))
