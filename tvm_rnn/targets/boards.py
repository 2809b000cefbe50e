"""The boards that a model can be compiled for and run on."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import data_directory
from tvm_rnn.support.servers import call_shared
from tvm_rnn.targets.cpus import find_cpu


@dataclass(frozen=True)
class Board:
    """A row of the board table. What is unknown, or does not apply, is None."""

    name: str
    #: The template of `project_api/` that builds for it; None if it is only a memory budget.
    platform: str | None
    #: An `-mcpu` name.
    cpu: str | None
    #: `none`, `single` or `double`.
    fpu: str | None
    clock_hz: int | None
    #: Bytes of flash, and of the RAM that firmware uses by default.
    flash: int | None
    ram: int | None
    emulated: bool
    #: Its name in Zephyr.
    zephyr: str | None
    #: What finds it again from any directory: its name, or `FILE.json:NAME`.
    spec: str

    @property
    def target_cpu(self) -> str | None:
        """The CPU to compile for. None gives portable C: DSP and Helium kernels may use the FPU."""
        lacks_fpu = self.fpu == "none" and find_cpu(self.cpu).isa != "portable"
        return None if lacks_fpu else self.cpu

    @property
    def template(self) -> Path:
        if self.platform is None:
            raise TvmRnnError(
                f"board {self.name} has no platform: it is only a memory budget, so no firmware "
                "can be built for it. Compile or inspect for it, and run on a board with its core."
            )
        return data_directory("project_api") / self.platform


def list_boards() -> list[Board]:
    """The stock boards, then those of the files that `TVM_RNN_BOARDS` lists.

    Raises
    ------
    TvmRnnError
        If one of those files is unusable.
    """
    return [_summary(board) for board in call_shared("boards", "known_boards").values()]


def find_board(name: str | os.PathLike[str], platform: str | None = None) -> Board:
    """Look up `NAME`, `FILE.json` or `FILE.json:NAME`, on its own platform or on `platform`.

    The `zephyr` platform also takes the name of any other board that Zephyr has.
    """
    return _summary(call_shared("boards", "find", os.fspath(name), platform))


def _summary(board: Any) -> Board:
    sizes = {name: memory.length for name, memory in board.memories.items()}
    return Board(
        name=board.name,
        platform=board.platform,
        cpu=board.cpu,
        fpu=board.fpu,
        clock_hz=board.clock_hz,
        flash=sizes.get("FLASH"),
        ram=sizes.get("RAM"),
        emulated=board.qemu is not None,
        zephyr=board.zephyr,
        spec=f"{board.file}:{board.name}" if board.file else board.name,
    )
