"""Lay out a directed graph in rows, from top to bottom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

BOX_HEIGHT = 36
_ROW_HEIGHT = 60
_GAP = 12
_MARGIN = 22
#: Of the monospaced fonts in page.css: the page cannot be measured before a browser has it.
_TITLE_PITCH, _DETAIL_PITCH = 7.3, 6.1
_MAX_LABEL_LENGTH = 28
_SWEEPS = 4
#: Each sweep also draws the spots towards the middle, or a long graph would wander sideways.
_SLACK = 0.9
#: A longer edge passes behind the boxes: a lane for each would make the drawing too wide to read.
_MAX_ROUTE_LENGTH = 14
#: An edge back up leaves and arrives off centre, clear of any edge down between the same boxes.
_BACK_EDGE_SHIFT = 14


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    tip: Sequence[str]
    #: Classes of page.css.
    style: str
    #: The boxes that it reads from. One that is not earlier in the list closes a cycle.
    sources: Sequence[int] = ()
    count: int = 1


@dataclass(frozen=True)
class Frame:
    """Consecutive boxes, which get rows of their own."""

    title: str
    members: range


@dataclass(eq=False)
class Spot:
    """A box, or a point at which a long edge crosses a row."""

    row: int
    width: float = 0
    x: float = 0  # of the centre
    above: list[Spot] = field(default_factory=list)
    below: list[Spot] = field(default_factory=list)

    @property
    def top(self) -> int:
        return _MARGIN + self.row * _ROW_HEIGHT


@dataclass(frozen=True)
class Edge:
    path: str  # in SVG's notation, always from top to bottom
    is_back: bool
    is_long: bool


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    boxes: list[tuple[Box, Spot]]
    edges: list[Edge]
    #: Each with its top and height.
    frames: list[tuple[Frame, int, int]]


def shorten(label: str) -> str:
    """Keep both ends of a long name: exporters' names differ at either."""
    half = _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"


def lay_out(boxes: Sequence[Box], frames: Sequence[Frame] = ()) -> Diagram:
    spots = [Spot(row, _width(box)) for box, row in zip(boxes, _rows(boxes, frames), strict=True)]
    routes = [
        (_route(spots[min(source, index)], spots[max(source, index)]), source >= index)
        for index, box in enumerate(boxes)
        for source in dict.fromkeys(box.sources)
    ]
    everything = [*spots, *(spot for route, _ in routes for spot in route[1:-1])]
    _place(everything)
    bands = []
    for frame in frames:
        tops = [spots[index].top for index in frame.members]
        bands.append((frame, min(tops) - 7, max(tops) - min(tops) + BOX_HEIGHT + 22))
    return Diagram(
        round(max((spot.x + spot.width / 2 for spot in everything), default=0)) + _MARGIN,
        max((spot.top for spot in spots), default=0) + BOX_HEIGHT + _MARGIN,
        list(zip(boxes, spots, strict=True)),
        [Edge(_path(route, back), back, _is_long(route[0], route[-1])) for route, back in routes],
        bands,
    )


def _width(box: Box) -> int:
    title = len(shorten(box.title)) + (len(f" x{box.count}") if box.count > 1 else 0)
    return round(max(title * _TITLE_PITCH, len(shorten(box.detail)) * _DETAIL_PITCH)) + 16


def _rows(boxes: Sequence[Box], frames: Sequence[Frame]) -> list[int]:
    parents: dict[int, list[int]] = defaultdict(list)
    children: dict[int, list[int]] = defaultdict(list)
    for index, box in enumerate(boxes):
        for first, second in (sorted((source, index)) for source in box.sources if source != index):
            parents[second].append(first)
            children[first].append(second)
    borders = {end for frame in frames for end in (frame.members.start, frame.members.stop)}
    rows: list[int] = []
    for start, stop in pairwise(sorted({0, len(boxes), *borders})):
        floor = max(rows, default=-1) + 1
        for index in range(start, stop):
            rows.append(max([floor, *(rows[parent] + 1 for parent in parents[index])]))
        # A box sinks towards its readers wherever that shortens more edges than it stretches.
        ceiling = max(rows)
        for index in reversed(range(start, stop)):
            if children[index] and len(children[index]) >= len(parents[index]):
                rows[index] = min([ceiling, *(rows[i] - 1 for i in children[index] if i < stop)])
    return rows


def _is_long(upper: Spot, lower: Spot) -> bool:
    return lower.row - upper.row > _MAX_ROUTE_LENGTH


def _route(upper: Spot, lower: Spot) -> list[Spot]:
    if upper is lower:
        return [upper]
    if _is_long(upper, lower):
        return [upper, lower]
    route = [upper, *map(Spot, range(upper.row + 1, lower.row)), lower]
    for first, second in pairwise(route):
        first.below.append(second)
        second.above.append(first)
    return route


def _place(spots: Sequence[Spot]) -> None:
    """Sweep down and up, drawing each spot towards its neighbours in the row before."""
    rows: dict[int, list[Spot]] = defaultdict(list)
    for spot in sorted(spots, key=lambda spot: spot.row):
        rows[spot.row].append(spot)
    for _ in range(_SWEEPS):
        for row in rows.values():
            _spread({spot: _centre(spot.above or [spot]) for spot in row})
        for row in reversed(rows.values()):
            _spread({spot: _centre(spot.below or [spot]) for spot in row})
    for row in rows.values():
        _spread({spot: _centre([*spot.above, *spot.below] or [spot]) for spot in row})
    left = min((spot.x - spot.width / 2 for spot in spots), default=0)
    for spot in spots:
        spot.x = round(spot.x - left) + _MARGIN


def _centre(spots: Iterable[Spot]) -> float:
    return _SLACK * fmean(spot.x for spot in spots)


def _spread(wishes: dict[Spot, float]) -> None:
    """Move a row's spots as little as possible from their wishes, so that none touch."""
    order = sorted(wishes, key=lambda spot: wishes[spot])
    packed, taken = [], 0.0
    for spot in order:
        packed.append(taken + spot.width / 2)
        taken += spot.width + _GAP
    # Neighbours that would collide form a block, which shifts by the mean of their wishes.
    blocks: list[list[float]] = []
    for spot, x in zip(order, packed, strict=True):
        blocks.append([wishes[spot] - x])
        while len(blocks) > 1 and fmean(blocks[-2]) > fmean(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    shifts = (shift for block in blocks for shift in [fmean(block)] * len(block))
    for spot, x, shift in zip(order, packed, shifts, strict=True):
        spot.x = x + shift


def _path(route: Sequence[Spot], is_back: bool) -> str:
    if len(route) == 1:
        return f"M{route[0].x + route[0].width / 2:.0f} {route[0].top + 28}c20 4 20-24 0-20"

    def port(spot: Spot, other: Spot) -> int:
        reach = max(spot.width / 2 - _BACK_EDGE_SHIFT - 6, 0)
        lean = max(-reach, min(reach, (other.x - spot.x) / 2))
        return round(spot.x + lean + (_BACK_EDGE_SHIFT if is_back and spot.width else 0))

    path = f"M{port(route[0], route[1])} {route[0].top + BOX_HEIGHT}"
    for upper, lower in pairwise(route):
        shift = port(lower, upper) - port(upper, lower)
        half = (lower.top - upper.top - BOX_HEIGHT) // 2
        path += f"c0 {half} {shift} {half // 2} {shift} {2 * half}" if shift else f"v{2 * half}"
        path += "" if lower is route[-1] else f"v{BOX_HEIGHT}"
    return path
