"""The fewest changes that would make an expression match a Relax pattern.

TVM's matcher only says yes or no. This reads the same patterns, and works like an edit distance.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Literal

from tvm.relax import dpl

from tvm_rnn import ops
from tvm_rnn.ir.graph import Node, Value
from tvm_rnn.relax.to_relax import STEPWISE

#: A variant of a cell mostly adds operators, often several in a row, as a normalisation does.
_FIRST_EXTRA, _NEXT_EXTRA, _OTHER, _MISSING = 1.0, 0.05, 1.5, 2.0
#: Bounds on the search.
_MAX_EXTRA = 24
_MAX_DEPTH = 100


@dataclass(frozen=True)
class Edit:
    kind: Literal["extra", "other", "missing"]
    #: The one that should not be there, or that stands where the expected one should.
    node: Node
    expected: str | None = None
    #: The named part of the pattern in which it lies.
    part: str | None = None
    #: The part that a missing operator would bring in.
    lost_part: str | None = None


@dataclass(frozen=True)
class Alignment:
    cost: float = 0
    edits: tuple[Edit, ...] = ()
    matched: frozenset[Node] = frozenset()
    parts: tuple[tuple[str, Value], ...] = ()

    def __add__(self, other: Alignment) -> Alignment:
        return Alignment(
            self.cost + other.cost,
            self.edits + other.edits,
            self.matched | other.matched,
            self.parts + other.parts,
        )


_IMPOSSIBLE = Alignment(math.inf)


@dataclass(frozen=True, eq=False)
class Shape:
    """A pattern as plain Python, which is far quicker to walk."""

    kind: Literal["call", "either", "constant", "input", "anything"]
    op: str = ""
    children: tuple[Shape, ...] = ()
    part: str | None = None

    @cached_property
    def size(self) -> int:
        """The fewest operators that match it."""
        sizes = [child.size for child in self.children]
        return min(sizes) if self.kind == "either" else sum(sizes) + (self.kind == "call")

    @staticmethod
    def of(root: Any, parts: Mapping[str, Any]) -> Shape:
        names, shapes = {pattern: name for name, pattern in parts.items()}, dict[Any, Shape]()
        alike: dict[object, Shape] = {}  # the gates are built alike, and can share their work

        def convert(pattern: Any) -> Shape:
            if pattern not in shapes:
                new = replace(unnamed(pattern), part=names.get(pattern))
                shapes[pattern] = alike.setdefault((new.kind, new.op, new.children, new.part), new)
            return shapes[pattern]

        def unnamed(pattern: Any) -> Shape:
            if isinstance(pattern, dpl.OrPattern):
                left, right = convert(pattern.left), convert(pattern.right)
                if right.op == STEPWISE:  # which is just a constant in a `Graph`
                    return left
                return Shape("either", children=(left, right))
            if isinstance(pattern, dpl.CallPattern):
                op = pattern.op.expr.name.removeprefix("rnn.")
                return Shape("call", op, tuple(map(convert, pattern.args)))
            if isinstance(pattern, dpl.ConstantPattern):
                return Shape("constant")
            return Shape("anything" if isinstance(pattern, dpl.WildcardPattern) else "input")

        return convert(root)


class Aligner:
    def __init__(self) -> None:
        self._known: dict[tuple[Shape, Value, bool], Alignment] = {}
        self._runs = cache(_runs)
        self._depth = 0

    def align(self, shape: Shape, value: Value, *, exact_start: bool = False) -> Alignment:
        """With `exact_start`, the node that gives `value` may not be an extra one."""
        if (key := (shape, value, exact_start)) not in self._known:
            if self._depth > _MAX_DEPTH:
                return _IMPOSSIBLE
            self._depth += 1
            ways = self._starts(shape, value) if exact_start else self._ways(shape, value)
            best = min(ways, key=lambda way: (way.cost, -len(way.matched)), default=_IMPOSSIBLE)
            self._known[key] = _named(best, shape.part, value if exact_start else None)
            self._depth -= 1
        return self._known[key]

    def _ways(self, shape: Shape, value: Value) -> Iterator[Alignment]:
        yield (best := self.align(shape, value, exact_start=True))
        if best.cost <= _FIRST_EXTRA or shape.kind not in ("call", "either"):
            return
        for x, skipped in self._runs(value):
            if (rest := self.align(shape, x, exact_start=True)).cost + skipped.cost < best.cost:
                yield (best := skipped + rest)

    def _starts(self, shape: Shape, value: Value) -> Iterator[Alignment]:
        if shape.kind == "either":
            yield from (self.align(child, value, exact_start=True) for child in shape.children)
        elif shape.kind == "call":
            yield from self._calls(shape, value)
        elif shape.kind == "anything" or (
            value.producer is None and value.is_constant == (shape.kind == "constant")
        ):
            yield Alignment()

    def _calls(self, shape: Shape, value: Value) -> Iterator[Alignment]:
        if (node := value.producer) is None:
            return
        if len(node.inputs) == len(shape.children):
            head = Alignment(matched=frozenset([node]))
            if node.op.name != shape.op:
                head = Alignment(_OTHER, (Edit("other", node, shape.op),))
            yield sum(map(self.align, shape.children, node.inputs), head)
        if shape.op != ops.Dense.name:
            for kept in (child for child in shape.children if child.size):
                lost = next((c.part for c in shape.children if c is not kept and c.part), None)
                edit = Edit("missing", node, shape.op, lost_part=lost)
                head = Alignment(_MISSING * (shape.size - kept.size), (edit,))
                yield head + self.align(kept, value, exact_start=True)


def _runs(value: Value) -> list[tuple[Value, Alignment]]:
    """The values that `value` comes from, each with the cost of passing over what lies between."""
    runs = [(value, Alignment(_FIRST_EXTRA - _NEXT_EXTRA))]
    seen = {value}
    for later, run in runs:
        # A product is passed over only at the end of a run, where it is a projection.
        barrier = ops.Scan | ops.Dense if run.edits else ops.Scan
        if later.producer is None or isinstance(later.op, barrier):
            continue
        for x in later.node.inputs:
            if x.producer and x not in seen and len(runs) <= _MAX_EXTRA:
                seen.add(x)
                runs.append((x, run + Alignment(_NEXT_EXTRA, (Edit("extra", later.node),))))
    return runs[1:]


def _named(alignment: Alignment, part: str | None, value: Value | None) -> Alignment:
    if part is None:
        return alignment
    edits = tuple(replace(edit, part=edit.part or part) for edit in alignment.edits)
    parts = alignment.parts + (((part, value),) if value else ())
    return replace(alignment, edits=edits, parts=parts)
