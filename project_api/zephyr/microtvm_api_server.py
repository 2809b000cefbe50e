"""Project API server for any Cortex-M board of Zephyr 3.7 or 4.x."""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any

# A generated project has its own copy of `api_server`; the templates share one.
if Path(__file__).with_name("api_server").is_dir():
    sys.path.insert(0, str(Path(__file__).resolve().parent))
else:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from api_server import link_map, serial_port, tools, zephyr_tools
from api_server.build import Build, hooks_macro, run_tool
from api_server.main import main
from api_server.options import GENERATE, macros
from api_server.project import Project
from api_server.transport import ProcessTransport, Transport
from tvm_rnn.deploy.options import Option
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import Board

IMAGE = "build/zephyr/zephyr.elf"
LINK_MAP = "build/zephyr/zephyr.map"
RUNNERS = "build/zephyr/runners.yaml"
MODEL_SIZE = "build/measured/model_size.h"

#: The model's library, and the maths functions of newlib or picolibc, as the link map names them.
_MODEL_OBJECTS = r"libtvm_rnn_model\.a\(|libm\.a\(|libc\.a\(libm_"
_EVERY_STEP = ("generate_project", "build", "flash", "open_transport")
_CONNECT = ("open_transport",)
_NO_FVP = "Refused: emulated boards run in QEMU, not on Arm's FVP."
_OPTIONS = (
    Option(
        "zephyr_base",
        "Zephyr's repository; ZEPHYR_BASE unless given.",
        optional=_EVERY_STEP,
        is_path=True,
    ),
    Option(
        "west_cmd",
        "The command that runs west. Unless it is given, the build uses plain CMake.",
        optional=_EVERY_STEP,
    ),
    Option(
        "compiler",
        "Only gcc, the default: ZEPHYR_TOOLCHAIN_VARIANT chooses the toolchain.",
        choices=("gcc",),
        optional=("generate_project", "build"),
    ),
    Option(
        "config_main_stack_size",
        "Bytes of stack for the model; a sixteenth of the board's RAM, from 2 to 32 KiB.",
        "int",
        optional=GENERATE,
    ),
    Option(
        "workspace_size_bytes",
        "The most workspace that the model may take. It is given just what it needs.",
        "int",
        optional=GENERATE,
    ),
    Option("use_fvp", _NO_FVP, "bool", False, optional=GENERATE),
    Option("arm_fvp_path", _NO_FVP, optional=GENERATE + _CONNECT),
    Option(
        "west_runner",
        "The runner of `west flash`, such as openocd; the board's default unless given.",
        optional=("generate_project", "flash"),
    ),
    serial_port.SERIAL_NUMBER,
    serial_port.PORT,
    Option("baud_rate", "The console's speed; 115200 unless given.", "int", optional=_CONNECT),
    Option("gdbserver_port", "A local port for QEMU's GDB server.", "int", optional=_CONNECT),
)
_FOR_REAL_BOARDS = ("west_runner", "serial_number", "port", "baud_rate")
_MIN_STACK, _USUAL_STACK, _MAX_STACK = 1024, 4096, 32768
_REAL_BOARD_HANDSHAKE_SECONDS = 5.0  # only an emulator can be slow to start


class ZephyrProject(Project):
    platform = "zephyr"
    platform_options = _OPTIONS

    def board_names(self) -> tuple[str, ...]:
        return ()

    @property
    def is_built(self) -> bool:
        """West or CMake may have built it without the server."""
        return (self.directory / IMAGE).exists()

    def write_files(
        self, project: Path, settings: dict[str, Any], board: Board, workspace_bytes: int
    ) -> None:
        _refuse_unsuitable(settings, board)
        _check_workspace(workspace_bytes, settings["workspace_size_bytes"])
        _rename_awkward_sources(project / "model/codegen/host/src")
        (project / "definitions.h").write_text(_definitions(settings["compile_definitions"]))
        (project / "project.cmake").write_text(
            "# The choices that the project was generated with.\n"
            f"set(TVM_RNN_BOARD {board.zephyr})\n"
            f"set(TVM_RNN_WARNINGS {'-Werror' * settings['warning_as_error']})\n"
        )
        with (project / "prj.conf").open("a") as configuration:
            configuration.write(f"\nCONFIG_MAIN_STACK_SIZE={_stack_size(settings, board)}\n")

    def build_firmware(self, build: Build) -> None:
        zephyr = zephyr_tools.find_zephyr(build.options)
        _check_version(zephyr, build.options["warning_as_error"])
        board = zephyr.board_name(str(build.board.zephyr))
        settings = [f"-DCONFIG_TVM_RNN_EMULATED={'y' if build.board.qemu else 'n'}"]
        if build.options["layer_hooks"]:
            settings.append(f"-DTVM_RNN_HOOKS={hooks_macro(build.options['module_name'])}")
        if build.options["west_cmd"]:
            python = "python3"  # west hands CMake its own
            make = [*zephyr_tools.west_command(build.options), "build", "-d", "build"]
            configure = [*make, "-b", board, "--cmake-only", ".", "--", *settings]
        else:
            python, _ = zephyr_tools.best_python()
            configure, make = _cmake_commands(board, python, settings)
        try:
            build.run(configure, zephyr.environment())
            build.run(make, zephyr.environment())
            if self._record_model_size():
                build.run(make, zephyr.environment())
        except TvmRnnError as error:
            cause = zephyr_tools.explain(str(error), board, zephyr, python)
            raise TvmRnnError(cause or str(error)) from error

    def _record_model_size(self) -> bool:
        """Only a link shows what the model takes, so a second one puts that into the image."""
        if not (self.directory / LINK_MAP).exists():
            return False
        text = (self.directory / LINK_MAP).read_text(errors="replace")
        flash, ram = link_map.flash_and_ram(text, _MODEL_OBJECTS)
        header = f"#define MODEL_FLASH {flash}\n#define MODEL_RAM {ram}\n"
        (self.directory / MODEL_SIZE).write_text(header)
        return True

    def load_firmware(self, options: dict[str, Any]) -> None:
        _refuse_unsuitable(options, self.board)
        if self.board.qemu:
            return
        # CMake's flash target only calls west, and without west it succeeds at doing nothing.
        command = [*zephyr_tools.west_command(options), "flash", "-d", "build"]
        if options["west_runner"]:
            command.append(f"--runner={options['west_runner']}")
        if options["serial_number"]:
            runner = options["west_runner"] or self._default_runner()
            command.append(zephyr_tools.probe_flag(runner, options["serial_number"]))
        environment = zephyr_tools.find_zephyr(options).environment()
        run_tool(command, self.directory, options["verbose"], environment)

    def _default_runner(self) -> str:
        runners = self.directory / RUNNERS
        text = runners.read_text(errors="replace") if runners.exists() else ""
        found = re.search(r"^flash-runner: *(\S+)", text, re.MULTILINE)
        return found[1] if found else ""

    def connect(self, options: dict[str, Any]) -> Transport:
        _refuse_unsuitable(options, self.board)
        if not self.board.qemu:
            self.handshake_sec = _REAL_BOARD_HANDSHAKE_SECONDS
            port = serial_port.find_port(options["port"], options["serial_number"])
            return serial_port.SerialTransport(port, options["baud_rate"] or serial_port.BAUD_RATE)
        # Zephyr's own run target has no QEMU for some boards, and shares the UART with a monitor.
        command = [tools.QEMU.path(), "-M", self.board.qemu, "-kernel", IMAGE]
        command += ["-display", "none", "-monitor", "none", "-nic", "none"]
        command += ["-chardev", "stdio,id=link,signal=off", "-serial", "chardev:link"]
        command += ["-icount", "shift=6,align=off,sleep=off"]  # time follows the instructions
        if options["gdbserver_port"] is not None:
            command += ["-gdb", f"tcp:127.0.0.1:{options['gdbserver_port']}"]
        return ProcessTransport(command, self.directory)


def _cmake_commands(board: str, python: str, settings: list[str]) -> tuple[list[str], list[str]]:
    """The commands that configure and that build."""
    has_only_make = zephyr_tools.MAKE.find() and not zephyr_tools.NINJA.find()
    tools.require(zephyr_tools.CMAKE, zephyr_tools.MAKE if has_only_make else zephyr_tools.NINJA)
    cmake, generator = zephyr_tools.CMAKE.path(), "Unix Makefiles" if has_only_make else "Ninja"
    configure = [cmake, "-S", ".", "-B", "build", "-G", generator, f"-DBOARD={board}"]
    configure += [f"-DPython3_EXECUTABLE={python}", *settings]
    return configure, [cmake, "--build", "build", "--parallel", str(os.cpu_count() or 1)]


def _refuse_unsuitable(options: dict[str, Any], board: Board) -> None:
    for name in ("use_fvp", "arm_fvp_path"):
        if options.get(name):
            raise TvmRnnError(f"Arm's FVP is not supported, only QEMU. Leave out {name}.")
    for name in _FOR_REAL_BOARDS if board.qemu else ("gdbserver_port",):
        if options.get(name) is not None:
            kind = "emulated" if board.qemu else "not emulated"
            raise TvmRnnError(f"{board.name} is {kind}. Leave out the project option {name}.")


def _check_version(zephyr: zephyr_tools.Zephyr, is_error: bool) -> None:
    if zephyr.is_supported:
        return
    major, minor = zephyr.version
    message = f"{zephyr.base} is Zephyr {major}.{minor}. Use 3.7 or 4.x."
    if is_error or zephyr.version < (3, 7):
        raise TvmRnnError(message)
    print(f"Warning: {message}", file=sys.stderr)


def _check_workspace(needed: int, limit: int | None) -> None:
    if limit is not None and needed > limit:
        raise TvmRnnError(
            f"the model needs {needed:,} bytes of workspace, and workspace_size_bytes is "
            f"{limit:,}. Raise it, or leave it out."
        )


def _rename_awkward_sources(directory: Path) -> None:
    """CMake lets make and Ninja expand a `$` in a file's name."""
    for source in list(directory.glob("*.c")):
        if not re.fullmatch(r"[\w.-]+", source.name, re.ASCII):
            digest = hashlib.sha256(os.fsencode(source.name)).hexdigest()
            source.rename(directory / f"source_{digest[:16]}.c")


def _stack_size(settings: dict[str, Any], board: Board) -> int:
    size: int | None = settings["config_main_stack_size"]
    if size is None:
        share = board.ram // 16 if board.ram else _USUAL_STACK
        return min(max(share, 2 * _MIN_STACK), _MAX_STACK)
    if size < _MIN_STACK:
        raise TvmRnnError(f"config_main_stack_size is {size}. Give at least {_MIN_STACK}.")
    return size


def _definitions(text: str | None) -> str:
    """A header, because CMake would interpret semicolons and `$<` in a macro's value."""
    lines = ["/* The project option compile_definitions. */"]
    lines += [f"#define {name} {value}" for name, value in macros(text).items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    main(ZephyrProject(Path(__file__).resolve().parent))
