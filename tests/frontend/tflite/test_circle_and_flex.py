"""Cells that LiteRT cannot run, circle's GRU and TensorFlow's block cells, against NumPy."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tvm_rnn
from model_generators.tflite.builder import Graph, Tensor
from model_generators.tflite.models import recurrent_model
from tests.support import oracles
from tests.support.circle import as_circle, circle_gru
from tests.support.fused import BATCH, INPUTS, STEPS, UNITS, Weights, sequence, sigmoid
from tests.support.harness import assert_same, compile_to


def test_circle_has_the_operators_of_tflite(tmp_path):
    model = recurrent_model("lstm", "fused", "int8", head=3)
    inputs, compiled = (
        oracles.random_inputs(model),
        compile_to(tmp_path, as_circle(model), state="carry"),
    )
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
    compiled = compile_to(tmp_path, model, state="carry")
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
