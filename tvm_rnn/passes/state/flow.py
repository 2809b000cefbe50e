"""What a model's data flow says about an input and an output that could be one state."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from operator import and_, or_

from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Layer, Node, Value
from tvm_rnn.ops.scan import ScanBuilder

#: These change only where a number lies, or how it is stored.
_MOVES = frozenset({"view", "concat", "scatter", "convert", "cast"})
#: A state survives these from one step to the next. An activation or a matrix makes a new value.
_BLENDS = frozenset({"add", "subtract", "multiply", "divide", "select", "minimum", "maximum"})
#: Zero in any operand, or in all of them, gives zero.
_ZERO_IF_ANY = frozenset({"multiply", "reduce"})
_ZERO_IF_ALL = _MOVES | {"add", "subtract", "tanh", "abs"}

#: For each tensor, a set of the graph's inputs: bit `i` stands for input `i`.
InputSets = dict[Value, int]


def origin(y: Value) -> Value:
    """The tensor that `y` only repeats. Two outputs with one origin hold the same numbers."""
    while True:
        if y.op in ("convert", "cast"):
            y = y.node.inputs[0]
        elif (source := _final_state(ops.unreshaped(y))) is not y and source.size == y.size:
            y = source
        else:
            return y


def _final_state(y: Value) -> Value:
    """A loop's sequence of one of its states stands for that state's final value."""
    if y.op == "scan" and (row := ScanBuilder.rows_of(y.node).get(y)):
        finals = zip(ScanBuilder.of(y.node).states, y.node.outputs, strict=False)
        return next((final for state, final in finals if origin(state.update) is origin(row)), y)
    return y


def sources(y: Value) -> set[Value]:
    """The inputs and computed tensors of which `y` is only a rearrangement."""
    seen, pending = {y}, [y]
    while pending:
        if (value := pending.pop()).op in _MOVES:
            pending += set(value.node.inputs) - seen
            seen.update(value.node.inputs)
    return {x for x in seen if x.op not in _MOVES and not x.is_constant}


def readers(graph: Graph, values: Collection[Value]) -> Iterator[tuple[Node, Value]]:
    """The nodes that compute from these tensors, with the rearrangement that each one reads."""
    seen, pending = set(values), list(values)
    while pending:
        for node in graph.users[value := pending.pop()]:
            if node.op not in _MOVES:
                yield node, value
            elif node.output not in seen:
                seen.add(node.output)
                pending.append(node.output)


def cell_of(y: Value) -> Layer | None:
    """The recurrent layer that computes `y`, if any does."""
    if y.op == "scan":
        y = origin(y.node.attrs["step"].outputs[y.node.outputs.index(y)])
    layer = y.producer.layer if y.producer else None
    return layer if layer and layer.hidden else None


def started_states(graph: Graph, x: Value) -> list[Value]:
    """The final values of the loop states that start from `x`."""
    return [
        final
        for node, operand in readers(graph, [x])
        if node.op == "scan"
        for state, final in zip(ScanBuilder.of(node).states, node.outputs, strict=False)
        if state.initial is operand
    ]


def survivals(graph: Graph, starts: Collection[Value]) -> dict[Value, int]:
    """The tensors in which the elements of `starts` live on, after how many operators at least."""
    found: dict[Value, int] = {}
    order = itertools.count()
    heap = [(0, next(order), x) for x in starts]
    while heap:
        distance, _, x = heapq.heappop(heap)
        if x in found:
            continue
        found[x] = distance
        for node in graph.users[x]:
            if node.op == "scan":
                slots = zip(node.inputs[: node.attrs["states"]], node.outputs, strict=False)
                finals = [final for initial, final in slots if initial is x]
                later = [y for y in node.outputs if _final_state(y) in finals]
            else:
                later = node.outputs if node.op in _MOVES | _BLENDS else []
            for y in later:
                heapq.heappush(heap, (distance + (node.op in _BLENDS), next(order), y))
    return found


def zero_with(graph: Graph) -> InputSets:
    """The inputs that, by being zero, make each tensor zero whatever the others hold."""
    found = _each_input(graph)
    for node in graph.nodes:
        operands = [-1 if x.is_zero else found[x] for x in node.inputs]
        if node.op in _ZERO_IF_ANY:
            found[node.output] = reduce(or_, operands)
        elif node.op in _ZERO_IF_ALL:
            found[node.output] = reduce(and_, operands)
        elif node.op == "divide":
            found[node.output] = operands[0]
    return found


def dependencies(graph: Graph, states: Collection[Value]) -> tuple[InputSets, InputSets]:
    """The inputs on which each tensor depends, and those that reach it by way of another state.

    That way leads through a recurrent layer, or through one of `states` and then a matrix.
    """
    reached, behind_state, read_out = _each_input(graph), InputSets(), InputSets()
    for node in graph.nodes:
        every, behind, beyond = (
            reduce(or_, (sets.get(x, 0) for x in node.inputs), 0)
            for sets in (reached, behind_state, read_out)
        )
        for y in node.outputs:
            reached[y] = every
            behind_state[y] = every if y in states else behind
            read_out[y] = every if cell_of(y) else beyond | (behind if node.op == "dense" else 0)
    return reached, defaultdict(int, read_out)


def _each_input(graph: Graph) -> InputSets:
    return defaultdict(int, {x: 1 << i for i, x in enumerate(graph.inputs)})
