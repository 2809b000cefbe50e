"""The process in which a worker does one job. It leads a process group, and ends all of it."""

import contextlib
import json
import os
import queue
import select
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from tvm_rnn.deploy.options import OptionValues
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm import wire
from tvm_rnn.support.progress import Progress
from tvm_rnn.targets.boards import Board

#: A message with a "kind", and whatever that kind needs.
Job: TypeAlias = dict[str, Any]

#: For each kind of job, the module whose `do_job(job, bench)` yields its results.
_KINDS = {"run": "tvm_rnn.farm.run", "trials": "tvm_rnn.farm.runner"}
_POLL_SECONDS = 0.05
#: For a flasher or an emulator to release what it holds.
_GRACE_SECONDS = 0.3


@dataclass(frozen=True)
class Bench:
    """What a worker has for doing a job."""

    board: Board
    options: OptionValues
    #: Removed after the job.
    scratch: Path
    progress: Progress


def main() -> None:
    setup = json.loads(sys.argv[1])
    link = socket.socket(fileno=setup["link"])
    link.set_inheritable(False)
    link.settimeout(wire.SILENCE_SECONDS)
    messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    board, scratch = Board(**setup["board"]), Path(setup["scratch"])
    bench = Bench(board, setup["options"], scratch, lambda step: messages.put({"step": step}))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    finished = False
    try:
        # The link closes before any tool is stopped, so that no client mistakes a stopped
        # emulator for a crashed kernel.
        with link, contextlib.suppress(OSError):
            arguments = (wire.receive(link), bench, messages.put)
            threading.Thread(target=_work, args=arguments, daemon=True).start()
            finished = _relay(messages, link)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not finished:
            os.killpg(os.getpid(), signal.SIGTERM)
            time.sleep(_GRACE_SECONDS)
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)


def _work(job: Job, bench: Bench, post: Callable[[dict[str, Any]], None]) -> None:
    try:
        for result in import_module(_KINDS[job["kind"]]).do_job(job, bench):
            post({"result": result})
        post({"done": True})
    except TvmRnnError as error:
        post({"error": str(error)})
    except Exception as error:  # the client must hear of it, and the worker's owner see where
        traceback.print_exc()
        post({"error": f"{error!r}. The worker's output has the traceback."})


def _relay(messages: queue.SimpleQueue[dict[str, Any]], link: socket.socket) -> bool:
    """Pass on messages and heartbeats. Return False if the client or the worker goes first."""
    last_sent = time.monotonic()
    # Neither sends anything more, so each becomes readable only by closing.
    while not select.select([link, sys.stdin], [], [], _POLL_SECONDS if messages.empty() else 0)[0]:
        if messages.empty() and time.monotonic() - last_sent < wire.HEARTBEAT_SECONDS:
            continue
        message = {} if messages.empty() else messages.get()
        wire.send(link, message)
        last_sent = time.monotonic()
        if "done" in message or "error" in message:
            return True
    return False
