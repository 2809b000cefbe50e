"""Building an image of several candidates, and running each of them on a board.

Only bytes and JSON cross this interface, so a runner may be on another machine.
"""

from __future__ import annotations

import base64
import math
import re
import tempfile
import time
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Protocol, TypedDict

import numpy as np
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from tvm_rnn.deploy.client import ServerError
from tvm_rnn.deploy.device import Device
from tvm_rnn.deploy.options import ALL_METHODS, OptionValues, checked_values
from tvm_rnn.deploy.project import Project, temporary_project, user_options
from tvm_rnn.driver.choose.records import ErrorNo
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.package.archive import read_archive
from tvm_rnn.targets.boards import Board

#: In one request to the firmware.
_MAX_RUNS = 2**30
#: Keeps a measurement from falling just short of its least duration again.
_RUNS_MARGIN = 1.1


class RunnerLostError(TvmRnnError):
    """The runner can do no more, through no fault of the image. Give the image to another."""


class Facts(TypedDict):
    """What a runner measures on. Runners can share work if these are equal."""

    board: str
    platform: str
    #: The CPU to generate code for; None for portable C.
    cpu: str | None
    compiler: str
    emulated: bool
    clock_hz: int | None
    flash: int | None
    ram: int | None


class Request(TypedDict):
    #: Which of the image's candidates to run.
    candidates: list[int]
    number: int
    repeat: int
    min_repeat_ms: int
    #: Seconds that one run of a candidate may take.
    timeout: int


class Outcome(TypedDict):
    candidate: int
    error_no: int
    #: Why it failed.
    message: str
    #: Of one run, for each repeat.
    costs: list[float]
    #: `seconds`, `cycles` or `instructions`; empty if the image could not be built.
    unit: str
    clock_hz: int | None
    #: The state after its first run, in Base64.
    state: str
    #: Bytes of its code and constants, or 0 if the firmware does not tell.
    flash: int


class Runner(Protocol):
    """One board. It is used by one thread at a time."""

    @property
    def facts(self) -> Facts: ...

    def run(self, image: bytes, request: Request) -> Generator[Outcome, None, None]:
        """Give each candidate's outcome as soon as it is known, or raise RunnerLostError.

        If the image cannot be built, they all fail with DEVICE_COMPILE.
        """
        ...

    def cancel(self) -> None:
        """From another thread: the tuning is over, so `run` must not wait without end."""


def module_name(candidate: int) -> str:
    return f"trial{candidate}"


class LocalRunner:
    """A board or an emulator that this machine reaches through the Project API."""

    def __init__(self, board: Board, options: OptionValues | None = None) -> None:
        self._board, self._options = board, dict(options or {})
        values = checked_values(user_options(board), self._options, *ALL_METHODS)
        self.facts = Facts(
            board=board.name,
            platform=str(board.platform),
            cpu=board.target_cpu,
            compiler=str(values.get("compiler") or "gcc"),
            emulated=board.emulated,
            clock_hz=board.clock_hz,
            flash=board.flash,
            ram=board.ram,
        )

    def run(self, image: bytes, request: Request) -> Generator[Outcome, None, None]:
        options = {"timeout_sec": request["timeout"], **self._options}
        try:
            with tempfile.TemporaryDirectory(prefix="tvm-rnn-") as directory:
                path = Path(directory, "trials.tar")
                path.write_bytes(image)
                with temporary_project(read_archive(path), self._board, options) as project:
                    yield from _run_image(project, request)
        except (TvmRnnError, OSError) as error:
            raise RunnerLostError(f"cannot measure on {self._board.name}: {error}") from error

    def cancel(self) -> None:
        """Every step here has its time limit."""


def _run_image(project: Project, request: Request) -> Generator[Outcome, None, None]:
    try:
        project.server.build(project.options)
    except ServerError as error:
        project.server.info()  # raises if the server has died, which is not the image's fault
        yield from (_failure(n, ErrorNo.DEVICE_COMPILE, error) for n in request["candidates"])
        return
    sizes, device = _sizes(project.firmware), _restart(project)
    timeout = int(str(project.options["timeout_sec"])) or math.inf
    for candidate in request["candidates"]:
        trial = _Trial(device, candidate)
        try:
            state = base64.b64encode(trial.first_state()).decode()
            costs = trial.costs(request, timeout)
        except TvmRnnError as error:
            hung = time.monotonic() - trial.last_start >= timeout
            # A candidate is blamed only once the board has shown that it still works.
            device = _restart(project)
            error_no = ErrorNo.RUN_TIMEOUT if hung else ErrorNo.DEVICE_RUN
            yield _failure(candidate, error_no, error, device.unit)
            continue
        yield Outcome(
            candidate=candidate,
            error_no=0,
            message="",
            costs=costs,
            unit=device.unit,
            clock_hz=device.clock_hz,
            state=state,
            flash=sizes[module_name(candidate)],
        )


def _restart(project: Project) -> Device:
    project.flash()
    return project.connect()


def _failure(candidate: int, error_no: ErrorNo, error: Exception, unit: str = "") -> Outcome:
    return Outcome(
        candidate=candidate,
        error_no=int(error_no),
        message=re.sub(r"the model of .*?trials\.tar", "it", str(error)),
        costs=[],
        unit=unit,
        clock_hz=None,
        state="",
        flash=0,
    )


class _Trial:
    """One candidate of a running image. `image.c.j2` is the other end."""

    def __init__(self, device: Device, candidate: int) -> None:
        self._device, self._candidate = device, candidate
        self.last_start = time.monotonic()
        self._first_cost = self._first_seconds = 0.0

    def first_state(self) -> bytes:
        """This run also warms the caches."""
        self._first_cost = self._run(1)
        self._first_seconds = time.monotonic() - self.last_start
        return self._device.outputs()[0].tobytes()

    def costs(self, request: Request, timeout: float) -> list[float]:
        if self._device.emulated:  # every run would give the same count
            return [self._first_cost]
        device, number = self._device, request["number"]
        per_second = 1 if device.unit == "seconds" else device.clock_hz
        least = request["min_repeat_ms"] / 1000 * (per_second or 0)
        # The time limit is that of one run, so many runs are asked for in several parts.
        seconds = self._first_cost / per_second if per_second else self._first_seconds
        most = max(1, int(min(timeout / 4 / (seconds or 1e-9), _MAX_RUNS)))
        costs: list[float] = []
        while len(costs) < request["repeat"]:
            total = sum(self._run(min(most, number - done)) for done in range(0, number, most))
            if 0 < total < least:  # the cold first run is no guide to how many it takes
                number = math.ceil(number * least / total * _RUNS_MARGIN)
            else:
                costs.append(total / number)
        return costs

    def _run(self, times: int) -> float:
        """Restore the starting state, then time the runs alone."""
        for runs in (0, times):
            self.last_start = time.monotonic()
            cost = self._device.invoke([np.array([self._candidate, runs], np.int32)]).cost
        return cost


def _sizes(firmware: Path) -> Counter[str]:
    """By module: a symbol is a module's if its name says so, or else that of its source file."""
    sizes: Counter[str] = Counter()
    with firmware.open("rb") as stream:
        if stream.read(4) != b"\x7fELF":
            return sizes
        elf = ELFFile(stream)
        stored = {
            n for n, part in enumerate(elf.iter_sections()) if part["sh_type"] == "SHT_PROGBITS"
        }
        table, source = elf.get_section_by_name(".symtab"), ""
        for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
            if symbol["st_info"]["type"] == "STT_FILE":
                source = symbol.name
            name = source if symbol["st_info"]["bind"] == "STB_LOCAL" else symbol.name
            if symbol["st_shndx"] in stored and (module := re.search(r"trial\d+(?=_)", name)):
                sizes[module[0]] += symbol["st_size"]
    return sizes
