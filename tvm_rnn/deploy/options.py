"""Project options, as a server declares them and a client checks a user's values."""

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
_LISTS = ("choices", "required", "optional")


class MissingOptionError(TvmRnnError):
    """A required project option was not given."""


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    type: str = "str"
    default: Any = None
    choices: tuple[str, ...] = ()
    #: The methods that need it, and the others that take it.
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    #: The value names a file, which the server makes absolute. The protocol does not carry this.
    is_path: bool = False

    @property
    def methods(self) -> tuple[str, ...]:
        return self.required + self.optional

    def to_json(self) -> dict[str, Any]:
        plain = {key: getattr(self, key) for key in ("name", "type", "help", "default")}
        return plain | {key: getattr(self, key) or None for key in _LISTS}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Option:
        lists: dict[str, Any] = {key: tuple(map(str, entry.get(key) or ())) for key in _LISTS}
        if entry["type"] == "bool":
            lists["choices"] = ("true", "false")
        text = entry.get("help") or ""
        return cls(entry["name"], text, entry["type"], entry.get("default"), **lists)

    def parse(self, value: object) -> Any:
        """Check a value, which is a string whatever the type if it came from a command line."""
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
        if self.type == "bool":
            if text.lower() not in ("true", "false"):
                raise self.refusal(value, "true or false")
            return text.lower() == "true"
        if self.type == "int" and not re.fullmatch(r"-?[0-9]{1,20}", text):
            raise self.refusal(value, "a whole number")
        names_board_file = self.name == "board" and ".json" in text.lower()
        if self.choices and text not in self.choices and not names_board_file:
            raise self.refusal(value, " or ".join(self.choices))
        return int(text) if self.type == "int" else text

    def refusal(self, value: object, wanted: str) -> TvmRnnError:
        return TvmRnnError(f"project option {self.name} cannot be {value!r}. Give {wanted}.")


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
            taken[name].parse(value)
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
