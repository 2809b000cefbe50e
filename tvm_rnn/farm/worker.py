"""The worker: it keeps one board on offer at the tracker, and starts a process for each job."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from typing import Any, NoReturn

from tvm_rnn.deploy.options import OptionValues
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm import wire
from tvm_rnn.farm.runner import LocalRunner
from tvm_rnn.farm.tracker import Tracker, no_tracker, parse_farm
from tvm_rnn.farm.wire import Address
from tvm_rnn.support.progress import Progress, no_progress
from tvm_rnn.targets.boards import find_board
from tvm_rnn.version import __version__

#: A tracker that was started at the same moment is up by then.
FIRST_CONTACT_SECONDS = 10.0
_POLL_SECONDS = 0.5
#: How long a client that was given this worker has to arrive.
_ARRIVAL_SECONDS = 5.0
_STOP_SECONDS = 3.0
_MAX_MATCH_KEY_LENGTH = 4096


def serve_board(
    board: str | os.PathLike[str],
    rpc_tracker: str,
    rpc_key: str,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    platform: str | None = None,
    project_options: OptionValues | None = None,
    log: Progress | None = None,
) -> NoReturn:
    """Offer one board to the clients of an RPC tracker, until interrupted.

    A worker compiles and runs whatever it is sent, with your rights and without authentication.

    Parameters
    ----------
    board, platform, project_options
        As for `run_archive`.
    rpc_tracker
        `HOST` or `HOST:PORT` of TVM's RPC tracker. The default port is 9090.
    rpc_key
        The name that clients ask for. Workers that share it must have the same kind of board.
    host, port
        Where to listen. Port 0 is any free one.
    log
        Called with a line when the worker finds or loses the tracker, and with warnings.

    Raises
    ------
    TvmRnnError
        For an unusable board, option or address, or if no tracker answers at the start.
    """
    tracker, key = parse_farm(rpc_tracker, rpc_key)
    target, log = find_board(board, platform), log or no_progress
    options = dict(project_options or {})
    setup = {"board": asdict(target), "options": options}
    facts = {
        "version": __version__,
        "identity": secrets.token_hex(8),
        "board": asdict(target),
        "compiler": LocalRunner(target, options).compiler,
    }

    with _listen(host, port) as listener:
        address = Address(*listener.getsockname()[:2])
        if not ipaddress.ip_address(address.host).is_loopback:
            log(
                f"Warning: whoever can reach {address} and the tracker can run any code on this "
                "machine. Use a trusted network only."
            )
        with contextlib.closing(_Listing(tracker, key, address, facts, log)) as listing:
            listing.start()
            while True:
                listing.refresh(free=True)
                if link := _next_client(listener, listing):
                    _supervise_job(link, setup, listing)


class _Listing:
    """This worker's entry at the tracker, made again whenever the tracker comes back."""

    def __init__(
        self, tracker: Address, key: str, own: Address, facts: dict[str, Any], log: Progress
    ) -> None:
        self._tracker_address, self._key, self._own = tracker, key, own
        self._host = None if ipaddress.ip_address(own.host).is_unspecified else own.host
        self._facts, self._log = facts, log
        self._tracker: Tracker | None = None
        #: Of the current offer, and when that was last seen unclaimed.
        self._match_key: str | None = None
        self._seen_open = 0.0

    def start(self) -> None:
        deadline = time.monotonic() + FIRST_CONTACT_SECONDS
        while self._tracker is None:
            try:
                self._register()
            except OSError as error:
                self.close()
                if time.monotonic() > deadline:
                    raise no_tracker(self._tracker_address, error) from error
                time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()
        self._tracker = self._match_key = None

    def refresh(self, *, free: bool) -> None:
        was_listed = self._tracker is not None
        try:
            tracker = self._tracker or self._register()
            if free and self._match_key is None:
                self._offer(tracker)
            elif self._match_key in tracker.open_offers():
                self._seen_open = time.monotonic()
            elif free and time.monotonic() - self._seen_open > _ARRIVAL_SECONDS:
                self._offer(tracker)
        except OSError as error:
            self.close()
            if was_listed:
                self._log(
                    f"Lost the tracker at {self._tracker_address}: {wire.cause(error)}. "
                    "Waiting for it to return."
                )

    def redeem(self, match_key: object) -> bool:
        """Whether this is the current offer's, which is then used up."""
        if self._match_key is None or match_key != self._match_key:
            return False
        self._match_key = None
        return True

    def _register(self) -> Tracker:
        self._tracker = Tracker(self._tracker_address)
        self._tracker.register(self._key, self._host, self._own.port, self._facts)
        self._log(
            f"Serving {self._facts['board']['name']} at {self._own}, with the key {self._key} "
            f"of the tracker at {self._tracker_address}."
        )
        return self._tracker

    def _offer(self, tracker: Tracker) -> None:
        # The tracker reads the key back from the part before the colon.
        self._match_key = f"{self._key}:{secrets.token_hex(16)}"
        tracker.offer(self._key, self._host, self._own.port, self._match_key)
        self._seen_open = time.monotonic()


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise TvmRnnError(f"--port cannot be {port}. Give 1 to 65535, or 0 for any free one.")
    if not host:  # which would mean every interface
        raise TvmRnnError("--host is empty. Give an address of this machine.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(socket.getaddrinfo(host, port, family)[0][4], family=family)
    except (socket.gaierror, UnicodeError):
        cause = "unknown host"
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
    raise TvmRnnError(
        f"cannot listen at {Address(host, port)}: {cause}. Give --host an address of this "
        "machine, and --port a free port or none."
    )


def _next_client(listener: socket.socket, listing: _Listing) -> socket.socket | None:
    """Accept only the client that the tracker has sent."""
    if not wire.is_readable(listener, _POLL_SECONDS):
        return None
    with contextlib.suppress(OSError), contextlib.ExitStack() as unless_expected:
        link = unless_expected.enter_context(listener.accept()[0])
        link.settimeout(wire.CONNECT_SECONDS)
        if listing.redeem(wire.receive(link, _MAX_MATCH_KEY_LENGTH)):
            unless_expected.pop_all()
            return link
    return None


def _supervise_job(link: socket.socket, setup: dict[str, Any], listing: _Listing) -> None:
    """However the job's process ends, nothing that it started or wrote outlasts this call."""
    start = f"import sys; sys.path[:] = {sys.path!r}; from tvm_rnn.farm.job import main; main()"
    with tempfile.TemporaryDirectory(prefix="tvm-rnn-job-", ignore_cleanup_errors=True) as scratch:
        with link:
            arguments = {**setup, "link": link.fileno(), "scratch": scratch}
            job = subprocess.Popen(
                [sys.executable, "-c", start, json.dumps(arguments, default=os.fspath)],
                # Nothing is written to it: the job stops when it closes, even if we are killed.
                stdin=subprocess.PIPE,
                env={**os.environ, "TMPDIR": scratch},
                pass_fds=[link.fileno()],
                start_new_session=True,
            )
        try:
            while not _has_ended(job, _POLL_SECONDS):
                listing.refresh(free=False)
        finally:
            assert job.stdin
            job.stdin.close()
            _has_ended(job, _STOP_SECONDS)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(job.pid, signal.SIGKILL)
            job.wait()


def _has_ended(job: subprocess.Popen[bytes], seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        job.wait(seconds)
    return job.returncode is not None
