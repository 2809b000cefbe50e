"""The pieces of Markdown that every study prints."""

from __future__ import annotations

from benchmarks.measure import Figures

ABSENT = "-"


def cost(figures: Figures) -> str:
    mark = "† " if figures.compiler == "clang" else ""
    return f"{mark}{figures.cost:,.0f}"


def memory(figures: Figures) -> str:
    return ABSENT if figures.flash is None else f"{figures.flash:,} / {figures.ram:,}"


def table(header: list[str], lines: list[list[str]]) -> str:
    """Padded, so that it reads in a terminal too. Only the first column is aligned left."""
    first, *rest = (max(map(len, column)) for column in zip(header, *lines, strict=True))
    rule = ["-" * first] + ["-" * (width - 1) + ":" for width in rest]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(first), *map(str.rjust, line[1:], rest)])} |"
        for line in [header, rule, *lines]
    )
