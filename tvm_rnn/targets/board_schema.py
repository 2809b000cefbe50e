"""What a board file may hold. A value that passes is safe in C, a linker script or a command."""

import json
from collections.abc import Iterable
from typing import Any

from tvm_rnn.targets.cpus import CPUS

NAME = r"[A-Za-z0-9][A-Za-z0-9_@./-]{0,99}"
#: The fields that each platform cannot do without. A board with none is only a budget.
_REQUIRED: dict[str | None, list[str]] = {
    "host": [],
    "qemu": ["cpu", "fpu", "memories", "qemu"],
    "stm32": ["cpu", "fpu", "memories", "clock_hz", "part", "console"],
    "zephyr": ["zephyr"],
    None: ["cpu", "fpu", "memories"],
}

# Each schema's description completes the sentence "Give ...".
Schema = dict[str, Any]


def one_of(choices: Iterable[str]) -> Schema:
    return {"enum": (names := list(choices)), "description": f"one of {', '.join(names)}"}


def _text(pattern: str, description: str) -> Schema:
    return {"type": "string", "pattern": rf"\A(?:{pattern})\Z", "description": description}


def _bytes(description: str) -> Schema:
    """A number, or one as a linker script spells it."""
    spelled = _text(r"(0[xX][0-9A-Fa-f]{1,9}|0|[1-9][0-9]{0,9})[KkMm]?", description)
    return spelled | {"type": ["string", "integer"], "minimum": 0}


def _object(**fields: Schema) -> Schema:
    closed = {"type": "object", "properties": fields, "additionalProperties": False}
    return closed | {"required": [*fields], "description": f"an object with {', '.join(fields)}"}


def _whole(most: int) -> Schema:
    description = f"a whole number from 0 to {most}"
    return {"type": "integer", "minimum": 0, "maximum": most, "description": description}


_WIDTH = {"enum": [4, 8, 16, 32, 64, 128], "description": "a power of two from 4 to 128"}
BOARD_NAME = _text(NAME + r"(?<!\.json)", "letters, digits and _ - . / @")
_PIN = _text(r"P[A-K](1[0-5]|[0-9])", 'a pin such as "PA2"')
FIELDS = {
    "platform": one_of(filter(None, _REQUIRED)),
    "cpu": one_of(CPUS),
    "fpu": one_of(["none", "single", "double"]),
    "clock_hz": {
        "type": "integer",
        "minimum": 10**6,
        "exclusiveMaximum": 1 << 31,
        "description": "a number of hertz, such as 84000000",
    },
    "memories": {
        "type": "object",
        "required": ["FLASH", "RAM"],
        "maxProperties": 32,
        "propertyNames": _text(r"[A-Z][A-Z0-9_]{0,30}", 'capitals, such as "DTCM"'),
        "additionalProperties": _object(
            origin=_bytes('an address such as "0x20000000"'),
            length=_bytes('a size such as "128K"'),
        ),
        "description": "FLASH, RAM and at most 30 others, each with origin and length",
    },
    "flash_timing": _object(
        wait_states=_whole(255),
        row_bytes=_WIDTH,
        line_bytes=_WIDTH,
        code_cache_bytes=_whole(1 << 16),
        data_cache_bytes=_whole(1 << 16),
        prefetch={"type": "boolean", "description": "true or false"},
    )
    | {"required": []},
    "console": _object(
        uart=_text(r"(LPUART|US?ART)[1-9][0-9]?", 'a name such as "USART2"'), tx=_PIN, rx=_PIN
    ),
    "flasher": one_of(["openocd", "st-flash", "pyocd", "stm32cubeprogrammer"]),
    "part": _text(r"STM32[A-Z0-9]{4,12}", 'one like "STM32F401RE"'),
    "qemu": _text(r"[a-z0-9][a-z0-9_.-]*", "a QEMU machine's name"),
    "zephyr": _text(NAME, "the board's name in Zephyr"),
}


def check_row(row: dict[str, Any]) -> None:
    """`row` has nothing left to inherit."""
    check(row, _object(**FIELDS, extends={}) | {"required": []}, "the board")
    advice = "what is missing, or extend a board"
    check(row, {"required": _REQUIRED[row.get("platform")], "description": advice}, "the board")
    if "cpu" in row and "fpu" in row:
        check(row["fpu"], one_of(["none", *CPUS[row["cpu"]].fpus]), f"the fpu of a {row['cpu']}")


def check(value: Any, schema: Schema, subject: str) -> None:
    """Raise ValueError with the key at fault, its value and what to give instead."""
    from jsonschema import Draft202012Validator  # slow to import, and stock boards do without

    for error in Draft202012Validator(schema).iter_errors(value):
        rule: Any = error.schema
        found: Any = error.instance
        where = ".".join(map(str, error.path)) or subject
        if error.validator == "additionalProperties":
            key = next(key for key in found if key not in rule["properties"])
            known = ", ".join(rule["properties"])
            raise ValueError(f"{where} has the unknown field {key!r}. Use {known}")
        if error.validator == "required":
            fault = f"{where} lacks {', '.join(k for k in rule['required'] if k not in found)}"
        else:
            where = f"a name in {where}" if "propertyNames" in error.schema_path else where
            fault = f"{where} is {json.dumps(found)[:60]}"
        raise ValueError(f"{fault}. Give {rule['description']}")
