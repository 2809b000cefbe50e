"""How the page writes numbers and names."""

from __future__ import annotations

from collections.abc import Sequence

TIMES = "\N{MULTIPLICATION SIGN}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dimensions(shape: Sequence[int]) -> str:
    return TIMES.join(map(str, shape)) or "scalar"


def visible(text: str) -> str:
    """Spell out what would not show or would disturb its neighbours, such as a newline."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def duration(seconds: float) -> str:
    for unit, size in (("\N{MICRO SIGN}s", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.2f} s"
