"""A match gives a cell whose gates, matrices and states have roles, and later stages use them."""

import itertools

import numpy as np
import pytest

from model_generators.onnx.net import Net
from tests.support.streams import named_outputs
from tvm_rnn import ops
from tvm_rnn.driver.compiler import prepare_model
from tvm_rnn.driver.options import CompileOptions
from tvm_rnn.lower.schedule.program import Matvec, all_work
from tvm_rnn.passes.recognise import partition

HIDDEN = 5
GATES = {
    "lstm": ("input_gate", "forget_gate", "candidate", "output_gate"),
    "gru": ("update_gate", "reset_gate", "candidate"),
    "rnn": ("hidden_state",),
}


def written_out(kind, order=None, steps=1, inputs=3, shown=()):
    """A cell whose gates lie in this order in two matrices, and the rows of each role."""
    net, order = Net(), order or GATES[kind]
    w, r = net.random(inputs, len(order) * HIDDEN), net.random(HIDDEN, len(order) * HIDDEN)
    rows = {
        (gate, side): part.T
        for side, matrix in (("input", w), ("recurrent", r))
        for gate, part in zip(order, np.hsplit(matrix, len(order)), strict=True)
    }
    w, r = net.constant(w), net.constant(r)
    x, h = net.input((steps, inputs), name="p"), net.input((1, HIDDEN), name="q")
    c = net.input((1, HIDDEN), name="r") if kind == "lstm" else None
    for t in range(steps):
        products = net.MatMul(net.Gather(x, [t]), w), net.MatMul(h, r)
        terms = {
            gate: [net.Slice(y, [k * HIDDEN], [(k + 1) * HIDDEN], [1]) for y in products]
            for k, gate in enumerate(order)
        }
        v = {gate: net.Sigmoid(net.Add(*terms[gate])) for gate in order if "gate" in gate}
        if kind == "lstm":
            v["candidate"] = net.Tanh(net.Add(*terms["candidate"]))
            c = net.Add(net.Mul(v["input_gate"], v["candidate"]), net.Mul(c, v["forget_gate"]))
            h = net.Mul(net.Tanh(c), v["output_gate"])
        elif kind == "gru":
            z, (from_x, from_h) = v["update_gate"], terms["candidate"]
            v["candidate"] = net.Tanh(net.Add(from_x, net.Mul(v["reset_gate"], from_h)))
            h = net.Add(net.Mul(z, h), net.Mul(net.Sub(1.0, z), v["candidate"]))
        else:
            h = net.Tanh(net.Add(*terms["hidden_state"]))
    outputs = {f"y{k}": v[gate] for k, gate in enumerate(shown)}
    return named_outputs(net, **outputs, s=h, **{"t": c} if c else {}), rows


def prepared(tmp_path, net, **options):
    (tmp_path / "m.onnx").write_bytes(net.content())
    return prepare_model(tmp_path / "m.onnx", CompileOptions(**options))


def empty_the_table(monkeypatch):
    monkeypatch.setattr(partition, "pattern_table", list)


ORDERS = [
    *(("lstm", order) for order in list(itertools.permutations(GATES["lstm"]))[::7]),
    *(("gru", order) for order in list(itertools.permutations(GATES["gru"]))[::2]),
    ("rnn", None),
]


@pytest.mark.parametrize(("steps", "inputs"), [(1, 3), (4, 3), (4, HIDDEN)])
@pytest.mark.parametrize(("kind", "order"), ORDERS)
def test_each_matrix_has_its_role_in_any_order_of_gates(tmp_path, kind, order, steps, inputs):
    net, rows = written_out(kind, order, steps, inputs)
    nodes = ops.all_nodes(prepared(tmp_path, net, state_pairs=[("s", "q")]).model.graph)
    products = [node for node in nodes if isinstance(node.op, ops.Dense)]
    found = {(n.role.part.value, n.role.matrix.value): n.inputs[1].array for n in products}
    np.testing.assert_equal(found, rows)


@pytest.mark.parametrize("pair", ["s:q", "s:p", None])
def test_the_state_pairs_say_which_of_two_square_matrices_is_recurrent(tmp_path, pair):
    net, rows = written_out("rnn", inputs=HIDDEN)
    stated = [tuple(pair.split(":"))] if pair else [("none", "p"), ("none", "q")]
    nodes = prepared(tmp_path, net, state_pairs=stated).model.graph.nodes
    found = {n.role.matrix: n.inputs[1].array for n in nodes if isinstance(n.op, ops.Dense)}
    recurrent = [array for matrix, array in found.items() if matrix and matrix.value != "input"]
    expected = {"s:q": ["recurrent"], "s:p": ["input"], None: []}[pair]
    np.testing.assert_equal(recurrent, [rows["hidden_state", side] for side in expected])


@pytest.mark.parametrize("shown", GATES["lstm"])
def test_a_gate_that_is_an_output_is_not_taken_for_the_state(tmp_path, shown):
    net, _ = written_out("lstm", shown=[shown])
    model = prepared(tmp_path, net).model
    assert (model.pairs, model.doubts) == ({1: 1, 2: 2}, {})


@pytest.mark.parametrize(("kind", "joined", "apart"), [("lstm", 2, 8), ("gru", 4, 6)])
def test_only_a_match_joins_the_matrices_of_a_step(tmp_path, monkeypatch, kind, joined, apart):
    def products():
        tasks = prepared(tmp_path, written_out(kind)[0]).schedule().tasks
        return sum(isinstance(work, Matvec) for work, _ in all_work(tasks))

    assert products() == joined
    empty_the_table(monkeypatch)
    assert products() == apart


def test_only_a_match_proves_the_state_pairs(tmp_path, monkeypatch):
    net, _ = written_out("gru")
    assert prepared(tmp_path, net).model.pairs == {1: 0}
    empty_the_table(monkeypatch)
    assert prepared(tmp_path, net).model.pairs == {}
