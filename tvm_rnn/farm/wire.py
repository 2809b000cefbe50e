"""Messages as TVM's tracker frames them: a 32-bit length, then JSON. Workers use the same."""

import base64
import json
import select
import socket
import struct
from typing import Any, NamedTuple

#: A worker says something this often while it has a job, and is lost after so long a silence.
HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 15.0
CONNECT_SECONDS = 4.0

INT32 = struct.Struct("<i")
_MAX_MESSAGE_LENGTH = 1 << 30
_BYTES = "$base64"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def connect(address: Address) -> socket.socket:
    try:
        return socket.create_connection(address, CONNECT_SECONDS)
    except UnicodeError as error:
        raise ConnectionError("that is not a host name") from error


def send(link: socket.socket, message: object) -> None:
    """`message` is what JSON holds, and may contain bytes."""
    text = json.dumps(message, default=_encode_bytes).encode()
    # Not `sendall`, whose timeout covers the whole of a long message.
    rest = memoryview(INT32.pack(len(text)) + text)
    while rest:
        rest = rest[link.send(rest) :]


def receive(link: socket.socket, longest: int = _MAX_MESSAGE_LENGTH) -> Any:
    """Raise OSError if the peer has gone, is silent or speaks another protocol."""
    (size,) = INT32.unpack(receive_bytes(link, INT32.size))
    try:
        if not 0 < size <= longest:
            raise ValueError(size)
        return json.loads(receive_bytes(link, size), object_hook=_decode_bytes)
    except (ValueError, TypeError, RecursionError) as error:
        raise ConnectionError("it speaks another protocol") from error


def receive_bytes(link: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = link.recv(min(size - len(data), 1 << 16))
        if not chunk:
            raise ConnectionError("the connection was closed")
        data += chunk
    return bytes(data)


def is_readable(link: socket.socket, seconds: float) -> bool:
    return bool(select.select([link], [], [], seconds)[0])


def cause(error: OSError) -> str:
    text = error.strerror or str(error)
    return text[:1].lower() + text[1:]


def _encode_bytes(value: bytes) -> dict[str, str]:
    return {_BYTES: base64.b64encode(value).decode()}


def _decode_bytes(entry: dict[str, Any]) -> Any:
    return base64.b64decode(entry[_BYTES]) if entry.keys() == {_BYTES} else entry
