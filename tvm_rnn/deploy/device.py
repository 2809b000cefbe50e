"""The firmware's requests as methods; `firmware/runner.c` is the other end."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.deploy.client import Timeouts
from tvm_rnn.deploy.faults import describe_fault
from tvm_rnn.deploy.link import Link, Stream
from tvm_rnn.deploy.result import Unit
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.package.archive import Archive

PROTOCOL_VERSION = 1

_HELLO = struct.Struct("<B8sHB?II")
_PLACE = struct.Struct("<HI")
#: By the firmware's code for its clock: the unit to report, and what a tick is worth in it.
_CLOCKS: tuple[tuple[Unit, float], ...] = (("seconds", 1e-9), ("cycles", 1), ("instructions", 1))


class Kind(IntEnum):
    HELLO = 1
    RESET = 2
    WRITE = 3
    RUN = 4
    READ = 5
    LAYER = 6
    DONE = 0x80
    REFUSED = 0x81
    FAULT = 0x82


@dataclass(frozen=True)
class Invocation:
    cost: float
    #: Bytes, or 0 where the platform cannot tell.
    stack: int


class Device:
    """Firmware that has been checked to speak this protocol and to hold `archive`."""

    def __init__(
        self, stream: Stream, timeouts: Timeouts, archive: Archive, image: Path | None = None
    ) -> None:
        self._link = Link(stream, timeouts.retry)
        self._timeouts, self._archive, self._image = timeouts, archive, image

        hello = self._request(Kind.HELLO)
        if hello[0] != PROTOCOL_VERSION:
            raise TvmRnnError(
                f"the firmware speaks version {hello[0]} of the wire protocol, and this tvm-rnn "
                f"version {PROTOCOL_VERSION}. Generate and build the project again."
            )
        _, model_hash, max_payload, clock, emulated, flash, ram = _HELLO.unpack(hello)
        if not archive.sha256.startswith(model_hash):
            raise TvmRnnError(
                f"the firmware holds another model than {archive.path}. Build and flash it again."
            )
        self._chunk: int = max_payload - _PLACE.size
        self.unit, self._tick = _CLOCKS[clock]
        self.emulated: bool = emulated
        #: The bytes that the model adds; `flash` is 0 where the platform cannot tell.
        self.flash: int = flash
        self.ram: int = ram

    def reset(self) -> None:
        """Restore the model's power-on state, and clear the costs of its layers."""
        self._request(Kind.RESET)

    def invoke(self, inputs: Sequence[NDArray[Any]]) -> Invocation:
        """Run the model once, on arrays of its inputs' shapes and types."""
        for index, array in enumerate(inputs):
            data = array.astype(array.dtype.newbyteorder("<")).tobytes()
            for offset in range(0, len(data), self._chunk):
                chunk = data[offset : offset + self._chunk]
                self._request(Kind.WRITE, _PLACE.pack(index, offset) + chunk)
        status, ticks, stack = struct.unpack("<iQI", self._request(Kind.RUN))
        if status:
            raise TvmRnnError(
                f"the model of {self._archive.path} failed: "
                f"tvmgen_{self._archive.name}_run returned {status}."
            )
        return Invocation(ticks * self._tick, stack)

    def outputs(self) -> list[NDArray[Any]]:
        """The outputs of the last invocation."""
        arrays = []
        for index, tensor in enumerate(self._archive.outputs, len(self._archive.inputs)):
            data = b""
            for offset in range(0, tensor.size, self._chunk):
                size = struct.pack("<H", min(self._chunk, tensor.size - offset))
                data += self._request(Kind.READ, _PLACE.pack(index, offset) + size)
            array = np.frombuffer(data, tensor.dtype.newbyteorder("<"))
            arrays.append(array.astype(tensor.dtype).reshape(tensor.shape))
        return arrays

    def layer_cost(self, index: int) -> tuple[float, int]:
        """A layer's total cost since the last reset, and how often it was entered."""
        ticks, entries = struct.unpack("<QI", self._request(Kind.LAYER, struct.pack("<I", index)))
        return ticks * self._tick, entries

    def _request(self, kind: Kind, payload: bytes = b"") -> bytes:
        timeout = self._timeouts.handshake if kind is Kind.HELLO else self._timeouts.answer
        answer = self._link.exchange(kind, payload, timeout)
        if answer is None and kind is Kind.RUN:
            raise TvmRnnError(
                f"the model of {self._archive.path} did not finish in {timeout:g} s. "
                "If it needs longer, raise the project option timeout_sec."
            )
        if answer is None:
            raise TvmRnnError(
                f"the firmware did not answer {kind.name} in {timeout:g} s. "
                "Check that it is running."
            )
        if answer.kind == Kind.FAULT:
            fault = describe_fault(answer.payload, self._image)
            raise TvmRnnError(f"the model of {self._archive.path} crashed: {fault}.")
        if answer.kind != Kind.DONE:
            raise TvmRnnError(f"the firmware refused {kind.name}. Build and flash it again.")
        return answer.payload
