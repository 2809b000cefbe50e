"""Repeated steps become one loop that computes the same, and nothing else does."""

import numpy as np
import pytest

from tests.support.graphs import linear, operators, rows, tensor, transformed, weights
from tests.support.scans import scans
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.ir.graph import constant
from tvm_rnn.ops import Quant
from tvm_rnn.passes.roll.mapped import roll_mapped
from tvm_rnn.passes.roll.rowwise import pull_producers
from tvm_rnn.passes.roll.states import merge_equal_states
from tvm_rnn.passes.roll.unrolled import roll_unrolled

INPUTS, HIDDEN = 3, 4


def rnn(x, h, seed=0):
    return ops.tanh(ops.add(linear(x, HIDDEN, seed + 1), linear(h, HIDDEN, seed + 2)))


def without_a_recurrent_matrix(x, h):
    return ops.tanh(ops.add(linear(x, HIDDEN), ops.multiply(h, weights(HIDDEN))))


def unrolled(cell, xs, h):
    return [h := cell(x, h) for x in xs]


def loops(graph):
    return [(scan.steps, scan.states) for scan in scans(graph)]


@pytest.mark.parametrize("cell", [rnn, without_a_recurrent_matrix])
@pytest.mark.parametrize("steps", [2, 5])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("gives_sequence", [False, True])
def test_steps_become_one_loop(cell, steps, direction, gives_sequence):
    x, h = tensor(steps, 1, INPUTS), tensor(1, HIDDEN)
    states = unrolled(cell, rows(x)[::direction], h)
    y = ops.stack(states) if gives_sequence else states[-1]
    graph = transformed(roll_unrolled, [x, h], [y])
    assert (operators(graph), loops(graph)) == (["scan"], [(steps, 1)])


def test_each_layer_of_a_stack_gets_a_loop():
    x, h, g = tensor(4, 1, INPUTS), tensor(1, HIDDEN), tensor(1, HIDDEN)
    second = unrolled(lambda x, h: rnn(x, h, seed=5), unrolled(rnn, rows(x), h), g)
    assert loops(transformed(roll_unrolled, [x, h, g], second[-1:])) == [(4, 1), (4, 1)]


def test_the_order_of_a_sums_operands_does_not_count():
    x, first = tensor(4, 1, INPUTS), tensor(1, HIDDEN)
    h = first
    for t, row in enumerate(rows(x)):
        terms = [linear(row, HIDDEN, 1), linear(h, HIDDEN, 2)]
        h = ops.tanh(ops.add(*(terms[::-1] if t % 2 else terms)))
    assert loops(transformed(roll_unrolled, [x, first], [h])) == [(4, 1)]


@pytest.mark.parametrize("steps", [2, 5])
def test_a_first_step_that_was_folded_for_a_state_of_zeros_joins_the_loop(steps):
    x = tensor(steps, 1, INPUTS)
    first, *later = rows(x)
    h = ops.tanh(ops.add(linear(first, HIDDEN, 1), weights(HIDDEN, seed=2)))
    graph = transformed(roll_unrolled, [x], unrolled(rnn, later, h)[-1:])
    assert (operators(graph), loops(graph)) == (["scan"], [(steps, 1)])


def test_constants_that_differ_between_steps_become_a_table():
    x, first = tensor(4, 1, INPUTS), tensor(1, HIDDEN)
    h = first
    for t, row in enumerate(rows(x)):
        h = ops.multiply(rnn(row, h), weights(HIDDEN, seed=t))
    (scan,) = scans(transformed(roll_unrolled, [x, first], [h]))
    assert (scan.steps, sum(node.is_stepwise for node in scan.step.nodes)) == (4, 1)


def test_a_step_that_lacks_the_lookup_of_a_constant_keeps_its_own_constant():
    x, first = tensor(4, HIDDEN, dtype=INT8), tensor(HIDDEN, dtype=INT8)
    h, table = first, np.arange(127, -129, -1, dtype=np.int8)
    for t, row in enumerate(rows(x)):
        term = ops.lookup(constant([1] * HIDDEN, INT8), table)
        h = ops.add(ops.multiply(h, row), term if t else constant([7] * HIDDEN, INT8))
    assert loops(transformed(roll_unrolled, [x, first], [h])) == [(4, 1)]


def test_layers_with_matrices_of_their_own_are_no_steps():
    x, first = tensor(4, 1, INPUTS), tensor(1, HIDDEN)
    h = first
    for t, row in enumerate(rows(x)):
        h = rnn(row, h, seed=2 * t)
    assert not loops(transformed(roll_unrolled, [x, first], [h]))


def test_an_iteration_that_reads_no_sequence_is_no_cell():
    x = y = tensor(HIDDEN)
    for _ in range(5):
        y = ops.add(ops.multiply(y, 0.5), x)
    assert not loops(transformed(roll_unrolled, [x], [y]))


def test_a_layer_on_each_row_becomes_a_loop_without_state():
    x = tensor(5, 1, INPUTS)
    y = ops.stack([ops.tanh(linear(row, HIDDEN)) for row in rows(x)])
    graph = transformed(roll_mapped, [x], [y])
    assert (operators(graph), loops(graph)) == (["scan"], [(5, 0)])


def test_a_row_that_needs_no_requantisation_joins_the_others():
    x = tensor(3, HIDDEN, dtype=INT8)
    parts = [ops.convert(row, Quant(1 + t), Quant(2), INT8) for t, row in enumerate(rows(x))]
    assert loops(transformed(roll_mapped, [x], [ops.stack(parts)])) == [(3, 0)]


@pytest.mark.parametrize(("is_output", "outside"), [(False, []), (True, ["dense"])])
def test_a_hoisted_product_moves_into_the_loop_that_alone_reads_it(is_output, outside):
    x, h, scan = tensor(5, 1, INPUTS), tensor(1, HIDDEN), ops.ScanBuilder(5)
    products, state = linear(x, HIDDEN), scan.add_state(h)
    state.update = ops.tanh(ops.add(scan.row(products), state.current))
    graph = transformed(pull_producers, [x, h], scan.build() + [products] * is_output)
    assert operators(graph) == [*outside, "scan"]


@pytest.mark.parametrize(("gain", "states"), [(0.5, 1), (0.25, 2)])
def test_states_are_merged_only_if_they_stay_equal(gain, states):
    x, h, scan = tensor(5, HIDDEN), tensor(HIDDEN), ops.ScanBuilder(5)
    row = scan.row(x)
    for own in (0.5, gain):
        state = scan.add_state(h)
        state.update = ops.add(ops.multiply(state.current, own), row)
    assert loops(transformed(merge_equal_states, [x, h], scan.build())) == [(5, states)]
