"""The rewrites that make steps look alike keep what a graph computes."""

import numpy as np
import pytest

from tests.support.graphs import linear, operators, tensor, transformed, weights
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32, INT8
from tvm_rnn.ir.graph import Graph
from tvm_rnn.ir.interpreter import evaluate
from tvm_rnn.ops import Quant
from tvm_rnn.passes.roll import integers, normalise
from tvm_rnn.passes.roll.axis_order import sink_transposes
from tvm_rnn.passes.roll.stable import stabilise


@pytest.mark.parametrize(("is_used_whole", "widths"), [(False, [2, 4]), (True, [6])])
def test_each_gate_gets_a_product_if_only_gates_are_used(is_used_whole, widths):
    x = tensor(1, 3)
    y = ops.sigmoid(linear(x, 6))
    graph = transformed(normalise.split_gates, [x], ops.split(y, 1, [2, 4]) + [y] * is_used_whole)
    assert [n.output.size for n in graph.nodes if isinstance(n.op, ops.Dense)] == widths


def test_what_is_computed_alike_is_computed_once():
    x = tensor(1, 3)
    outputs = [ops.tanh(linear(x, 4, seed)) for seed in (0, 0, 1)]
    graph = transformed(normalise.merge_duplicates, [x], outputs)
    assert operators(graph) == ["dense", "tanh"] * 2


def test_a_sum_of_products_and_biases_is_one_chain():
    x, h = tensor(1, 3), tensor(1, 4)
    y = ops.add(ops.add(linear(x, 4), weights(4, seed=3)), linear(h, 4, 1))
    assert operators(transformed(normalise.chain_products, [x, h], [y])) == ["dense", "dense"]


def test_a_transpose_moves_behind_an_activation():
    x = tensor(3, 4)
    graph = transformed(sink_transposes, [x], [ops.tanh(ops.transpose(x, [1, 0]))])
    assert [node.op.name for node in graph.nodes] == ["tanh", "view"]


def test_a_round_trip_through_float_is_dropped_across_a_view():
    x, quant = tensor(3, 4, dtype=INT8), Quant(0.1, 5)
    real = ops.transpose(ops.convert(x, quant, Quant(), FLOAT32), [1, 0])
    y = ops.convert(real, Quant(), quant, INT8)
    assert not operators(transformed(integers.cancel_round_trips, [x], [y]))


@pytest.mark.parametrize("target", [Quant(0.2, 0), Quant(0.03, -100), Quant(1e-9, 7)])
def test_a_round_trip_to_another_scale_is_a_table(target):
    x = tensor(64, dtype=INT8)
    y = ops.convert(ops.convert(x, Quant(0.1, 5), Quant(), FLOAT32), Quant(), target, INT8)
    assert operators(transformed(integers.tabulate_round_trips, [x], [y])) == ["lookup"]


def test_the_log_of_a_sigmoid_stays_finite():
    x = tensor(2)
    graph = stabilise(Graph([x], [ops.log(ops.sigmoid(x))]))
    (y,) = evaluate(graph, [np.array([[-200, 0]])])
    np.testing.assert_allclose(y, [[-200, -np.log(2)]], rtol=1e-6)
