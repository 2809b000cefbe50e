"""QEMU with its UART on a pseudo-terminal, reached by the same code as a real board."""

import contextlib
import os
from pathlib import Path

from api_server.errors import TransportClosedError
from api_server.serial_port import SerialTransport
from api_server.transport import ProcessTransport


class PtyEmulator(SerialTransport):
    """Runs a QEMU command until `close`. `uart_index` counts the machine's UARTs from 0."""

    def __init__(self, command: list[str], directory: Path, uart_index: int = 0) -> None:
        # With its own `-serial pty`, QEMU takes a second to notice that the port has been opened.
        board_end, host_end = os.openpty()
        wiring = ["-add-fd", f"fd={board_end},set=1", "-chardev", "pipe,id=uart,path=/dev/fdset/1"]
        wiring += ["-serial", "null"] * uart_index + ["-serial", "chardev:uart"]
        try:
            with contextlib.ExitStack() as resources:
                super().__init__(os.ttyname(host_end))
                resources.callback(super().close)
                self._qemu = ProcessTransport(command + wiring, directory, pass_fds=[board_end])
                resources.callback(self._qemu.close)
                self._resources = resources.pop_all()
        finally:
            os.close(board_end)
            os.close(host_end)

    def close(self) -> None:
        self._resources.close()

    def _lost(self) -> TransportClosedError:
        return self._qemu.stopped()
