"""The project options that a server declares, and checking a user's values against them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm_rnn.errors import TvmRnnError

OptionValues: TypeAlias = Mapping[str, str | int | bool | os.PathLike[str]]

#: How a user knows each method of the Project API that takes options.
_STEPS = {
    "generate_project": "create-project",
    "build": "build",
    "flash": "flash",
    "open_transport": "run",
}
ALL_METHODS = tuple(_STEPS)


class MissingOptionError(TvmRnnError):
    """A required project option was not given."""


@dataclass(frozen=True)
class Option:
    name: str
    type: str
    help: str
    default: Any
    choices: tuple[str, ...]
    #: The methods that need it, and all those that take it.
    required: tuple[str, ...]
    methods: tuple[str, ...]

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Option:
        required = tuple(entry.get("required") or ())
        choices = ("true", "false") if entry["type"] == "bool" else entry.get("choices") or ()
        return cls(
            name=entry["name"],
            type=entry["type"],
            help=entry.get("help") or "",
            default=entry.get("default"),
            choices=tuple(map(str, choices)),
            required=required,
            methods=(*required, *(entry.get("optional") or ())),
        )

    def check(self, value: object) -> None:
        text = str(value).lower() if self.type == "bool" else str(value)
        if self.type == "int" and not re.fullmatch(r"-?[0-9]+", text):
            wanted = "a whole number"
        elif self.choices and text not in self.choices and not self._names_board_file(text):
            wanted = " or ".join(self.choices)
        else:
            return
        raise TvmRnnError(f"project option {self.name} cannot be {value!r}. Give {wanted}.")

    def _names_board_file(self, text: str) -> bool:
        return self.name == "board" and ".json" in text.lower()


def options_of(declared: Sequence[Option], *methods: str) -> list[Option]:
    return [option for option in declared if set(methods) & set(option.methods)]


def checked_values(
    declared: Sequence[Option], given: Mapping[str, object], *methods: str
) -> dict[str, object]:
    """Check `given` for `methods`, and add every other option's default as TVM's client does."""
    by_name = {option.name: option for option in declared}
    taken = {option.name: option for option in options_of(declared, *methods)}
    for name, value in given.items():
        if name in taken:
            taken[name].check(value)
        elif name in by_name:
            steps = " or ".join(_STEPS.get(method, method) for method in by_name[name].methods)
            raise TvmRnnError(f"project option {name} does not apply here. Give it to {steps}.")
        else:
            advice = f"Choose from {', '.join(taken)}." if taken else "This step takes none."
            raise TvmRnnError(f"unknown project option {name!r}. {advice}")
    missing = [
        f"{name}={'|'.join(option.choices) or name.upper()}"
        for name, option in taken.items()
        if name not in given and set(methods) & set(option.required)
    ]
    if missing:
        raise MissingOptionError(
            f"a required project option is missing. Add --project-option {' '.join(missing)}"
        )
    values = {name: given.get(name, option.default) for name, option in by_name.items()}
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
