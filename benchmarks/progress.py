"""Telling the user what a long run is doing."""

import sys


def progress(line: str) -> None:
    """On standard error, so that standard output is only Markdown."""
    print(line, file=sys.stderr)
