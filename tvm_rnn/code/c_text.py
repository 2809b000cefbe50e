"""Numbers, arrays and untrusted names as C text."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tvm_rnn.ir.graph import Array

WIDTH = 100
INDENT = "    "
_GAP = re.compile(r"([,;]| [-+*/=?:&|<>]+) ")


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
    array = array.view(np.uint16) if array.dtype == np.float16 else array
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
    """Join statements, breaking the long ones after a comma or an operator."""
    return "\n".join(piece for line in lines for piece in _broken(line))


def _broken(line: str) -> Iterator[str]:
    indent = " " * (len(line) - len(line.lstrip())) + 2 * INDENT
    while len(line) > WIDTH and "/*" not in line:
        gaps = [gap.end() for gap in _GAP.finditer(line, len(indent), WIDTH + 1)]
        if not gaps:
            break
        # Outside as many brackets as can be, so that a call stays on one line.
        late = [end for end in gaps if end > WIDTH // 3] or gaps
        end = min(reversed(late), key=lambda at: line.count("(", 0, at) - line.count(")", 0, at))
        yield line[:end].rstrip()
        line = indent + line[end:]
    yield line
