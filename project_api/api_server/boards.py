"""The board table and users' board files, which docs/boards.md describes.

Every value of a `Board` has been checked, and is safe in C, a linker script or a command.
`tvm_rnn.targets.boards` loads this module under another package name, so its imports are relative.
"""

from __future__ import annotations

import json
import os
import re
import stat
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from .errors import ProjectError

#: Lists users' board files, as PATH lists directories.
FILES_VARIABLE = "TVM_RNN_BOARDS"

_STOCK = Path(__file__).resolve().parent.parent / "boards.json"
_MAX_FILE_BYTES = 128 << 10
_MAX_MEMORIES = 32
_ISAS = ("portable", "dsp", "helium")
_FPUS = ("none", "single", "double")
#: By core: the last of `_ISAS` that it runs, and the FPUs that it comes with.
_CORES = {
    "cortex-m0": ("portable", ("none",)),
    "cortex-m0plus": ("portable", ("none",)),
    "cortex-m3": ("portable", ("none",)),
    "cortex-m23": ("portable", ("none",)),
    "cortex-m4": ("dsp", ("none", "single")),
    "cortex-m7": ("dsp", _FPUS),
    "cortex-m33": ("dsp", ("none", "single")),
    "cortex-m55": ("helium", ("none", "double")),
    "cortex-m85": ("helium", ("none", "double")),
}
#: The fields that each platform cannot do without. A board with none is only a budget.
_NEEDS: dict[str | None, tuple[str, ...]] = {
    "host": (),
    "qemu": ("cpu", "fpu", "memories", "qemu"),
    "stm32": ("cpu", "fpu", "memories", "clock_hz", "part", "console"),
    "zephyr": ("zephyr",),
    None: ("cpu", "fpu", "memories"),
}
_FLASHERS = ("openocd", "st-flash", "pyocd", "stm32cubeprogrammer")
_NAME = r"[A-Za-z0-9][A-Za-z0-9_@./-]{0,99}"
_PIN = (r"P[A-K](1[0-5]|[0-9])", 'a pin such as "PA2"')


@dataclass(frozen=True)
class Memory:
    origin: int
    length: int


@dataclass(frozen=True)
class Console:
    uart: str
    tx: str
    rx: str


@dataclass(frozen=True)
class Board:
    name: str
    platform: str | None = None
    cpu: str | None = None
    fpu: str | None = None
    clock_hz: int | None = None
    #: Firmware goes into FLASH and RAM, and its vector table into BOOT if there is one.
    memories: dict[str, Memory] = field(default_factory=dict)
    console: Console | None = None
    flasher: str | None = None
    part: str | None = None
    #: The QEMU machine of an emulated board.
    qemu: str | None = None
    zephyr: str | None = None
    #: The user's file that defines it.
    file: Path | None = field(default=None, compare=False)

    @property
    def isas(self) -> tuple[str, ...]:
        """The kernels that it runs. Where the core is unknown, they may build as plain C."""
        return _ISAS[: _ISAS.index(_CORES[self.cpu][0]) + 1] if self.cpu else _ISAS

    def row(self) -> dict[str, Any]:
        """What a board file would hold, with nothing left to inherit."""
        fields = asdict(self)
        return {key: fields[key] for key in _FIELDS if fields[key]}


def known_boards() -> dict[str, Board]:
    """The stock boards, then those of the files that `FILES_VARIABLE` lists."""
    stock = _stock_boards()
    boards = dict(stock)
    listed = filter(None, os.environ.get(FILES_VARIABLE, "").split(os.pathsep))
    for path in dict.fromkeys(map(_absolute, listed)):
        for name, board in _read(path, stock, f"{path} (listed in {FILES_VARIABLE})").items():
            if name in boards:
                raise ProjectError(
                    f"{path}: board {name!r} is already in "
                    f"{boards[name].file or 'the stock table'}. Give it another name."
                )
            boards[name] = board
    return boards


def find(spec: str, platform: str | None = None) -> Board:
    """The board that `NAME`, `FILE.json` or `FILE.json:NAME` means, on `platform` or its own."""
    stock = _stock_boards()
    if in_file := re.fullmatch(r"(.*\.json)(?::(.+))?", spec, re.IGNORECASE):
        board = _pick(_absolute(in_file[1]), in_file[2], stock)
    elif spec in stock:
        board = stock[spec]
    elif spec in (known := known_boards()):
        board = known[spec]
    elif platform == "zephyr" and re.fullmatch(_NAME, spec):
        board = Board(spec, platform, zephyr=spec)
    else:
        names = [name for name, board in known.items() if platform in (None, board.platform)]
        raise ProjectError(
            f"unknown board {spec!r}. Choose one of {', '.join(names)}, or give a .json board file."
        )
    if platform is None or platform == board.platform:
        return board
    if platform == "zephyr" and board.zephyr:
        # Zephyr uses some emulated machines in its own way, so they have rows of their own.
        return replace(board if board.file else stock.get(board.zephyr, board), platform=platform)
    raise ProjectError(
        f"the {platform} platform cannot build for {board.name}. "
        + (f"Use the {board.platform} platform." if board.platform else "Choose another board.")
    )


def save(board: Board, path: Path) -> None:
    """Write a board file that needs no other, for `load`."""
    path.write_text(json.dumps({board.name: board.row()}, indent=2) + "\n")


def load(path: Path) -> Board:
    return _pick(path, None, {})


def require_isa(board: Board, isa: str, archive: Path) -> None:
    if isa not in board.isas:
        others = [name for name, other in _stock_boards().items() if isa in other.isas]
        raise ProjectError(
            f"{archive} holds {isa!r} kernels, which {board.name} cannot run. "
            f"Compile the model again with --board {board.file or board.name}"
            + (f", or run it on {' or '.join(others[:2])}." if others else ".")
        )


def _absolute(path: str) -> Path:
    # `Path.expanduser` would raise for a user who does not exist.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _stock_boards() -> dict[str, Board]:
    return {name: replace(board, file=None) for name, board in _read(_STOCK, {}).items()}


def _pick(path: Path, name: str | None, bases: dict[str, Board]) -> Board:
    boards = _read(path, bases)
    if name is None and len(boards) == 1:
        return next(iter(boards.values()))
    if name is None or name not in boards:
        raise ProjectError(f"{path} defines {', '.join(boards)}. Choose one, as {path}:NAME.")
    return boards[name]


def _read(path: Path, bases: dict[str, Board], label: str | None = None) -> dict[str, Board]:
    """The boards of a file. Each may extend one of `bases`, or one before it."""
    label = label or str(path)
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_FILE_BYTES:
            raise ProjectError(
                f"{label} is not a file of at most {_MAX_FILE_BYTES >> 10} KiB. Give a board file."
            )
        table = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ProjectError(f"cannot read the board file {label}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ProjectError(f"{label} is not valid JSON: {error}. Correct it.") from error
    if not (table and isinstance(table, dict) and all(isinstance(r, dict) for r in table.values())):
        raise ProjectError(
            f"{label} is not a board file. Write each board under its name, as in "
            '{"my_board": {"extends": "nucleo_f401re"}}.'
        )
    boards: dict[str, Board] = {}
    for name, row in table.items():
        try:
            boards[name] = _board(name, _inherit(row, {**bases, **boards}), path)
        except (ValueError, RecursionError) as error:
            raise ProjectError(f"{label}: board {name!r}: {error}.") from error
    return boards


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"{key!r} is given twice")
        members[key] = value
    return members


def _inherit(row: dict[str, Any], bases: dict[str, Board]) -> dict[str, Any]:
    _only(row, "the board", ("extends", *_FIELDS))
    own = {key: value for key, value in row.items() if key != "extends"}
    base = bases[_choice(row["extends"], "extends", *bases)].row() if "extends" in row else {}
    return _merge(base, own)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Objects merge member by member, and null removes one."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return {key: value for key, value in merged.items() if value is not None}


def _board(name: str, row: dict[str, Any], file: Path) -> Board:
    _text(name, "its name", _NAME + r"(?<!\.json)", "letters, digits and _ - . / @")
    board = Board(name, file=file, **{key: _FIELDS[key](row[key], key) for key in row})
    if missing := [key for key in _NEEDS[board.platform] if key not in row]:
        raise ValueError(f"it lacks {', '.join(missing)}. Add what is missing, or extend a board")
    if board.cpu and board.fpu:
        _choice(board.fpu, f"the fpu of a {board.cpu}", *_CORES[board.cpu][1])
    return board


# Each check takes a value and where it is, and returns what `Board` holds or raises ValueError.


def _refusal(value: object, where: str, wanted: str) -> ValueError:
    shown = "missing" if value is None else json.dumps(value)[:60]
    return ValueError(f"{where} is {shown}. Give {wanted}")


def _text(value: object, where: str, pattern: str, wanted: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise _refusal(value, where, wanted)
    return value


def _choice(value: object, where: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _refusal(value, where, f"one of {', '.join(choices)}")
    return value


def _number(value: object, where: str, allowed: range, wanted: str) -> int:
    if isinstance(value, float) and value.is_integer():  # such as 84e6
        value = int(value)
    if type(value) is not int or value not in allowed:
        raise _refusal(value, where, wanted)
    return value


def _bytes(value: object, where: str, allowed: range, wanted: str) -> int:
    """A number, or one as a linker script spells it."""
    spelled = re.fullmatch(r"(0X[0-9A-F]{1,9}|0|[1-9][0-9]{0,9})([KM]?)", str(value).upper())
    size = int(spelled[1], 0) << {"": 0, "K": 10, "M": 20}[spelled[2]] if spelled else -1
    if size not in allowed:
        raise _refusal(value, where, wanted)
    return size


def _only(value: object, where: str, keys: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _refusal(value, where, f"an object with {', '.join(keys)}")
    for key in value:
        if key not in keys:
            raise ValueError(f"{where} has the unknown field {key!r}. Use {', '.join(keys)}")
    return value


def _memory(value: object, where: str) -> Memory:
    given, space = _only(value, where, ("origin", "length")), 1 << 32
    wanted = 'an address that is a multiple of 8, such as "0x20000000"'
    origin = _bytes(given.get("origin"), f"{where}.origin", range(0, space, 8), wanted)
    wanted = 'a size such as "128K", of at least 1K, that ends within the address space'
    lengths = range(1024, space - origin + 1)
    return Memory(origin, _bytes(given.get("length"), f"{where}.length", lengths, wanted))


def _memories(value: object, where: str) -> dict[str, Memory]:
    if not isinstance(value, dict) or not {"FLASH", "RAM"} <= value.keys():
        raise ValueError(f"{where} lacks FLASH or RAM. Give both, each with origin and length")
    if len(value) > _MAX_MEMORIES:
        raise ValueError(f"it has {len(value)} {where}. Give at most {_MAX_MEMORIES}")
    for name in value:
        _text(name, "the name of a memory", r"[A-Z][A-Z0-9_]{0,30}", 'capitals, such as "DTCM"')
    memories = {name: _memory(memory, f"{where}.{name}") for name, memory in value.items()}
    for (first, a), (second, b) in combinations(memories.items(), 2):
        if a.origin < b.origin + b.length and b.origin < a.origin + a.length:
            raise ValueError(f"{where} {first} and {second} overlap. Move one, or set it to null")
    return memories


def _console(value: object, where: str) -> Console:
    given = _only(value, where, ("uart", "tx", "rx"))
    uart = (r"(LPUART|US?ART)[1-9][0-9]?", 'a name such as "USART2"')
    return Console(
        _text(given.get("uart"), f"{where}.uart", *uart),
        _text(given.get("tx"), f"{where}.tx", *_PIN),
        _text(given.get("rx"), f"{where}.rx", *_PIN),
    )


_FIELDS: dict[str, Any] = {
    "platform": lambda value, key: _choice(value, key, *filter(None, _NEEDS)),
    "cpu": lambda value, key: _choice(value, key, *_CORES),
    "fpu": lambda value, key: _choice(value, key, *_FPUS),
    "clock_hz": lambda value, key: _number(
        value, key, range(10**6, 1 << 31), "a number of hertz, such as 84000000"
    ),
    "memories": _memories,
    "console": _console,
    "flasher": lambda value, key: _choice(value, key, *_FLASHERS),
    "part": lambda value, key: _text(value, key, r"STM32[A-Z0-9]{4,12}", 'one like "STM32F401RE"'),
    "qemu": lambda value, key: _text(value, key, r"[a-z0-9][a-z0-9_.-]*", "a QEMU machine's name"),
    "zephyr": lambda value, key: _text(value, key, _NAME, "the board's name in Zephyr"),
}
