"""Numbers, arrays and untrusted names as C text."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable

import numpy as np

from tvm_rnn.ir.graph import Array

WIDTH = 100
INDENT = "    "


def literal(number: float, is_double: bool = False) -> str:
    if not isinstance(number, float):
        number = int(number)
        digits = f"{number}u" if number >= 2**63 else str(number)
        return {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}.get(number, digits)
    if math.isnan(number):
        return "NAN"
    if math.isinf(number):
        return "INFINITY" if number > 0 else "-INFINITY"
    # The shortest digits that give the same number.
    return repr(number) if is_double else f"{np.float32(number)!s}f"


def initialiser(array: Array, indent: str = "") -> str:
    """Nested braces for an array of any rank, or the number itself for a scalar."""
    is_double = array.dtype == np.float64
    if array.ndim == 0:
        return literal(array.item(), is_double)
    inner = indent + INDENT
    if array.ndim > 1:
        rows = "".join(f"{inner}{initialiser(row, inner)},\n" for row in array)
        return f"{{\n{rows}{indent}}}"
    items = [literal(number, is_double) for number in array.tolist()]
    per_line = max((WIDTH - len(inner)) // (max(map(len, items)) + 2), 1)
    if len(items) <= per_line // 2:
        return f"{{{', '.join(items)}}}"
    lines = (", ".join(items[i : i + per_line]) for i in range(0, len(items), per_line))
    return "{\n" + "".join(f"{inner}{line},\n" for line in lines) + indent + "}"


def string_literal(text: str) -> str:
    """A C string with the UTF-8 of `text`. It is also safe inside a comment."""
    plain = re.compile(rb"[A-Za-z0-9 _:.,;+=()\[\]<>#@!&|~^'-]")
    raw = text.encode(errors="replace")
    pieces = []
    for index, byte in enumerate(raw):
        lone_slash = byte == ord("/") and raw[index - 1 : index] != b"/"
        safe = lone_slash or plain.fullmatch(bytes([byte]))
        pieces.append(chr(byte) if safe else f"\\{byte:03o}")
    return '"' + "".join(pieces) + '"'


def wrapped(lines: Iterable[str]) -> str:
    """Join statements, breaking the long ones."""
    result = []
    for line in lines:
        indent = line[: len(line) - len(line.lstrip())] + 2 * INDENT
        wrapper = textwrap.TextWrapper(
            WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        result += [line] if len(line) <= WIDTH else wrapper.wrap(line)
    return "\n".join(result)
