"""A byte stream to a board's serial port, and finding the port of an ST-Link."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import termios
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from api_server.errors import IoTimeoutError, TransportClosedError
from tvm_rnn.deploy.options import Option
from tvm_rnn.errors import TvmRnnError

if TYPE_CHECKING:
    from serial.tools.list_ports_common import ListPortInfo

BAUD_RATE = 115200

_METHODS = ("generate_project", "flash", "open_transport")
PORT = Option(
    "port",
    "The board's serial port, such as /dev/ttyACM0; the ST-Link's unless given.",
    optional=_METHODS,
)
SERIAL_NUMBER = Option(
    "serial_number",
    "The USB serial number of the debug probe to use, when several are plugged in.",
    optional=_METHODS,
)

_ST_VENDOR = 0x0483
#: The ST-Link V2-1 and V3 variants. A plain V2 has no serial port.
_ST_LINK_PRODUCTS = (0x374B, 0x374E, 0x374F, 0x3752, 0x3753, 0x3754, 0x3755, 0x3757)
_MAX_WAIT = 86400.0
#: pyserial takes a write timeout of 0 as leave to send only a part.
_MIN_WRITE_WAIT = 0.05


def find_port(port: str | None, serial_number: str | None) -> str:
    """`port` if given; else the port of any probe with that number, or of the only ST-Link."""
    if port:
        return port
    usb = _usb_ports()
    matches = _ports_of_probe(usb, serial_number)
    if not matches:
        wanted = f"probe with serial number {serial_number}" if serial_number else "ST-Link"
        raise TvmRnnError(
            f"no {wanted} is plugged in. Connect the board's ST-Link socket with a data cable, "
            "or name a serial port with the project option port."
            + (f" The USB serial ports are {_listing(usb)}." if usb else "")
        )
    return matches[0].device  # a probe with two ports has the console on the first


def find_probe(port: str | None, serial_number: str | None) -> str | None:
    """The serial number of the ST-Link to flash through, or None to leave it to the flasher.

    A flasher that is not told takes the first of several, and overwrites whatever board that is.
    """
    if serial_number:
        if not re.fullmatch(r"[0-9A-Za-z]+", serial_number):
            raise TvmRnnError(
                f"project option serial_number cannot be {serial_number!r}. "
                "Give letters and digits, as st-info --probe prints them."
            )
        return serial_number
    usb = _usb_ports()
    named = [found for found in usb if port and found.device == os.path.realpath(port)]
    probes = _ports_of_probe(named, None) or _ports_of_probe(usb, None)
    number = probes[0].serial_number if probes else None
    return number if number and re.fullmatch(r"[0-9A-Za-z]+", number) else None


def _usb_ports() -> list[ListPortInfo]:
    from serial.tools import list_ports

    return sorted(found for found in list_ports.comports() if found.vid is not None)


def _ports_of_probe(usb: list[ListPortInfo], serial_number: str | None) -> list[ListPortInfo]:
    if serial_number:
        return [p for p in usb if (p.serial_number or "").lower() == serial_number.lower()]
    st_links = [p for p in usb if p.vid == _ST_VENDOR and p.pid in _ST_LINK_PRODUCTS]
    if len({p.serial_number for p in st_links}) > 1:
        raise TvmRnnError(
            f"several ST-Links are plugged in: {_listing(st_links)}. "
            "Choose one with the project option serial_number."
        )
    return st_links


def _listing(ports: list[ListPortInfo]) -> str:
    return ", ".join(f"{port.device} (serial number {port.serial_number})" for port in ports)


class SerialTransport:
    """A serial port at 8N1, locked against other programs until `close`."""

    def __init__(self, port: str, baud_rate: int = BAUD_RATE) -> None:
        import serial

        self._name = port
        # A second reader would steal bytes, and not every terminal program takes the lock.
        # A pseudo-terminal is different: whatever serves it may well hold both ends.
        if not os.path.realpath(port).startswith("/dev/pts/") and _holder(port):
            raise _cannot_open(port, errno.EBUSY)
        try:
            self._port = serial.Serial(port, baud_rate, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            raise _cannot_open(port, getattr(error, "errno", None)) from error

    def read(self, size: int, timeout: float | None) -> bytes:
        with self._reporting_loss():
            self._port.timeout = None if timeout is None else min(max(timeout, 0), _MAX_WAIT)
            data = self._port.read(1)
            if data:
                return data + self._port.read(min(size - 1, self._port.in_waiting))
        raise IoTimeoutError(f"nothing came from {self._name} in time")

    def write(self, data: bytes, timeout: float | None) -> None:
        import serial

        if timeout is not None:
            timeout = min(max(timeout, _MIN_WRITE_WAIT), _MAX_WAIT)
        with self._reporting_loss():
            self._port.write_timeout = timeout
            try:
                self._port.write(data)
            except serial.SerialTimeoutException:
                raise IoTimeoutError(f"{self._name} did not take the data in time") from None

    def close(self) -> None:
        self._port.close()

    @contextlib.contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            raise self._lost() from error

    def _lost(self) -> TransportClosedError:
        return TransportClosedError(
            f"{self._name} was unplugged or lost power. Check the cable, and run again."
        )


def _cannot_open(port: str, code: int | None) -> TvmRnnError:
    if code in (errno.EBUSY, errno.EAGAIN):
        return TvmRnnError(
            f"{port} is busy: {_holder(port) or 'another program'} has it open. "
            "Close that program, and run again."
        )
    if code in (errno.EACCES, errno.EPERM):
        return TvmRnnError(
            f"you have no permission to open {port}. Join the group that owns it (on Debian or "
            "Ubuntu: sudo usermod -aG dialout $USER), and log in again."
        )
    if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.EIO):
        return TvmRnnError(
            f"there is no serial port {port}. Plug the board in, or correct the project option "
            "port."
        )
    return TvmRnnError(f"{port} is not a usable serial port. Correct the project option port.")


def _holder(port: str) -> str | None:
    """Name another process that has the device open, where the system tells (Linux does)."""
    device = os.path.realpath(port)
    if not device.startswith(("/dev/tty", "/dev/pts/")):
        return None
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended, or is someone else's
            files = map(os.readlink, (process / "fd").iterdir())
            if int(process.name) != os.getpid() and device in files:
                return f"{(process / 'comm').read_text().strip()} (process {process.name})"
    return None
