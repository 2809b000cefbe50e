"""Tables for the terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], alignments: str, indent: str = "  ") -> str:
    """`alignments` has a `<` or a `>` for each column."""
    # Names come from the model, and must not reach the terminal as control sequences.
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{align}{width}" for align, width in zip(alignments, widths, strict=True)]
    return "\n".join((indent + "  ".join(map(format, row, formats))).rstrip() for row in rows)
