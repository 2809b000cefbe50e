"""Telling the user what a slow command is doing."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

#: A step that ends sooner than this is not worth a line.
QUIET_SECONDS = 1.0


@contextlib.contextmanager
def show_progress(verbose: bool = False) -> Iterator[Callable[[str], None]]:
    """Yield a function to call as each step begins.

    Steps that last are named on stderr; with `verbose`, all are.
    """
    timers: list[threading.Timer] = []

    def end_step() -> None:
        while timers:
            timer = timers.pop()
            timer.cancel()
            timer.join()

    def begin_step(step: str) -> None:
        end_step()
        announce = partial(print, f"{step}...", file=sys.stderr)
        if verbose:
            announce()
        else:
            timers.append(threading.Timer(QUIET_SECONDS, announce))
            timers[-1].start()

    try:
        yield begin_step
    finally:
        end_step()
