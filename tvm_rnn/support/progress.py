"""How a slow function tells its caller of each long step as it begins."""

from collections.abc import Callable

Progress = Callable[[str], None]


def no_progress(step: str) -> None:
    """For a caller who wants none."""
