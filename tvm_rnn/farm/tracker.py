"""A connection to TVM's RPC tracker.

TVM's own client cannot be used: it waits without a time limit, both for a tracker and for a key
that nobody serves.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm import wire
from tvm_rnn.farm.wire import Address

#: That of `tvmc` 0.18. The tracker's own default is 9190.
DEFAULT_PORT = 9090
_MAGIC = wire.INT32.pack(0x2F271)
#: The tracker lists whatever a server says of itself. Ours say it under this name.
_FACTS = "tvm_rnn"


class _Code(IntEnum):
    PUT = 3
    REQUEST = 4
    UPDATE_INFO = 5
    SUMMARY = 6
    GET_PENDING_MATCHKEYS = 7


@dataclass(frozen=True)
class Server:
    key: str
    address: Address
    #: None unless it is a `tvmc worker`.
    facts: dict[str, Any] | None


@dataclass(frozen=True)
class Ticket:
    """The right to one job on one worker."""

    address: Address
    match_key: str


def parse_farm(tracker: str | None, key: str | None) -> tuple[Address, str]:
    """Check the values of `--rpc-tracker` and `--rpc-key`."""
    if tracker is None or key is None:
        raise TvmRnnError("--rpc-tracker and --rpc-key go together. Give both.")
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", tracker)
    port = int(match[3] or DEFAULT_PORT) if match else 0
    if not match or not 0 < port < 1 << 16:
        raise TvmRnnError(
            f"--rpc-tracker cannot be {tracker!r}. Give HOST or HOST:PORT, such as "
            f"127.0.0.1:{DEFAULT_PORT}."
        )
    if not re.fullmatch(r"[^\s:]+", key):
        raise TvmRnnError(f"--rpc-key cannot be {key!r}. Give a name without spaces or colons.")
    return Address(match[1] or match[2], port), key


def no_tracker(address: Address, error: OSError) -> TvmRnnError:
    return TvmRnnError(
        f"no RPC tracker answers at {address}: {wire.cause(error)}. Check the address, or start "
        f"one there: python -m tvm.exec.rpc_tracker --host {address.host} --port {address.port} "
        f"--port-end {address.port + 1}"
    )


class Tracker:
    """Every method raises OSError if the tracker has gone."""

    def __init__(self, address: Address) -> None:
        self._link = wire.connect(address)
        self._ticket: Ticket | None = None
        try:
            self._link.sendall(_MAGIC)
            if wire.receive_bytes(self._link, len(_MAGIC)) != _MAGIC:
                raise ConnectionError("another program has that port")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """The tracker then forgets this connection's worker, offers and request."""
        self._link.close()

    def register(self, key: str, host: str | None, port: int, facts: dict[str, Any]) -> None:
        """With no `host`, clients are sent to the address that the tracker sees."""
        self._ask(_Code.UPDATE_INFO, {"key": f"server:{key}", "addr": [host, port], _FACTS: facts})

    def offer(self, key: str, host: str | None, port: int, match_key: str) -> None:
        self._ask(_Code.PUT, key, [port, match_key], host)

    def open_offers(self) -> list[str]:
        """The match keys of this connection that no client has been given."""
        return list(self._ask(_Code.GET_PENDING_MATCHKEYS))

    def servers(self) -> list[Server]:
        wire.send(self._link, [_Code.SUMMARY])
        while (summary := self._next_reply()) is None:
            pass
        return [
            Server(entry["key"].partition(":")[2], Address(*entry["addr"]), entry.get(_FACTS))
            for entry in summary["server_info"]
        ]

    def request(self, key: str) -> None:
        """Join the queue for a worker. `ticket` has the answer."""
        user, priority = "", 1
        wire.send(self._link, [_Code.REQUEST, key, user, priority])

    def ticket(self, seconds: float) -> Ticket | None:
        if self._ticket is None and wire.is_readable(self._link, seconds):
            self._next_reply()
        ticket, self._ticket = self._ticket, None
        return ticket

    def _next_reply(self) -> dict[str, Any] | None:
        """Return a summary, or keep a ticket, which arrives whenever a worker becomes free."""
        _, reply = wire.receive(self._link)
        if isinstance(reply, dict):
            return reply
        host, port, match_key = reply
        self._ticket = Ticket(Address(host, port), match_key)
        return None

    def _ask(self, *message: object) -> Any:
        wire.send(self._link, message)
        return wire.receive(self._link)
