"""A throw-away project for one archive on one board."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm_rnn.boards import Board
from tvm_rnn.deploy.client import ProjectClient, start_server
from tvm_rnn.deploy.device import Device
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.package.archive import Archive

#: Options that follow from the other arguments of a run.
_DERIVED_OPTIONS = ("project_type", "board", "layer_hooks")


@dataclass(frozen=True)
class Project:
    archive: Archive
    directory: Path
    server: ProjectClient
    options: dict[str, object]

    def start(self, *, layer_hooks: bool) -> Device:
        """Build, flash and connect, in place of any firmware that was started before."""
        options = {**self.options, "layer_hooks": layer_hooks}
        self.server.close_transport()
        try:
            self.server.build(options)
        except TvmRnnError as error:
            raise TvmRnnError(f"cannot build {self.archive.path}: {error}") from error
        self.server.flash(options)
        timeouts = self.server.open_transport(options)
        return Device(self.server, timeouts, self.archive, self.directory / "build/firmware.elf")


def user_options(board: Board) -> list[dict[str, Any]]:
    """The project options that a user may set for a run, as the server declares them."""
    with start_server(board.template) as template:
        return _settable(template)


def _settable(template: ProjectClient) -> list[dict[str, Any]]:
    return [option for option in template.options() if option["name"] not in _DERIVED_OPTIONS]


@contextlib.contextmanager
def temporary_project(
    archive: Archive, board: Board, given: Mapping[str, object]
) -> Iterator[Project]:
    options = {**given, "project_type": "host_driven", "board": board.name}
    if given.get("extra_files_tar"):  # the server has another working directory
        options["extra_files_tar"] = str(Path(str(given["extra_files_tar"])).absolute())
    with tempfile.TemporaryDirectory(prefix="tvm-rnn-") as parent:
        directory = Path(parent, "project")
        with start_server(board.template) as template:
            names = [option["name"] for option in _settable(template)]
            for name in given:
                if name not in names:
                    raise TvmRnnError(
                        f"{name!r} is not a project option that a run takes. "
                        f"Choose from {', '.join(names)}."
                    )
            template.generate(archive.path, directory, options)
        with start_server(directory) as server:
            yield Project(archive, directory, server, options)
