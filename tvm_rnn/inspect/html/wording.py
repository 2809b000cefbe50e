"""How the page writes numbers and names."""

from collections.abc import Sequence

TIMES = "\N{MULTIPLICATION SIGN}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dimensions(shape: Sequence[int]) -> str:
    return TIMES.join(map(str, shape)) or "scalar"


def duration(seconds: float) -> str:
    for unit, size in (("\N{MICRO SIGN}s", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:,.2f} s"
