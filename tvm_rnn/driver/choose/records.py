"""Tuning records, in AutoTVM's log format: one JSON object on each line."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from tvm_rnn.code.lanes import Config
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.lower.schedule.workloads import READERS, Workload
from tvm_rnn.targets.cpus import ANY_CPU, CPUS, Target

#: A configuration as a dictionary key.
ConfigKey = frozenset[tuple[str, int | str]]

_LOG_VERSION = 0.2
_FAILED_COSTS = (1e9,)
#: The member for what the format has no place for. AutoTVM's reader ignores it.
_OURS = "rnn_mcu"
_OUR_FIELDS = ("count", "unit", "emulated", "compiler", "flash", "ram", "message")

_MAX_FILE_BYTES = 64 << 20
#: Lines, or records where several share a line. Real records reach the limit on bytes first.
_MAX_ROWS = 250_000
_MAX_LINE_LENGTH = 1 << 14
#: Keeps a line within that, even if each character is escaped.
_MAX_MESSAGE_LENGTH = 1000
#: Beyond any measurement or size, yet safe to add, divide and print.
_LARGEST = 1 << 60

_DAMAGED = "damaged, or cut off"
_FOREIGN = "from another tool"
_STALE = "made for other versions of the kernels; tune again"

_version_of = cache(version)


class ErrorNo(IntEnum):
    NONE = 0
    INVALID_CONFIG = 1
    HOST_COMPILE = 2
    DEVICE_COMPILE = 3
    DEVICE_RUN = 4
    WRONG_ANSWER = 5
    BUILD_TIMEOUT = 6
    RUN_TIMEOUT = 7
    UNKNOWN = 8


class Setup(NamedTuple):
    """Costs can be compared only where this is equal."""

    board: str
    emulated: bool
    unit: str
    compiler: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """One trial. Its costs are for doing the work once, so for one trip of its loop."""

    cpu: Target
    board: str
    workload: Workload
    config: Config
    #: Seconds, for each repeat. A failed trial needs none.
    costs: tuple[float, ...] = _FAILED_COSTS
    error_no: ErrorNo = ErrorNo.NONE
    #: The seconds spent on the trial, and its Unix time.
    all_cost: float = 0.0
    timestamp: float = 0.0
    #: The mean cost in `unit`, where that is cycles or instructions.
    count: int | float | None = None
    unit: str = "seconds"
    emulated: bool = False
    compiler: str = ""
    #: The candidate's own bytes, if known.
    flash: int | None = None
    ram: int | None = None
    #: Why it failed.
    message: str = ""
    #: If it failed: the other configurations that generate the same C.
    twins: tuple[Config, ...] = ()

    @property
    def keys(self) -> set[ConfigKey]:
        """Of every configuration that it speaks for."""
        return {config_key(config) for config in (self.config, *self.twins)}

    @property
    def cost(self) -> float:
        """In `unit`; infinite if the trial failed."""
        if self.error_no:
            return math.inf
        return sum(self.costs) / len(self.costs) if self.count is None else self.count

    @property
    def blames_code(self) -> bool:
        """It failed for a reason that would recur, unlike a clock that did not advance."""
        return self.error_no not in (ErrorNo.NONE, ErrorNo.UNKNOWN)

    @property
    def setup(self) -> Setup:
        return Setup(model_name(self.board), self.emulated, self.unit, self.compiler)


_FIELD_TYPES = get_type_hints(Record)


@dataclass(frozen=True)
class Log:
    records: list[Record] = field(default_factory=list)
    #: One for each file and kind of skipped line.
    warnings: list[str] = field(default_factory=list)


def config_key(config: Config) -> ConfigKey:
    return frozenset(config.items())


@cache
def space_of(workload: Workload, cpu: Target) -> dict[ConfigKey, Config]:
    """The workload's configurations, in their order."""
    return {config_key(config): config for config in workload.space(cpu)}


def encode(record: Record) -> str:
    """The record's line, without a line break."""
    workload, cpu = record.workload, record.cpu
    core = f"-keys=arm_cpu,cpu -mcpu={cpu.name}" if cpu.name else "-keys=cpu"
    space, key = space_of(workload, cpu), config_key(record.config)
    costs = _FAILED_COSTS if record.error_no else record.costs
    ours = {name: getattr(record, name) for name in _OUR_FIELDS}
    ours["message"] = record.message[:_MAX_MESSAGE_LENGTH]
    ours["twins"] = record.twins or None
    row = {
        "input": [f"c {core} -model={model_name(record.board)}", workload.name, workload.args, {}],
        "config": {
            "index": list(space).index(key),
            "code_hash": workload.version(record.config),
            "entity": [[knob, "ot", value] for knob, value in space[key].items()],
        },
        "result": [costs, record.error_no, round(record.all_cost, 3), round(record.timestamp, 3)],
        "version": _LOG_VERSION,
        "tvm_version": _version_of("apache-tvm"),
        _OURS: {name: value for name, value in ours.items() if value not in (None, "")},
    }
    return json.dumps(row, allow_nan=False)


@cache
def model_name(board: str) -> str:
    """A board's name as one word of a TVM target."""
    return re.sub(r"[^\w./@+-]", "_", board, flags=re.ASCII)


def append_records(path: str | os.PathLike[str], records: Iterable[Record]) -> None:
    """Add to a log, or start one. The lines are on the disk when this returns."""
    lines = "".join(f"{encode(record)}\n" for record in records).encode()
    try:
        with Path(path).open("a+b") as file:
            if lines and (size := file.seek(0, os.SEEK_END)):
                file.seek(size - 1)
                if file.read(1) != b"\n":  # the last writer was cut off
                    lines = b"\n" + lines
            file.write(lines)
            file.flush()
            if Path(path).is_file():
                os.fsync(file.fileno())
    except OSError as error:
        raise TvmRnnError(
            f"cannot write {path}: {error.strerror or error}. Choose another path for the records."
        ) from error


def read_records(paths: Iterable[str | os.PathLike[str]], cpu: Target | None = None) -> Log:
    """The usable records, only those of `cpu` if given. An unreadable or huge file is an error."""
    log = Log()
    for path in paths:
        skipped: dict[str, list[int]] = {}
        for count, (number, row) in enumerate(_numbered_rows(_read_text(path))):
            if count == _MAX_ROWS:
                raise _too_large(path, f"{_MAX_ROWS:,} records")
            found = _decode(row, cpu)
            if isinstance(found, Record):
                log.records.append(found)
            else:
                skipped.setdefault(found, []).append(number)
        for reason, numbers in skipped.items():
            first, count = numbers[0], len(set(numbers))
            lines = f"line {first}" if count == 1 else f"{count:,} lines, the first at {first}"
            log.warnings.append(f"{path}: skipped {lines}: {reason}.")
    return log


def _read_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TvmRnnError(
            f"cannot read {path}: {error.strerror}. Give a file that tvmc tune wrote."
        ) from error
    if len(content) > _MAX_FILE_BYTES:
        raise _too_large(path, f"{_MAX_FILE_BYTES >> 20} MiB")
    if max(content.count(b"\n"), content.count(b"\r")) > _MAX_ROWS:
        raise _too_large(path, f"{_MAX_ROWS:,} lines")
    # Records are ASCII, so this undoes UTF-16 and byte order marks in any part of a merged file.
    return content.replace(b"\0", b"").decode("ascii", "ignore")


def _too_large(path: str | os.PathLike[str], limit: str) -> TvmRnnError:
    return TvmRnnError(
        f"{path} holds more than {limit}, the limit for a record file. Split it into several."
    )


def _numbered_rows(text: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        for row in _rows(line.strip()) if len(line) <= _MAX_LINE_LENGTH else [None]:
            yield number, row


def _rows(line: str) -> Iterator[Any]:
    """The objects on a line, and None for anything else there.

    Concatenation glues a file's first record to a last line that has no line break.
    """
    decoder, done = json.JSONDecoder(), 0
    while (rest := line[done:].lstrip()) and not rest.startswith("#"):
        try:
            row, length = decoder.raw_decode(rest)
        except (ValueError, RecursionError):
            row, length = None, rest.find('{"input"', 1)
        yield row
        if length < 0:
            return
        done = len(line) - len(rest) + length


def _decode(row: Any, wanted: Target | None) -> Record | str:
    """A record, or the reason to skip it."""
    try:
        if "v" in row:  # AutoTVM's first format
            return _FOREIGN
        target, task, args, _ = row["input"]
        cpu, board = _read_target(target)
        if task not in READERS or cpu is None:
            return _FOREIGN
        if wanted not in (None, cpu):
            return f"tuned for another CPU than {wanted.name or 'portable C'}"
        entity = {knob: value for knob, _, value in row["config"]["entity"]}
        workload = _read_workload(task, _frozen(args))
        space = space_of(workload, cpu)
        config = space.get(config_key(entity))
        if config is None or row["config"]["code_hash"] != workload.version(config):
            return _STALE
        costs, error_no, all_cost, timestamp = row["result"]
        ours = {name: value for name, value in row.get(_OURS, {}).items() if name in _OUR_FIELDS}
        twins = map(config_key, row.get(_OURS, {}).get("twins", ()))
        record = Record(
            cpu=cpu,
            board=board,
            workload=workload,
            config=config,
            costs=tuple(costs),
            error_no=ErrorNo(error_no),
            all_cost=float(all_cost),
            timestamp=float(timestamp),
            twins=tuple(space[key] for key in twins if key in space),
            **ours,
        )
        return record if _is_sound(record) else _DAMAGED
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return _DAMAGED


def _is_sound(record: Record) -> bool:
    if not all(isinstance(getattr(record, name), _FIELD_TYPES[name]) for name in _OUR_FIELDS):
        return False
    if not all(0 <= (size or 0) < _LARGEST for size in (record.flash, record.ram)):
        return False
    if record.error_no:
        return True
    is_whole = bool(record.costs) and (record.count is not None or record.unit == "seconds")
    return is_whole and all(1 / _LARGEST < cost < _LARGEST for cost in (*record.costs, record.cost))


@cache
def _read_target(target: str) -> tuple[Target | None, str]:
    options = dict(re.findall(r"\s-(\w+)=(\S+)", target))
    return CPUS.get(options["mcpu"]) if "mcpu" in options else ANY_CPU, options.get("model", "")


@cache
def _read_workload(task: str, args: tuple[Any, ...]) -> Workload:
    return READERS[task](args)


def _frozen(items: list[Any]) -> tuple[Any, ...]:
    if any(isinstance(item, int) and item > _LARGEST for item in items):
        raise OverflowError
    return tuple([_frozen(item) if isinstance(item, list) else item for item in items])
