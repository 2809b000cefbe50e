"""Getting jobs done by the workers of one key, whichever of them are alive."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import asdict
from typing import Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm import wire
from tvm_rnn.farm.job import Job
from tvm_rnn.farm.tracker import Server, Ticket, Tracker, no_tracker, parse_farm
from tvm_rnn.support.progress import Progress, no_progress
from tvm_rnn.targets.boards import Board
from tvm_rnn.version import __version__

#: Long enough for a tracker to be restarted, and its workers to find it again.
RECOVERY_SECONDS = 8.0
_POLL_SECONDS = 0.25
#: A job that ends so many connections to one worker is not sent to it again.
_MAX_DROPS = 3
#: What makes two boards the same, beside their names.
_HARDWARE = ("cpu", "fpu", "clock_hz", "flash", "ram", "emulated")


class JobError(TvmRnnError):
    """A worker has reported that it cannot do a job."""


class Farm:
    """Each job takes its turn in the tracker's queue. Several threads may have jobs at once.

    Every worker of the key must have `board` and `platform`, where those are given, and must
    measure as the others do.
    """

    def __init__(
        self,
        tracker: str | None,
        key: str | None,
        board: Board | None = None,
        platform: str | None = None,
        warn: Progress = no_progress,
    ) -> None:
        self._address, self._key = parse_farm(tracker, key)
        self._board, self._platform, self._warn = board, platform, warn
        self._queueing, self._closed = threading.Lock(), threading.Event()
        #: Why a worker gets no more jobs, by its identity, which changes when it is restarted.
        self._given_up: dict[str, str] = {}
        self._failure: TvmRnnError | None = None
        #: When the current wait began, or last found a usable worker registered.
        self._last_seen = 0.0
        workers = self._first_workers()
        #: How many workers there were at the start, and what all of them measure on.
        self.size = len(workers)
        self.facts = workers[0].facts or {}
        self._first_address = workers[0].address
        for worker in workers:
            if objection := self._objection(worker):
                raise TvmRnnError(f"the worker at {worker.address} {objection}.")

    def close(self) -> None:
        """Abandon every job in progress."""
        self._closed.set()

    def results(
        self,
        unfinished: Callable[[], Job | None],
        progress: Progress = no_progress,
        *,
        blame_worker: bool = False,
    ) -> Generator[Any, None, None]:
        """Give the results of a job as they arrive.

        `unfinished` returns what is left of the job, if anything, and is asked again whenever a
        worker is lost. With `blame_worker` the job is known to be good, so a worker that reports
        an error has a fault, and another is tried.
        """
        dropped_by: list[str] = []
        while job := unfinished():
            progress(f"Waiting for a worker of {self._key}")
            worker, ticket = self._next_free()
            try:
                link = wire.connect(ticket.address)
            except OSError as error:
                self._give_up(worker, f"cannot be reached from here: {wire.cause(error)}")
                continue
            try:
                with link:
                    yield from self._converse(link, ticket, job, progress)
                return
            except JobError as error:
                if not blame_worker:
                    raise JobError(f"on the worker at {worker.address}: {error}") from None
                self._give_up(worker, f"failed: {str(error).rstrip('.')}")
            except TimeoutError:
                self._give_up(worker, "has stopped answering")
            except OSError:
                dropped_by.append(_identity(worker))
                if dropped_by.count(_identity(worker)) == _MAX_DROPS:
                    self._give_up(worker, f"dropped the same job {_MAX_DROPS} times")
                else:
                    self._warn(f"the worker at {worker.address} dropped a job. It is queued again.")

    def _converse(
        self, link: socket.socket, ticket: Ticket, job: Job, progress: Progress
    ) -> Generator[Any, None, None]:
        link.settimeout(wire.SILENCE_SECONDS)
        wire.send(link, ticket.match_key)
        wire.send(link, job)
        heard = time.monotonic()
        while time.monotonic() - heard < wire.SILENCE_SECONDS:
            self._require_open()
            if wire.is_readable(link, _POLL_SECONDS):
                match wire.receive(link):
                    case {"result": result}:
                        yield result
                    case {"done": True}:
                        return
                    case {"error": message}:
                        raise JobError(message)
                    case {"step": step}:
                        progress(step)
                heard = time.monotonic()
        raise TimeoutError

    def _give_up(self, worker: Server, reason: str) -> None:
        message = f"the worker at {worker.address} {reason}."
        self._given_up[_identity(worker)] = message
        self._warn(f"{message} It gets no more jobs.")

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise TvmRnnError("the job was abandoned.")

    def _first_workers(self) -> list[Server]:
        try:
            with contextlib.closing(Tracker(self._address)) as tracker:
                servers = tracker.servers()
        except OSError as error:
            raise no_tracker(self._address, error) from error
        workers = [server for server in servers if server.key == self._key]
        if not workers:
            keys = ", ".join(sorted({server.key for server in servers}))
            board = self._board.spec if self._board else "BOARD"
            raise TvmRnnError(
                f"the tracker at {self._address} has no worker with the key {self._key!r}. "
                + (f"Choose from {keys}, or start one: " if keys else "Start one: ")
                + f"tvmc worker --board {board} --rpc-tracker {self._address} --rpc-key {self._key}"
            )
        return workers

    def _objection(self, worker: Server) -> str | None:
        if worker.facts is None:
            return "is a plain TVM RPC server. Run `tvmc worker` in its place, or change its key"
        if (version := worker.facts["version"]) != __version__:
            return f"has tvm-rnn {version}, and this is {__version__}. Install the same on both"
        theirs = worker.facts["board"]
        if self._board:
            ours = asdict(self._board)
            if theirs["name"] != ours["name"]:
                return (
                    f"has the board {theirs['name']}, not {ours['name']}. Check --board and "
                    "--rpc-key"
                )
            if differing := [fact for fact in _HARDWARE if theirs[fact] != ours[fact]]:
                return (
                    f"has a {ours['name']} with another {' and '.join(differing)}. "
                    "Use the same board file on both"
                )
        if self._platform not in (None, theirs["platform"]):
            return (
                f"builds with the platform {theirs['platform']}, not {self._platform}. "
                "Give both the same --platform"
            )
        usual, own = _setup(self.facts), _setup(worker.facts)
        if fact := next((fact for fact in usual if usual[fact] != own[fact]), None):
            return (
                f"has the {fact} {own[fact]}, and the one at {self._first_address} has "
                f"{usual[fact]}. Give each set-up a key of its own"
            )
        return None

    def _next_free(self) -> tuple[Server, Ticket]:
        """Wait for as long as there is a worker to wait for."""
        # One request at a time is enough, and spares the tracker's backlog of one connection.
        with self._queueing:
            self._last_seen = time.monotonic()
            while self._failure is None:
                try:
                    with contextlib.closing(Tracker(self._address)) as tracker:
                        if found := self._queue(tracker):
                            return found
                    problem = self._no_workers()
                except OSError as error:
                    problem = no_tracker(self._address, error)
                if time.monotonic() > self._last_seen + RECOVERY_SECONDS:
                    self._failure = problem
                self._closed.wait(_POLL_SECONDS)
                self._require_open()
            raise self._failure

    def _queue(self, tracker: Tracker) -> tuple[Server, Ticket] | None:
        """Return None as soon as no usable worker is registered."""
        if not self._usable(tracker):
            return None
        tracker.request(self._key)
        while True:
            self._require_open()
            ticket = tracker.ticket(_POLL_SECONDS)
            workers = {worker.address: worker for worker in self._usable(tracker)}
            if not workers:
                return None
            self._last_seen = time.monotonic()
            if ticket and ticket.address in workers:
                return workers[ticket.address], ticket
            if ticket:  # its worker will notice that nobody comes, and offer itself again
                tracker.request(self._key)

    def _usable(self, tracker: Tracker) -> list[Server]:
        workers = [server for server in tracker.servers() if server.key == self._key]
        for worker in workers:
            if _identity(worker) not in self._given_up and (objection := self._objection(worker)):
                self._give_up(worker, objection)
        return [worker for worker in workers if _identity(worker) not in self._given_up]

    def _no_workers(self) -> TvmRnnError:
        reasons = "".join(f"\n  {reason}" for reason in list(self._given_up.values()))
        return TvmRnnError(
            f"all workers with the key {self._key!r} have gone or failed. Start them again, and "
            f"repeat this command.{reasons}"
        )


def _setup(facts: dict[str, Any]) -> dict[str, Any]:
    """What workers must agree on to share a key."""
    board = {fact: facts["board"][fact] for fact in ("platform", *_HARDWARE)}
    return {"board": facts["board"]["name"], "compiler": facts["compiler"], **board}


def _identity(worker: Server) -> str:
    return str((worker.facts or {}).get("identity", worker.address))
