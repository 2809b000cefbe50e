"""The fused recurrent operators of TensorFlow Lite, circle and TensorFlow, with every option."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tvm_rnn
from tests.support import oracles
from tests.support.builder import Graph, Tensor, constant, single_operator
from tests.support.cells import random_bias, random_matrix
from tests.support.circle import as_circle, circle_gru
from tests.support.harness import CPUS, assert_same, check, compile_to
from tests.support.models import recurrent_model
from tests.support.quantise import quantise, to_integers
from tests.support.tracer import Tracer

BATCH, STEPS, INPUTS, UNITS, PROJECTED = 2, 4, 5, 7, 6
SEQUENCE_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Weights:
    def __init__(self, hybrid=False):
        self.rng, self.hybrid = np.random.default_rng(0), hybrid
        self.tolerance = 0.01 if hybrid else 1e-5

    def stored(self, values):
        if not self.hybrid:
            return constant(values, "float32")
        scale = np.abs(values).max() / 127
        return constant(to_integers(values, "int8", scale), scale=scale)

    def matrix(self, rows, columns):
        return self.stored(random_matrix(self.rng, rows, columns))

    def vector(self, size=UNITS):
        return constant(random_bias(self.rng, size), "float32")

    def gates(self, make, features):
        return [None if gate == 0 and "coupled" in features else make() for gate in range(4)]

    def lstm(self, features, inputs=INPUTS):
        """The 17 weights of one direction, and its state."""
        width = PROJECTED if "projection" in features else UNITS
        peepholes = self.gates(lambda: self.stored(random_bias(self.rng, UNITS)), features)[:3]
        weights = [
            *self.gates(lambda: self.matrix(UNITS, inputs), features),
            *self.gates(lambda: self.matrix(UNITS, width), features),
            *(peepholes if "peepholes" in features else [None] * 3),
            *self.gates(self.vector, features),
            *([self.matrix(width, UNITS), self.vector(width)] if width != UNITS else [None] * 2),
        ]
        return weights, [Tensor([BATCH, size], variable=True) for size in (width, UNITS)]

    def rnn(self, inputs=INPUTS):
        state = Tensor([BATCH, UNITS], variable=True)
        return [self.matrix(UNITS, inputs), self.matrix(UNITS, UNITS), self.vector(), state]


def sequence(width, time_major):
    return Tensor([STEPS, BATCH, width] if time_major else [BATCH, STEPS, width])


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
#: LiteRT is no oracle for a merged batch-major LSTM, or an auxiliary input of another width.
BOTH_WAYS = [
    (None, True, True, True),
    ("weighted", False, True, False),
    ("backward", False, False, False),
]


def bidirectional(name, inputs, width, merged, time_major):
    outputs = (
        [sequence(2 * width, time_major)]
        if merged
        else [sequence(width, time_major) for _ in range(2)]
    )
    options = {"activation": "TANH", "merge_outputs": merged, "time_major": time_major}
    return single_operator(name, [sequence(INPUTS, time_major), *inputs], outputs, **options)


@pytest.mark.parametrize(("auxiliary", "merged", "time_major", "hybrid"), BOTH_WAYS)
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


@pytest.mark.parametrize(("auxiliary", "merged", "time_major", "hybrid"), BOTH_WAYS)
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
    compiled = compile_to(tmp_path, graph.serialise(y))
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


def test_circle_has_the_operators_of_tflite(tmp_path):
    model = recurrent_model("lstm", "fused", "int8", head=3)
    inputs, compiled = oracles.random_inputs(model), compile_to(tmp_path, as_circle(model))
    assert_same(compiled.run(inputs), oracles.tflm(model, inputs))
    with pytest.raises(tvm_rnn.TvmRnnError, match="the circle file is truncated"):
        compile_to(tmp_path, as_circle(model)[:200])


@pytest.mark.parametrize(
    ("shape", "time_axis", "options"),
    [
        ([STEPS, 1, INPUTS], 0, {}),  # as ONE's converter writes it
        ([STEPS, BATCH, INPUTS], 0, {"time_major": True, "return_sequences": True}),
        ([BATCH, STEPS, INPUTS], 1, {"activation": "RELU", "return_sequences": True}),
    ],
)
def test_circle_gru(tmp_path, shape, time_axis, options):
    source, rows = Weights(), 3 * UNITS
    w, r, b, c = (
        source.matrix(rows, INPUTS),
        source.matrix(rows, UNITS),
        *map(source.vector, [rows] * 2),
    )
    x = source.rng.standard_normal(shape, "float32")
    states = [source.rng.uniform(-1, 1, (shape[1 - time_axis], UNITS)).astype("float32")]
    for row in np.moveaxis(x, time_axis, 0):
        xz, xr, xn = np.split(row @ w.data.T + b.data, 3, -1)
        hz, hr, hn = np.split(states[-1] @ r.data.T + c.data, 3, -1)
        z, n = sigmoid(xz + hz), xn + sigmoid(xr + hr) * hn
        n = np.maximum(n, 0) if "activation" in options else np.tanh(n)
        states.append(z * states[-1] + (1 - z) * n)
    y = np.stack(states[1 if options else -1 :], time_axis)
    model = circle_gru([Tensor(shape), w, b, r, c, states[0]], Tensor(y.shape), **options)
    compiled = compile_to(tmp_path, model)
    assert_same(compiled.run([x[None]]), [y[None]])
    assert compiled.cells == [("gru", UNITS, STEPS)]


def flex_options(name, attributes):
    """The operator's name, and its NodeDef in protobuf's encoding."""

    def field(number, content):
        return bytes([number * 8 + 2, len(content)]) + content

    node = field(2, name.encode())
    for key, value in attributes.items():
        content = (
            bytes([0x28, value]) if isinstance(value, bool) else b"\x25" + struct.pack("<f", value)
        )
        node += field(5, field(1, key.encode()) + field(2, content))
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(name)
        builder.String("\x7f" * len(node))  # it only takes text
    return bytes(builder.Finish()).replace(b"\x7f" * len(node), node)


def unpacked(graph):
    rows = [Tensor([BATCH, INPUTS]) for _ in range(STEPS)]
    return graph.add("UNPACK", [sequence(INPUTS, True)], rows, num=STEPS)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("FlexLSTMBlockCell", {"forget_bias": -0.7, "cell_clip": 0.3, "use_peephole": True}),
        ("LSTMBlockCell", {"forget_bias": 0.5, "cell_clip": -1.0, "use_peephole": False}),
    ],
)
def test_lstm_block_cell(tmp_path, name, attributes):
    source, graph = Weights(), Graph()
    w, b = source.matrix(INPUTS + UNITS, 4 * UNITS), source.vector(4 * UNITS)
    peepholes = [source.vector() for _ in range(3)]
    raw = flex_options(name[4:], attributes) if "Flex" in name else flexbuffers.Dumps(attributes)
    cell, hidden = c, h = source.rng.uniform(-1, 1, (2, BATCH, UNITS)).astype("float32")
    x = source.rng.standard_normal((STEPS, BATCH, INPUTS), "float32")
    for tensor, row in zip(unpacked(graph), x, strict=True):
        outputs = [Tensor([BATCH, UNITS]) for _ in range(7)]
        graph.add(name, [tensor, cell, hidden, w, *peepholes, b], outputs, custom_options=raw)
        cell, hidden = outputs[1], outputs[6]
        i, g, f, o = np.split(np.hstack([row, h]) @ w.data + b.data, 4, -1)
        pi, pf, po = (peephole.data * attributes["use_peephole"] for peephole in peepholes)
        c = sigmoid(f + attributes["forget_bias"] + pf * c) * c + sigmoid(i + pi * c) * np.tanh(g)
        c = np.clip(c, -0.3, 0.3) if attributes["cell_clip"] > 0 else c
        h = sigmoid(o + po * c) * np.tanh(c)
    compiled = compile_to(tmp_path, graph.serialise([cell, hidden]))
    assert_same(compiled.run([x[None]]), [c[None], h[None]])
    assert compiled.cells == [("custom" if attributes["use_peephole"] else "lstm", UNITS, STEPS)]


def test_gru_block_cell(tmp_path):
    source, graph = Weights(), Graph()
    gates, candidate = (source.matrix(INPUTS + UNITS, k * UNITS) for k in (2, 1))
    biases = source.vector(2 * UNITS), source.vector()
    hidden = h = source.rng.uniform(-1, 1, (BATCH, UNITS)).astype("float32")
    x = source.rng.standard_normal((STEPS, BATCH, INPUTS), "float32")
    for tensor, row in zip(unpacked(graph), x, strict=True):
        outputs = [Tensor([BATCH, UNITS]) for _ in range(4)]
        *_, hidden = graph.add("GRUBlockCell", [tensor, hidden, gates, candidate, *biases], outputs)
        r, u = np.split(sigmoid(np.hstack([row, h]) @ gates.data + biases[0].data), 2, -1)
        h = u * h + (1 - u) * np.tanh(np.hstack([row, r * h]) @ candidate.data + biases[1].data)
    compiled = compile_to(tmp_path, graph.serialise(hidden))
    assert_same(compiled.run([x[None]]), [h[None]])
    assert compiled.cells == [("gru", UNITS, STEPS)]
