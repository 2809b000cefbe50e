"""Compiling a generated project. No shell or make is involved, so no name needs quoting."""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from api_server.options import macros
from api_server.process import supervised
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import Board

FIRMWARE = "build/firmware.elf"
_REPORTED_LINES = 20


@dataclass(frozen=True)
class Build:
    """One build of a project. Paths in its commands are relative to `directory`."""

    directory: Path
    board: Board
    #: The settings of generation, overlaid with the options of this build.
    options: dict[str, Any]

    @property
    def uses_clang(self) -> bool:
        return bool(self.options["compiler"] == "clang")

    @property
    def flags(self) -> list[str]:
        errors = ["-Werror"] if self.options["warning_as_error"] else []
        return ["-std=c11", "-O2", "-Wall", "-Wextra", *errors]

    def compile_firmware(self, compiler: list[str], *extra_sources: str) -> list[str]:
        """Compile the core and the port into build/firmware; return the objects."""
        patterns = ("firmware/*.c", "port/*.c", *extra_sources)
        return self._compile([*compiler, "-Ifirmware"], "firmware", *patterns)

    def compile_model(self, compiler: list[str]) -> list[str]:
        """Compile the archive's sources into build/model; return the objects."""
        return self._compile(compiler, "model", "model/codegen/host/src/*.c")

    def _compile(self, compiler: list[str], group: str, *patterns: str) -> list[str]:
        (self.directory / "build" / group).mkdir()
        command = [*compiler, *self.flags, "-Imodel/codegen/host/include"]
        defined = macros(self.options["compile_definitions"])
        command += [f"-D{name}={value}" for name, value in defined.items()]
        if self.options["layer_hooks"]:
            command.append(f"-D{hooks_macro(self.options['module_name'])}")
        objects: list[str] = []
        for pattern in patterns:
            for source in sorted(self.directory.glob(pattern)):
                objects.append(f"build/{group}/{len(objects)}.o")
                name = str(source.relative_to(self.directory))
                self.run([*command, "-c", name, "-o", objects[-1]])
        return objects

    def run(self, command: list[str], env: dict[str, str] | None = None) -> str:
        """Run a tool and return its standard output."""
        return run_tool(command, self.directory, self.options["verbose"], env)


def hooks_macro(module_name: str) -> str:
    return f"TVMGEN_{module_name.upper()}_LAYER_HOOKS"


def run_tool(
    command: list[str], directory: Path, verbose: bool = False, env: dict[str, str] | None = None
) -> str:
    """Run a tool, with `env` added to the environment, and return its standard output."""
    if verbose:
        print(shlex.join(command), file=sys.stderr)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with supervised(command, cwd=directory, env={**os.environ, **(env or {})}, **pipes) as child:
        output, messages = (text.decode(errors="replace") for text in child.communicate())
    if verbose:
        sys.stderr.write(messages)
    if child.returncode:
        # Ninja and some flashers report their errors on standard output.
        raise TvmRnnError(f"{Path(command[0]).name} failed:\n{_excerpt(output + messages)}")
    return output


def _excerpt(log: str) -> str:
    """The lines around the first error, or else the last ones."""
    lines = [line[:200] for line in log.splitlines()]
    errors = (i for i, line in enumerate(lines) if re.search(r"error:|CMake Error", line, re.I))
    # A linker gives its reasons before the word "error"; a compiler may warn at length.
    start = next(errors, len(lines) - _REPORTED_LINES // 2) - _REPORTED_LINES // 2
    return "\n".join(lines[max(0, start) :][:_REPORTED_LINES])
