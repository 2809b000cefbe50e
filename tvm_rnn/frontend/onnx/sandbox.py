"""Run onnx's C++ where it can do no harm: an odd model can crash it, or exhaust the memory."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

_CPU_SECONDS = 3
_SPARE_BYTES = 2**29


def attempt(function: Callable[[], Any]) -> Any:
    """The function's result, which must suit JSON, or None if it fails in any way."""
    if sys.platform == "win32":
        with suppress(Exception):  # onnx's C++ has no common class of error
            return function()
        return None
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _restrict()
            with os.fdopen(write_end, "w") as pipe:
                json.dump(function(), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(write_end)
    with os.fdopen(read_end) as pipe:
        text = pipe.read()
    return None if os.waitpid(child, 0)[1] else json.loads(text)


def _restrict() -> None:
    import resource  # Windows has none

    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    with suppress(OSError, ValueError):  # only Linux tells the size of a process, and bounds it
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + _SPARE_BYTES,) * 2)
