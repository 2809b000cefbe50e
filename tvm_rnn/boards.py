"""The boards that an archive can run on."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.files import data_directory


@dataclass(frozen=True)
class Board:
    name: str
    #: The template of `project_api/` that builds for it.
    platform: str
    #: An `-mcpu` name; None for the host.
    cpu: str | None

    @property
    def template(self) -> Path:
        return data_directory("project_api") / self.platform


def all_boards() -> dict[str, Board]:
    """The table lies with the Project API servers, which must work without this package."""
    table = json.loads((data_directory("project_api") / "boards.json").read_bytes())
    return {name: Board(name, row["platform"], row["cpu"]) for name, row in table.items()}


def find_board(name: str) -> Board:
    boards = all_boards()
    if name not in boards:
        raise TvmRnnError(f"unknown board {name!r}. Choose one of {', '.join(boards)}.")
    return boards[name]
