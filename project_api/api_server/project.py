"""The methods of the Project API, less the two steps that differ between platforms."""

from __future__ import annotations

import base64
import json
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from api_server import model
from api_server.binding import binding_source, hooks_macro
from api_server.build import Build
from api_server.errors import ProjectError, TransportClosedError
from api_server.jsonrpc import InvalidParamsError
from api_server.options import Option, common_options, values_for
from api_server.transport import Transport

PROTOCOL_VERSION = 1

#: `project_api` for a template; the project itself once generated.
_SHARED = Path(__file__).resolve().parent.parent
_ARCHIVE = "model.tar"
_SETTINGS = "project.json"
_BUILT = "build/complete"


class Project(ABC):
    """A template directory, or a project generated from one."""

    platform: ClassVar[str]

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.debug = False
        self.boards: dict[str, Any] = json.loads((_SHARED / "boards.json").read_bytes())
        self._transport: Transport | None = None

    @abstractmethod
    def build_firmware(self, build: Build) -> None:
        """Make build/firmware.elf."""

    @abstractmethod
    def connect(self) -> Transport:
        """Start or reach the firmware."""

    @property
    def options(self) -> list[Option]:
        boards = (name for name, board in self.boards.items() if board["platform"] == self.platform)
        return common_options(tuple(boards))

    @property
    def is_template(self) -> bool:
        return not (self.directory / _ARCHIVE).exists()

    @property
    def settings(self) -> dict[str, Any]:
        """The options that the project was generated with, and its module's name."""
        self._require_generated()
        return dict(json.loads((self.directory / _SETTINGS).read_bytes()))

    def server_info_query(self, tvm_version: str) -> dict[str, Any]:
        archive = "" if self.is_template else str(self.directory / _ARCHIVE)
        return {
            "platform_name": self.platform,
            "is_template": self.is_template,
            "model_library_format_path": archive,
            "project_options": [option.describe() for option in self.options],
            "protocol_version": PROTOCOL_VERSION,
        }

    def generate_project(
        self,
        model_library_format_path: str,
        standalone_crt_dir: str | None,  # unused: the model's C needs no TVM runtime
        project_dir: str,
        options: dict[str, Any],
    ) -> None:
        if not self.is_template:
            raise ProjectError(f"{self.directory} is a generated project. Use its template.")
        values = values_for("generate_project", self.options, options)
        project = Path(project_dir).resolve()
        if self.directory in project.parents:
            raise ProjectError(f"{project} is inside the template. Choose another directory.")
        try:
            project.mkdir(parents=True)
        except OSError as error:
            raise ProjectError(
                f"cannot create {project}: {error.strerror}. Choose another directory."
            ) from error
        try:
            self._populate(project, Path(model_library_format_path), values)
        except BaseException:
            shutil.rmtree(project, ignore_errors=True)
            raise

    def _populate(self, project: Path, archive: Path, values: dict[str, Any]) -> None:
        model.unpack(archive, project / "model")
        module = model.describe(archive, project / "model")
        if module.isa not in self.boards[values["board"]]["isas"]:
            others = [name for name, board in self.boards.items() if module.isa in board["isas"]]
            raise ProjectError(
                f"{archive} holds {module.isa!r} kernels, which {values['board']} cannot run. "
                f"Compile the model again with --board {values['board']}"
                + (f", or run it on {' or '.join(others)}." if others else ".")
            )
        _copy_tree(self.directory, project)
        for shared in ("api_server", "firmware"):
            _copy_tree(_SHARED / shared, project / shared)
        shutil.copyfile(_SHARED / "boards.json", project / "boards.json")
        shutil.copyfile(archive, project / _ARCHIVE)
        (project / "firmware/binding.c").write_text(binding_source(module))
        settings = {**values, "module_name": module.name}
        (project / _SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")
        if values["extra_files_tar"]:
            model.unpack(Path(values["extra_files_tar"]), project)

    def build(self, options: dict[str, Any]) -> None:
        values, settings = values_for("build", self.options, options), self.settings
        definitions = (settings["compile_definitions"] or "").split()
        if values["layer_hooks"]:
            definitions.append(hooks_macro(settings["module_name"]))
        shutil.rmtree(self.directory / "build", ignore_errors=True)
        (self.directory / "build").mkdir(exist_ok=True)
        self.build_firmware(
            Build(
                directory=self.directory,
                board=self.boards[settings["board"]],
                compiler=values["compiler"] or settings["compiler"] or "gcc",
                definitions=definitions,
                warning_as_error=settings["warning_as_error"],
                verbose=settings["verbose"] or self.debug,
            )
        )
        (self.directory / _BUILT).touch()

    def flash(self, options: dict[str, Any]) -> None:
        """A process or an emulator loads the image as it starts; a real board overrides this."""
        values_for("flash", self.options, options)
        self._require_built()

    def open_transport(self, options: dict[str, Any]) -> dict[str, Any]:
        values = values_for("open_transport", self.options, options)
        self._require_built()
        self.close_transport()
        self._transport = self.connect()
        return {
            "timeouts": {
                "session_start_retry_timeout_sec": 1.0,
                "session_start_timeout_sec": 20.0,
                "session_established_timeout_sec": float(values["timeout_sec"]),
            }
        }

    def close_transport(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            transport.close()

    def read_transport(self, n: int, timeout_sec: float | None) -> dict[str, str]:
        if n < 0:
            raise InvalidParamsError("n cannot be negative")
        transport = self._require_transport()
        return {"data": base64.b85encode(transport.read(n, timeout_sec) if n else b"").decode()}

    def write_transport(self, data: str, timeout_sec: float | None) -> None:
        try:
            decoded = base64.b85decode(data)
        except ValueError as error:
            raise InvalidParamsError("data is not base85") from error
        self._require_transport().write(decoded, timeout_sec)

    def _require_generated(self) -> None:
        if self.is_template:
            raise ProjectError(f"{self.directory} is a template. Generate a project from it first.")

    def _require_built(self) -> None:
        self._require_generated()
        if not (self.directory / _BUILT).exists():
            raise ProjectError(f"{self.directory} has not been built. Build it first.")

    def _require_transport(self) -> Transport:
        if self._transport is None:
            raise TransportClosedError("the transport is not open")
        return self._transport


def _copy_tree(source: Path, destination: Path) -> None:
    """Copy contents but not permissions: a template may be installed read-only."""
    destination.mkdir(exist_ok=True)
    for entry in source.iterdir():
        if entry.is_file():
            shutil.copyfile(entry, destination / entry.name)
        elif entry.name != "__pycache__":
            _copy_tree(entry, destination / entry.name)
