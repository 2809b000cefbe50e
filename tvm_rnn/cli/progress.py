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

    def begin_step(step: str) -> None:
        current_step.close()
        announce = partial(print, f"{step}...", file=sys.stderr)
        if verbose:
            announce()
        else:
            timer = threading.Timer(QUIET_SECONDS, announce)
            timer.start()
            current_step.callback(timer.join)
            current_step.callback(timer.cancel)

    with contextlib.ExitStack() as current_step:
        yield begin_step
