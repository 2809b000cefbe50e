"""Project options: how they are declared, and how a client's values are checked."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import Any

from api_server.errors import ProjectError

GENERATE = ("generate_project",)


@dataclass(frozen=True)
class Option:
    """The fields are the protocol's; `required` and `optional` name methods."""

    name: str
    type: str
    help: str
    default: Any = None
    choices: tuple[str, ...] | None = None
    required: tuple[str, ...] | None = None
    optional: tuple[str, ...] | None = None

    def describe(self) -> dict[str, Any]:
        return asdict(self)

    def convert(self, value: object) -> Any:
        """Check a value, which is a string whatever the type if it came from a command line."""
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        if self.type == "bool":
            if text.lower() not in ("true", "false"):
                raise self._refusal(text, "true or false")
            return text.lower() == "true"
        if self.type == "int":
            if not re.fullmatch(r"[0-9]{1,9}", text):
                raise self._refusal(text, "a whole number")
            return int(text)
        if self.choices and text not in self.choices:
            raise self._refusal(text, " or ".join(self.choices))
        return text

    def _refusal(self, text: str, wanted: str) -> ProjectError:
        return ProjectError(f"project option {self.name} cannot be {text!r}. Give {wanted}.")


def common_options(boards: tuple[str, ...]) -> list[Option]:
    return [
        Option(
            "project_type",
            "str",
            "What the firmware does: host_driven runs the model when the host asks.",
            choices=("host_driven",),
            required=GENERATE,
        ),
        Option("board", "str", "The board to build for.", choices=boards, required=GENERATE),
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
            "How long one invocation may take; 0 for no limit.",
            60,
            optional=("open_transport",),
        ),
    ]


def values_for(method: str, options: list[Option], given: dict[str, Any]) -> dict[str, Any]:
    """Return the options of `method`. Clients send every option to every method, null if unset."""
    names = [option.name for option in options]
    for name in given:
        if name not in names:
            raise ProjectError(f"unknown project option {name!r}. Choose from {', '.join(names)}.")
    values = {}
    for option in options:
        value = given.get(option.name)
        if value is None and method in (option.required or ()):
            choices = " or ".join(option.choices or ["a value"])
            raise ProjectError(f"project option {option.name} is required. Give {choices}.")
        if method in (option.required or ()) + (option.optional or ()):
            values[option.name] = option.default if value is None else option.convert(value)
    return values
