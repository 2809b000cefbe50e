"""Explain why something that is almost a GRU or an LSTM was not recognised as one."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from tvm import relax

from relay_patterns import gru, lstm
from relay_patterns.parts import CellPattern, Match
from tvm_rnn import ops
from tvm_rnn.ir.graph import Graph, Layer, Model, Node, Port, Value, ancestors
from tvm_rnn.passes.recognise.alignment import Aligner, Alignment, Edit, Shape
from tvm_rnn.relax.to_relax import to_relax
from tvm_rnn.report import NearMiss

#: A near miss has this many of the cell's operators, and few of them changed or lost.
_MIN_MATCHED, _MAX_CHANGED = 9, 2
#: From a cell's result to its gates' products, with room for a normalisation.
_MAX_GATE_DEPTH = 16
_TITLES = {"gru": "a GRU", "lstm": "an LSTM"}
_PARTS = {None: "the update of the state", "complement": "1 minus the update gate"}


def find_near_misses(graph: Graph) -> dict[str, NearMiss]:
    """By the names of the layers. A step that is in no loop counts for the layer that ends it."""
    misses: dict[str, NearMiss] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan):
            misses |= find_near_misses(node.op.step)
    aligner, nearest = Aligner(), dict[Layer, tuple[CellPattern, Value, Alignment]]()
    for result in _results(graph):
        layer = result.node.layer
        if layer is None or not _is_unrecognised(result.node) or not _has_gates(result):
            continue
        for pattern, shape in _cells():
            found = aligner.align(shape, result)
            is_nearer = layer not in nearest or _score(found) > _score(nearest[layer][2])
            if is_nearer and _is_near(found):
                nearest[layer] = pattern, result, found
    explained: set[Node] = set()
    for layer, best in sorted(nearest.items(), key=lambda item: -_score(item[1][2])):
        if explained.isdisjoint(best[2].matched):
            explained |= best[2].matched
            misses[layer.name] = _explain(*best)
    return misses


@cache
def _cells() -> list[tuple[CellPattern, Shape]]:
    return [(row, Shape.of(row.root, row.parts)) for row in (gru.recurrent(), lstm.recurrent())]


def _results(graph: Graph) -> Iterator[Value]:
    """What the graph hands on, as a cell does its state."""
    for value in (waiting := list(dict.fromkeys(graph.outputs))):
        if isinstance(value.op, ops.Rearrangement):
            waiting += [x for x in value.node.inputs if x not in waiting]
        elif value.producer:
            yield value


def _is_unrecognised(node: Node) -> bool:
    return node.layer is None or not node.layer.hidden or node.layer.kind == "custom"


def _has_gates(result: Value) -> bool:
    """A quick test that spares most models the search."""
    near = {result.node}
    for _ in range(_MAX_GATE_DEPTH):
        inputs = (x for node in near if not isinstance(node.op, ops.Scan) for x in node.inputs)
        near |= {x.node for x in inputs if x.producer}
    matrices, gates, products = (
        sum(isinstance(node.op, kind) for node in near if _is_unrecognised(node))
        for kind in (ops.Dense, ops.Sigmoid | ops.Minimum | ops.Lookup, ops.Multiply)
    )
    return matrices > 0 and min(gates, products) > 1


def _score(found: Alignment) -> float:
    return len(found.matched) - found.cost


def _is_near(found: Alignment) -> bool:
    nodes = found.matched
    return (
        len(nodes) >= _MIN_MATCHED
        and len({value for _, value in found.parts}) >= len({part for part, _ in found.parts}) - 1
        and sum(edit.kind == "missing" for edit in set(found.edits)) <= 1
        and all(map(_is_unrecognised, nodes))
        and len({edit.node for edit in found.edits if edit.kind != "extra"}) <= _MAX_CHANGED
    )


def _explain(pattern: CellPattern, result: Value, found: Alignment) -> NearMiss:
    title = _TITLES[pattern.name]
    if found.edits:
        edit = min(found.edits, key=lambda e: (e.kind == "extra", isinstance(e.node.op, ops.View)))
        return _miss(pattern, edit.node, _describe(edit, found, title))
    first: dict[str, Value] = {}
    for part, value in found.parts:
        if first.setdefault(part, value) is not value and value.producer:
            reason = f"{title} uses {_part(part)} twice, and here those are different values"
            return _miss(pattern, value.node, reason)
    objection = _objection(pattern, result) or "one of its values is changed outside the cell"
    blamed = (value for part, value in found.parts if objection.startswith(_part(part)))
    return _miss(pattern, next(blamed, result).node, objection)


def _miss(pattern: CellPattern, node: Node, reason: str) -> NearMiss:
    where = f" of {node.origin.kind} {node.origin.name!r}" if node.origin else ""
    return NearMiss(pattern.name, f"the {node.op.name}{where}", reason)


def _describe(edit: Edit, found: Alignment, title: str) -> str:
    where = f" in {_part(edit.part)}" if edit.part else ""
    if edit.kind == "other":
        return f"{title} has {edit.expected} in its place{where}"
    if edit.kind == "missing":
        operand = f" with {_part(edit.lost_part)}" if edit.lost_part else ""
        return f"{title} has one more operator after it{where}: {edit.expected}{operand}"
    extras = [e for e in found.edits if e.kind == "extra" and not isinstance(e.node.op, ops.View)]
    operators = dict.fromkeys(e.node.op.name for e in reversed(extras) if e.part == edit.part)
    others = dict.fromkeys(_part(e.part) for e in extras if e.part != edit.part)
    likewise = f" (there are more in {', '.join(others)})" if others else ""
    extra = ", ".join(operators) or "view"
    return f"{_part(edit.part)} has operators that {title} lacks: {extra}{likewise}"


def _part(name: str | None) -> str:
    return _PARTS.get(name, f"the {name}".replace("_", " "))


def _objection(pattern: CellPattern, result: Value) -> str | None:
    """What the pattern itself says against a match of the right shape."""
    inputs = (x for node in ancestors([result]) for x in node.inputs)
    free = [x for x in dict.fromkeys(inputs) if x.producer is None and not x.is_constant]
    model = Model(Graph(free, [result]), [], [Port("state")])
    objections: list[str | None] = []

    def record(context: Any) -> bool:
        objections.append(pattern.objection(Match(context)))
        return False

    relax.transform.FuseOpsByPattern([(*pattern.entry()[:3], record)])(to_relax(model))
    return next(filter(None, reversed(objections)), None)
