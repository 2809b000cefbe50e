"""Keeping the generated part of docs/performance.md current."""

from __future__ import annotations

from pathlib import Path

from benchmarks.errors import BenchmarkError

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
BEGIN, END = "<!-- begin figures -->", "<!-- end figures -->"


def update_page(page: Path, figures: str) -> None:
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchmarkError(f"{page} needs the lines {BEGIN} and {END} around its figures.")
    page.write_text(f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}", encoding="utf-8")
