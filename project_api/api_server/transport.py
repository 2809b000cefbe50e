"""A byte stream to firmware that runs in a child process."""

import contextlib
import os
import selectors
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from api_server.errors import IoTimeoutError, TransportClosedError
from api_server.process import supervised

_MAX_READ = 1 << 16


class Transport(Protocol):
    """A timeout is in seconds: None blocks and 0 polls."""

    def read(self, size: int, timeout: float | None) -> bytes:
        """Return from 1 to `size` bytes."""

    def write(self, data: bytes, timeout: float | None) -> None:
        """Send all of `data`."""

    def close(self) -> None: ...


class ProcessTransport:
    """The standard input and output of a program, which runs until `close`."""

    def __init__(self, command: list[str], directory: Path, pass_fds: Sequence[int] = ()) -> None:
        self._name = Path(command[0]).name
        with contextlib.ExitStack() as resources:
            self._log = resources.enter_context(tempfile.TemporaryFile())
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            self._child = resources.enter_context(
                supervised(command, cwd=directory, pass_fds=pass_fds, **pipes)
            )
            self._resources = resources.pop_all()
        assert self._child.stdin
        assert self._child.stdout
        self._input, self._output = self._child.stdin.fileno(), self._child.stdout.fileno()
        os.set_blocking(self._input, False)

    def read(self, size: int, timeout: float | None) -> bytes:
        _wait(self._output, selectors.EVENT_READ, timeout)
        data = os.read(self._output, min(size, _MAX_READ))
        if not data:
            raise self.stopped()
        return data

    def write(self, data: bytes, timeout: float | None) -> None:
        start = time.monotonic()
        while data:
            left = None if timeout is None else timeout - (time.monotonic() - start)
            _wait(self._input, selectors.EVENT_WRITE, left)
            try:
                data = data[os.write(self._input, data) :]
            except BrokenPipeError:
                raise self.stopped() from None

    def close(self) -> None:
        self._resources.close()

    def stopped(self) -> TransportClosedError:
        """Explain why the program no longer answers."""
        try:
            status = self._child.wait(timeout=1)
        except subprocess.TimeoutExpired:
            return TransportClosedError(f"{self._name} closed its link")
        how = f"was stopped by signal {-status}" if status < 0 else f"exited with status {status}"
        self._log.seek(0)
        log = self._log.read(2000).decode(errors="replace").strip()
        return TransportClosedError(f"{self._name} {how}" + (f":\n{log}" if log else ""))


def _wait(descriptor: int, event: int, timeout: float | None) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, event)
        # The system call takes milliseconds in an int; a day's wait is as good as a longer one.
        if not selector.select(None if timeout is None else min(timeout, 86400)):
            raise IoTimeoutError("the firmware was not ready in time")
