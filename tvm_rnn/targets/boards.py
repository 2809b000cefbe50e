"""The stock boards and users' board files, for the compiler and the Project API servers alike."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import data_directory, read_file
from tvm_rnn.targets.board_schema import BOARD_NAME, FIELDS, NAME, check, check_row, one_of
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.targets.flash import FlashTiming, flash_timing

#: Lists users' board files, as PATH lists directories.
_FILES_VARIABLE = "TVM_RNN_BOARDS"
_MAX_FILE_BYTES = 128 << 10


@dataclass(frozen=True, kw_only=True)
class Board:
    """A row of the board table. What is unknown, or does not apply, is None."""

    name: str
    #: The template of `project_api/` that builds for it; None if it is only a memory budget.
    platform: str | None = None
    #: An `-mcpu` name.
    cpu: str | None = None
    #: `none`, `single` or `double`.
    fpu: str | None = None
    clock_hz: int | None = None
    #: Bytes of flash, and of the RAM that firmware uses by default.
    flash: int | None = None
    ram: int | None = None
    emulated: bool = False
    #: Its name in Zephyr.
    zephyr: str | None = None
    #: What finds it again from any directory: its name, or `FILE.json:NAME`.
    spec: str
    #: The `origin` and `length` of each. The vector table goes into BOOT if there is one.
    memories: dict[str, dict[str, int]] = field(default_factory=dict, hash=False)
    #: The fields of `slow_flash` that it gives itself. The others follow from its part and clock.
    flash_timing: dict[str, int] = field(default_factory=dict, hash=False)
    #: The `uart` that the host talks to, and its `tx` and `rx` pins.
    console: dict[str, str] = field(default_factory=dict, hash=False)
    flasher: str | None = None
    part: str | None = None
    #: The QEMU machine of an emulated board.
    qemu: str | None = None

    @property
    def target_cpu(self) -> str | None:
        """The CPU to compile for. None gives portable C: DSP and Helium kernels may use the FPU."""
        lacks_fpu = self.fpu == "none" and find_cpu(self.cpu).isa != "portable"
        return None if lacks_fpu else self.cpu

    @property
    def slow_flash(self) -> FlashTiming | None:
        """Its flash's wait states and caches. None if it has no wait states, or none are known."""
        return flash_timing(self.part, self.clock_hz, self.flash_timing)

    @property
    def on_qemu(self) -> Board | None:
        """What the `qemu` platform runs for it. None if its core's cycles have no model.

        That is QEMU's machine with the same core, cut down to the sizes of this board's memories.
        """
        if self.platform == "qemu":
            return self
        if not (self.memories and self.fpu and find_cpu(self.cpu).cycle_model):
            return None
        machines = (board for board in _stock_boards().values() if board.platform == "qemu")
        if (machine := next((board for board in machines if board.cpu == self.cpu), None)) is None:
            return None
        memories = {name: dict(memory) for name, memory in machine.memories.items()}
        for name in ("FLASH", "RAM"):
            memories[name]["length"] = min(
                each[name]["length"] for each in (memories, self.memories)
            )
        changes = {"platform": "qemu", "qemu": machine.qemu, "memories": memories}
        hardware = dict.fromkeys(("console", "flasher", "zephyr"))
        return _board(self.name, self.spec, _merge(row_of(self) | changes, hardware))

    @property
    def template(self) -> Path:
        if self.platform is None:
            raise TvmRnnError(
                f"board {self.name} has no platform: it is only a memory budget, so no firmware "
                "can be built for it. Compile or inspect for it, and run on a board with its core."
            )
        return data_directory("project_api") / self.platform


def row_of(board: Board) -> dict[str, Any]:
    """What a board file would hold, with nothing left to inherit."""
    return {key: getattr(board, key) for key in FIELDS if getattr(board, key)}


def list_boards() -> list[Board]:
    """The stock boards, then those of the files that `TVM_RNN_BOARDS` lists.

    Raises
    ------
    TvmRnnError
        If one of those files is unusable.
    """
    boards = _stock_boards()
    listed = filter(None, os.environ.get(_FILES_VARIABLE, "").split(os.pathsep))
    for path in dict.fromkeys(map(_absolute, listed)):
        for name, board in _read(path, f"{path} (listed in {_FILES_VARIABLE})").items():
            if name in boards:
                home = boards[name].spec.rpartition(":")[0] or "the stock table"
                raise TvmRnnError(
                    f"{path}: board {name!r} is already in {home}. Give it another name."
                )
            boards[name] = board
    return list(boards.values())


def find_board(name: str | os.PathLike[str], platform: str | None = None) -> Board:
    """Look up `NAME`, `FILE.json` or `FILE.json:NAME`, on its own platform or on `platform`.

    The `zephyr` platform also takes the name of any other board that Zephyr has, and `qemu`
    emulates any board with a Cortex-M4 or M55.
    """
    spec, stock = os.fspath(name), _stock_boards()
    if in_file := re.fullmatch(r"(.*\.json)(?::(.+))?", spec, re.IGNORECASE | re.DOTALL):
        board = _pick(_absolute(in_file[1]), in_file[2])
    elif spec in stock:
        board = stock[spec]
    elif spec in (known := {board.name: board for board in list_boards()}):
        board = known[spec]
    elif platform == "zephyr" and re.fullmatch(NAME, spec):
        board = Board(name=spec, platform=platform, zephyr=spec, spec=spec)
    else:
        names = [name for name, board in known.items() if platform in (None, board.platform)]
        raise TvmRnnError(
            f"unknown board {spec!r}. Choose one of {', '.join(names)}, or give a .json board file."
        )
    if platform is None or platform == board.platform:
        return board
    if platform == "zephyr" and board.zephyr:
        # Zephyr uses some emulated machines in its own way, so they have rows of their own.
        own_row = stock.get(board.zephyr) if board.spec in stock else None
        return replace(own_row or board, platform=platform)
    if platform == "qemu" and (emulated := board.on_qemu):
        return emulated
    raise TvmRnnError(
        f"the {platform} platform cannot build for {board.name}. "
        + (f"Use the {board.platform} platform." if board.platform else "Choose another board.")
    )


def _absolute(path: str) -> Path:
    # `Path.expanduser` would raise for a user who does not exist.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _stock_boards() -> dict[str, Board]:
    boards: dict[str, Board] = {}
    for name, row in json.loads(Path(__file__).with_name("boards.json").read_bytes()).items():
        boards[name] = _board(name, name, _inherit(row, boards))
    return boards


def _pick(path: Path, name: str | None) -> Board:
    boards = _read(path, str(path))
    if name is None and len(boards) == 1:
        return next(iter(boards.values()))
    if name is None or name not in boards:
        raise TvmRnnError(f"{path} defines {', '.join(boards)}. Choose one, as {path}:NAME.")
    return boards[name]


def _read(path: Path, label: str) -> dict[str, Board]:
    """The boards of a file. Each may extend a stock board, or one before it."""
    try:
        content = read_file(path, _MAX_FILE_BYTES, label)
        table = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise TvmRnnError(f"{label} is not valid JSON: {error}. Correct it.") from error
    if not (table and isinstance(table, dict) and all(isinstance(r, dict) for r in table.values())):
        raise TvmRnnError(
            f"{label} is not a board file. Write each board under its name, as in "
            '{"my_board": {"extends": "nucleo_f401re"}}.'
        )
    known = _stock_boards()
    for name, row in table.items():
        try:
            # A project's copy of a stock board needs no check, so its server needs no jsonschema.
            copies = (known[name], known[name].on_qemu) if name in known else ()
            if row not in map(row_of, filter(None, copies)):
                check(name, BOARD_NAME, "its name")
                check(row, {"properties": {"extends": one_of(known)}}, "the board")
                check_row(_inherit(row, known))
            known[name] = _board(name, f"{path}:{name}", _inherit(row, known))
        except (ValueError, RecursionError) as error:
            raise TvmRnnError(f"{label}: board {name!r}: {error}.") from error
    return {name: known[name] for name in table}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def _inherit(row: dict[str, Any], bases: dict[str, Board]) -> dict[str, Any]:
    base = row_of(bases[row["extends"]]) if "extends" in row else {}
    return _merge(base, {key: value for key, value in row.items() if key != "extends"})


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Objects merge member by member, and null removes one."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return {key: value for key, value in merged.items() if value is not None}


def _board(name: str, spec: str, row: dict[str, Any]) -> Board:
    memories = {name: _memory(name, **given) for name, given in row.get("memories", {}).items()}
    for (first, a), (second, b) in combinations(memories.items(), 2):
        if -b["length"] < b["origin"] - a["origin"] < a["length"]:
            raise ValueError(f"memories {first} and {second} overlap. Move one, or set it to null")
    flash, ram = (memories[key]["length"] if memories else None for key in ("FLASH", "RAM"))
    row = row | {"memories": memories, "clock_hz": int(row.get("clock_hz", 0)) or None}
    flash_timing(row.get("part"), row["clock_hz"], row.get("flash_timing", {}))  # checks it
    return Board(name=name, spec=spec, flash=flash, ram=ram, emulated="qemu" in row, **row)


def _memory(name: str, origin: str | float, length: str | float) -> dict[str, int]:
    start, size = _bytes(origin), _bytes(length)
    if start % 8 or start >= 1 << 32:
        raise ValueError(
            f"memories.{name}.origin is {json.dumps(origin)}. Give a multiple of 8, of 32 bits"
        )
    if not 1024 <= size <= (1 << 32) - start:
        raise ValueError(
            f"memories.{name}.length is {json.dumps(length)}. "
            'Give a size such as "128K", of at least 1K, that ends within the address space'
        )
    return {"origin": start, "length": size}


def _bytes(value: str | float) -> int:
    if not isinstance(value, str):
        return int(value)
    return int(value.rstrip("KkMm"), 0) << {"K": 10, "M": 20}.get(value[-1].upper(), 0)
