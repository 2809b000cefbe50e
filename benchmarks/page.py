"""Keeping the generated parts of the docs current."""

from __future__ import annotations

from pathlib import Path

from benchmarks.errors import BenchmarkError

_DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGE = _DOCS / "performance.md"
CHART = _DOCS / "images" / "performance.svg"
_UNLESS_NAMED = "A study that used other versions names them."


def update_page(page: Path, study: str, figures: str, tools: str) -> None:
    """Replace the figures of one study. They name their `tools` unless the page's method does."""
    text = page.read_text(encoding="utf-8")
    if f"{tools} {_UNLESS_NAMED}" not in text:
        figures = f"{figures}\n\n{tools}"
    begin, end = f"<!-- begin {study} -->", f"<!-- end {study} -->"
    before, _, rest = text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchmarkError(f"{page} needs the lines {begin} and {end} around its figures.")
    page.write_text(f"{before}{begin}\n\n{figures}\n\n{end}{after}", encoding="utf-8")
