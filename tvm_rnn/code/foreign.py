"""Functions whose C others wrote: TVM's generator, or a plug-in."""

import re
from collections import Counter
from itertools import takewhile
from operator import methodcaller

from tvm_rnn.code.expressions import Expr
from tvm_rnn.code.printer import NO_UNROLL
from tvm_rnn.code.statements import Block, Function, Loop, Needs, Part, Table

_LOOP = re.compile(r"( *)(?:RNN_STRIDED_LOOP )?for \(")
_COMMENT = re.compile(r"(?s)/\*.*?\*/|//[^\n]*")
_ARRAY = re.compile(r"\b(static\s+)?(?:const\s+)?(?!return|else)(\w+)\s+\w+\s*\[(\d+)\]\s*[;=]")
_ELEMENT_BYTES = {"int8_t": 1, "uint8_t": 1, "int16_t": 2, "double": 8, "int64_t": 8}
_CONSTRUCTS = {"[": "access", "+": "float add", "-": "float add", "*": "float multiply"}
_CONSTRUCTS |= {"/": "float divide", "%": "int divide", "?": "branch", "if": "branch"}
_CONSTRUCTS |= {"double": "double add", "int64_t": "long divide"}


def plugin_function(name: str, text: str, elements: int) -> Function:
    """It may be any C, so its outline is a guess from its words, of which some run per element."""
    code = _COMMENT.sub("", text)
    words = Counter(re.findall(r"\w+|\S", code))
    called = re.findall(r"(\w+)\(", code)
    loops = max(words["for"] + words["while"], 1)
    parts = [Part(_CONSTRUCTS[w], n, n / loops) for w, n in words.items() if w in _CONSTRUCTS]
    outline: Block = [
        Part("function"),
        Part("call", len(called), 0),
        Needs([*called, *words.keys() & {"float"}]),
        Loop("i", Expr.number(elements), parts),
        *[Loop("i", Expr.number(2), [])] * (loops - 1),
    ]
    sizes: Counter[bool] = Counter()
    for static, c_type, count in _ARRAY.findall(code):
        sizes[bool(static)] += _ELEMENT_BYTES.get(c_type, 4) * int(count)
    tables, printed = [Table(sizes[True])], lambda mark: with_marked_loops(text, mark)
    return Function(name, [], outline, tables, printed, local_bytes=sizes[False])


def with_marked_loops(text: str, inner_loop: str) -> str:
    """As the printer marks those of a tree."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        # Clang refuses a second pragma that says how far to unroll.
        before = lines[index - 1].lower()
        if (loop := _LOOP.match(line)) and ("unroll" not in before or "for (" in before):
            body = takewhile(methodcaller("startswith", loop[1] + " "), lines[index + 1 :])
            mark = NO_UNROLL if any("for (" in inner for inner in body) else inner_loop
            lines[index] = loop[1] + mark + line.lstrip()
    return "\n".join(lines)
