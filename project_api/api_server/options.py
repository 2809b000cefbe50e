"""Project options: how they are declared, and how a client's values are checked."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from api_server.errors import ProjectError

GENERATE = ("generate_project",)
HOST_DRIVEN, DEMO = "host_driven", "aot_standalone_demo"
_PROTOCOL_KEYS = ("name", "type", "help", "default", "choices", "required", "optional")
DEFAULT_TIMEOUT_SEC = 60


@dataclass(frozen=True)
class Option:
    """A project option as the protocol describes it; `required` and `optional` name methods."""

    name: str
    type: str
    help: str
    default: Any = None
    choices: tuple[str, ...] | None = None
    required: tuple[str, ...] | None = None
    optional: tuple[str, ...] | None = None
    #: The value names a file, and `convert` makes it absolute.
    is_path: bool = False
    #: The platform judges the value, and may take more than `choices`.
    is_open: bool = False

    def describe(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _PROTOCOL_KEYS}

    def applies_to(self, method: str) -> bool:
        return method in (self.required or ()) + (self.optional or ())

    def convert(self, value: object) -> Any:
        """Check a value, which is a string whatever the type if it came from a command line."""
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        if self.type == "bool":
            if text.lower() not in ("true", "false"):
                raise self._refusal(text, "true or false")
            return text.lower() == "true"
        if self.type == "int":
            if not re.fullmatch(r"[0-9]{1,9}", text):
                raise self._refusal(text, "a whole number from 0 to 999999999")
            return int(text)
        if self.choices and text not in self.choices and not self.is_open:
            raise self._refusal(text, " or ".join(self.choices))
        if self.is_path and text:
            return str(Path(text).expanduser().absolute())
        return text

    def _refusal(self, text: str, wanted: str) -> ProjectError:
        return ProjectError(f"project option {self.name} cannot be {text!r}. Give {wanted}.")


def common_options(boards: tuple[str, ...] | None) -> list[Option]:
    return [
        Option(
            "project_type",
            "str",
            f"What the firmware does: {HOST_DRIVEN} serves `tvmc run`; {DEMO} runs a built-in "
            "input on a command from a terminal.",
            choices=(HOST_DRIVEN, DEMO),
            required=GENERATE,
        ),
        Option(
            "board",
            "str",
            "The board to build for, or a .json board file.",
            choices=boards,
            required=GENERATE,
            is_open=True,
        ),
        Option(
            "demo_input",
            "str",
            f"An .npz file with the built-in input of {DEMO}; zeros unless given.",
            optional=GENERATE,
            is_path=True,
        ),
        Option(
            "compiler",
            "str",
            "The compiler of the model's C: gcc unless chosen.",
            choices=("gcc", "clang"),
            optional=("generate_project", "build"),
        ),
        Option("verbose", "bool", "Print each build command.", False, optional=GENERATE),
        Option("warning_as_error", "bool", "Build with -Werror.", False, optional=GENERATE),
        Option(
            "compile_definitions",
            "str",
            "Macros to define, as NAME or NAME=VALUE with spaces between.",
            optional=GENERATE,
        ),
        Option(
            "extra_files_tar",
            "str",
            "A tar file to unpack over the generated project.",
            optional=GENERATE,
            is_path=True,
        ),
        Option("cmsis_path", "str", "Ignored: the C does not use CMSIS.", optional=GENERATE),
        Option(
            "layer_hooks",
            "bool",
            "Build with the hooks that measure each layer.",
            False,
            optional=("build",),
        ),
        Option(
            "timeout_sec",
            "int",
            "How long one invocation may take; 0 for no limit. Unless given, at most "
            f"{DEFAULT_TIMEOUT_SEC}, and less for a quick model.",
            optional=("open_transport",),
        ),
    ]


def macros(compile_definitions: str | None) -> dict[str, str]:
    """The value of each macro that the option defines. A -D before a name is allowed."""
    found = {}
    for definition in (compile_definitions or "").split():
        parts = re.fullmatch(r"(?:-D)?([A-Za-z_]\w*)(?:=(.*))?", definition, re.ASCII)
        if parts is None:
            raise ProjectError(
                f"compile_definitions holds {definition!r}. Give NAME or NAME=VALUE."
            )
        found[parts[1]] = "1" if parts[2] is None else parts[2]
    return found


def values_for(
    method: str, options: list[Option], given: dict[str, Any], earlier: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the options of `method`; one that is not given keeps its `earlier` value, if any.

    Clients send every option to every method, null if unset.
    """
    names = [option.name for option in options]
    for name in given:
        if name not in names:
            raise ProjectError(f"unknown project option {name!r}. Choose from {', '.join(names)}.")
    values = {}
    for option in options:
        value = given.get(option.name)
        if value is None and earlier:
            value = earlier.get(option.name)
        if value is None and method in (option.required or ()):
            choices = " or ".join(option.choices or ["a value"])
            raise ProjectError(f"project option {option.name} is required. Give {choices}.")
        if option.applies_to(method):
            values[option.name] = option.default if value is None else option.convert(value)
    return values
