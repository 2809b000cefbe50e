"""Starting the firmware of a project, and throw-away projects for one archive on one board."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tvm_rnn.deploy.client import ProjectClient, ServerError, start_server
from tvm_rnn.deploy.device import Device
from tvm_rnn.deploy.options import ALL_METHODS, Option, checked_values
from tvm_rnn.package.archive import Archive
from tvm_rnn.support.files import scratch_path
from tvm_rnn.support.progress import Progress, no_progress
from tvm_rnn.targets.boards import Board

#: Options that follow from the other arguments of a run, or have no part in one.
_DERIVED_OPTIONS = ("project_type", "board", "layer_hooks", "demo_input")


@dataclass(frozen=True)
class Project:
    archive: Archive
    server: ProjectClient
    options: dict[str, object]
    board: str
    progress: Progress

    @property
    def firmware(self) -> Path:
        return self.server.directory / "build/firmware.elf"

    def start(self, *, layer_hooks: bool) -> Device:
        """Build, flash and connect, in place of any firmware that was started before."""
        project = replace(self, options={**self.options, "layer_hooks": layer_hooks})
        project.build()
        project.flash()
        return project.connect()

    def build(self) -> None:
        purpose = ", to measure layers" if self.options.get("layer_hooks") is True else ""
        self.progress(f"Building for {self.board}{purpose}")
        try:
            self.server.build(self.options)
        except ServerError as error:
            raise ServerError(f"cannot build {self.archive.path}: {error}") from error

    def flash(self) -> None:
        self.progress(f"Flashing {self.board}")
        self.server.flash(self.options)

    def connect(self) -> Device:
        self.progress(f"Connecting to {self.board}")
        unchosen = "timeout_sec" in self.options and self.options["timeout_sec"] is None
        timeouts = replace(self.server.open_transport(self.options), adaptive=unchosen)
        return Device(self.server, timeouts, self.archive, self.firmware)


def user_options(board: Board) -> list[Option]:
    """The project options that a user may set for a run."""
    with start_server(board.template) as template:
        return _settable(template)


def _settable(template: ProjectClient) -> list[Option]:
    return [option for option in template.info.options if option.name not in _DERIVED_OPTIONS]


@contextlib.contextmanager
def temporary_project(
    archive: Archive, board: Board, given: Mapping[str, object], progress: Progress | None = None
) -> Iterator[Project]:
    with scratch_path() as directory:
        with start_server(board.template) as template:
            options = checked_values(_settable(template), given, *ALL_METHODS)
            options |= {"project_type": "host_driven", "board": board.spec}
            template.generate(archive.path, directory, options)
        with start_server(directory) as server:
            yield Project(archive, server, options, board.name, progress or no_progress)
