"""Requests and answers that survive a noisy byte stream; `firmware/link.c` is the other end."""

from __future__ import annotations

import math
import secrets
import struct
import time
import zlib
from dataclasses import dataclass
from typing import Protocol

from tvm_rnn.deploy.client import TransportTimeoutError

_END, _ESCAPE = b"\xc0", b"\xdb"
_ESCAPED_END, _ESCAPED_ESCAPE = b"\xdb\xdc", b"\xdb\xdd"
_HEADER = struct.Struct("<HB")
_CRC = struct.Struct("<I")
_ANSWER_BIT = 0x80
_READ_SIZE = 1 << 14
#: No frame is longer: a payload's size has 16 bits, and escaping can double it.
_MAX_FRAME_LENGTH = 1 << 18
_HEARD_SIZE = 1024


class Stream(Protocol):
    """Both methods raise `TransportTimeoutError` when `timeout` seconds have passed."""

    def read(self, size: int, timeout: float | None) -> bytes: ...

    def write(self, data: bytes, timeout: float | None) -> None: ...


@dataclass(frozen=True)
class Frame:
    sequence: int
    kind: int
    payload: bytes

    @property
    def is_answer(self) -> bool:
        return bool(self.kind & _ANSWER_BIT)

    def encode(self) -> bytes:
        body = _HEADER.pack(self.sequence, self.kind) + self.payload
        body += _CRC.pack(zlib.crc32(body))
        return _END + body.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END

    @staticmethod
    def decode(escaped: bytes) -> Frame | None:
        """Decode what lay between two END bytes; None unless it is an intact frame."""
        body = escaped.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
        body, crc = body[: -_CRC.size], body[-_CRC.size :]
        if len(body) < _HEADER.size or crc != _CRC.pack(zlib.crc32(body)):
            return None
        sequence, kind = _HEADER.unpack_from(body)
        return Frame(sequence, kind, body[_HEADER.size :])


def intact_frames(data: bytes) -> list[Frame]:
    return list(filter(None, map(Frame.decode, data.split(_END))))


class Link:
    def __init__(self, stream: Stream, retry: float | None) -> None:
        self._stream = stream
        self._retry = retry or math.inf
        # At random, so that an answer left on the line for an earlier host is not taken for ours.
        self._sequence = secrets.randbits(16)
        self._received = b""
        #: The last bytes that arrived during the latest exchange, which may explain its failure.
        self.heard = b""

    def exchange(self, kind: int, payload: bytes, timeout: float | None) -> Frame | None:
        """Send a request until it is answered; None if that takes over `timeout` seconds.

        Every copy has the same sequence number, so the firmware acts on only one.
        """
        self._sequence = (self._sequence + 1) & 0xFFFF
        request = Frame(self._sequence, kind, payload).encode()
        self.heard = b""
        deadline = time.monotonic() + (timeout or math.inf)
        while time.monotonic() < deadline:
            try:
                self._stream.write(request, _seconds_until(deadline))
                return self._await_answer(min(deadline, time.monotonic() + self._retry))
            except TransportTimeoutError:
                continue
        return None

    def _await_answer(self, deadline: float) -> Frame:
        while True:
            whole, _, self._received = self._received.rpartition(_END)
            for frame in intact_frames(whole):
                if frame.sequence == self._sequence and frame.is_answer:
                    return frame
            if time.monotonic() >= deadline:  # endless noise never lets a read time out
                raise TransportTimeoutError
            data = self._stream.read(_READ_SIZE, _seconds_until(deadline))
            self._received = self._received[-_MAX_FRAME_LENGTH:] + data
            self.heard = (self.heard + data)[-_HEARD_SIZE:]


def _seconds_until(deadline: float) -> float | None:
    return None if math.isinf(deadline) else max(0.0, deadline - time.monotonic())
