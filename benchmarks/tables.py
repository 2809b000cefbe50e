"""The figures as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import geometric_mean

from benchmarks.contenders import CONTENDERS, OURS
from benchmarks.measure import CORES, Figures, Row
from benchmarks.stated import PEERS

_COLUMNS = [*CONTENDERS, *PEERS.values()]
_ABSENT = "-"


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
            f"{core.unit.capitalize()} per invocation, and per MAC. † marks a build by Clang.",
            _by_model(group, _cost),
            "Flash / RAM of the same builds, in bytes.",
            _by_model(group, _memory),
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
    return _table(["Against", "Models", "Speed-up", "Least", "Flash", "RAM"], lines)


def _mean_ratio(sizes: list[tuple[int | None, int | None]]) -> str:
    """A mean over fewer models than its line names would mislead, so there is none then."""
    ratios = [ours / theirs for ours, theirs in sizes if ours and theirs]
    return f"{geometric_mean(ratios):.2f}x" if len(ratios) == len(sizes) else _ABSENT


def _by_model(rows: list[Row], cell: Callable[[Row, Figures], str]) -> str:
    lines = [
        [f"`{row.model}`"]
        + [cell(row, row.figures[name]) if name in row.figures else _ABSENT for name in _COLUMNS]
        for row in rows
    ]
    return _table(["Model", *_COLUMNS], lines)


def _cost(row: Row, figures: Figures) -> str:
    mark = "† " if figures.compiler == "clang" else ""
    return f"{mark}{figures.cost:,.0f} ({figures.cost / row.macs:.2f})"


def _memory(row: Row, figures: Figures) -> str:
    return _ABSENT if figures.flash is None else f"{figures.flash:,} / {figures.ram:,}"


def _table(header: list[str], lines: list[list[str]]) -> str:
    """Padded, so that it reads in a terminal too. Only the first column is aligned left."""
    first, *rest = (max(map(len, column)) for column in zip(header, *lines, strict=True))
    rule = ["-" * first] + ["-" * (width - 1) + ":" for width in rest]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(first), *map(str.rjust, line[1:], rest)])} |"
        for line in [header, rule, *lines]
    )
