"""The suite's figures as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.markdown import ABSENT, cost, memory, table
from benchmarks.measure import CORES, Figures, Row
from benchmarks.stated import PEERS

_COLUMNS = [*CONTENDERS, *PEERS.values()]


def render(rows: Sequence[Row]) -> str:
    by_core = {row.core: [other for other in rows if other.core == row.core] for row in rows}
    parts = [
        "### Summary",
        f"Geometric means of {OURS} against each other contender. Flash and RAM are ours over its.",
        _summary(by_core),
    ]
    for name, group in by_core.items():
        core = CORES[name]
        parts += [
            f"### {core.title} (`{core.board}`)",
            f"{core.unit.capitalize()} per invocation, and per MAC.",
            _by_model(group, _cost),
            "Flash / RAM of the same builds, in bytes.",
            _by_model(group, lambda _, figures: memory(figures)),
        ]
    return "\n\n".join(parts)


def _summary(by_core: dict[str, list[Row]]) -> str:
    lines = []
    for core, rows in by_core.items():
        for column in _COLUMNS:
            pairs = [(r.figures[OURS], r.figures[column]) for r in rows if column in r.figures]
            if column == OURS or not pairs:
                continue
            speed_ups = [theirs.cost / ours.cost for ours, theirs in pairs]
            lines.append(
                [
                    f"{CORES[core].title}, {column}",
                    str(len(pairs)),
                    f"{geometric_mean(speed_ups):.2f}x",
                    f"{min(speed_ups):.2f}x",
                    _mean_ratio([(ours.flash, theirs.flash) for ours, theirs in pairs]),
                    _mean_ratio([(ours.ram, theirs.ram) for ours, theirs in pairs]),
                ]
            )
    return table(["Against", "Models", "Speed-up", "Least", "Flash", "RAM"], lines)


def _mean_ratio(sizes: list[tuple[int | None, int | None]]) -> str:
    """A mean over fewer models than its line names would mislead, so there is none then."""
    ratios = [ours / theirs for ours, theirs in sizes if ours and theirs]
    return f"{geometric_mean(ratios):.2f}x" if len(ratios) == len(sizes) else ABSENT


def _by_model(rows: list[Row], cell: Callable[[Row, Figures], str]) -> str:
    lines = [
        [f"`{row.model}`"]
        + [cell(row, row.figures[name]) if name in row.figures else ABSENT for name in _COLUMNS]
        for row in rows
    ]
    return table(["Model", *_COLUMNS], lines)


def _cost(row: Row, figures: Figures) -> str:
    return f"{cost(figures)} ({figures.cost / row.macs:.2f})"
