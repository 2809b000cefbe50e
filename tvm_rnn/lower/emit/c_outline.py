"""Read the generated C back, far enough to tell what it defines and what each part uses."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NUMBER_LINE = re.compile(r"^ +(?:-?\d[-+\w.]*, ?)+(?:\\)?\n", re.MULTILINE)
_UNSIZED_ARRAY = re.compile(r"\[\](?= ?= ?\{([^{}]*)\})")
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*', re.DOTALL)
_PUNCTUATION = re.compile(r'"(?:\\.|[^"\\\n])*"|\'[{};"]\'|[{};]')
_ATTRIBUTE = re.compile(r"__attribute__\(\(.*\)\)")
_VARIABLE = re.compile(
    r"(?:_Alignas\((\d+)\) )?(?:const )?(?:struct )?(\w+) (\w+)((?:\[[^\]]*\])*) ?(?:[;=]|$)"
)
_SIGNATURE = re.compile(r"(\w+) ?\(([^)]*)")
_NATIVE = re.compile(r"RNN_NATIVE|__ARM_|__thumb")


@dataclass
class Outline:
    #: Bodies by name. `inlined` has the macros too.
    functions: dict[str, str] = field(default_factory=dict)
    inlined: dict[str, str] = field(default_factory=dict)
    #: Of both: what stands before the name, which is nothing for a macro, and the parameters.
    signatures: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    #: The macros that are whole numbers.
    numbers: dict[str, int] = field(default_factory=dict)
    #: The bytes of each constant at file scope.
    tables: dict[str, int] = field(default_factory=dict)
    #: For each struct type, the bytes of each member.
    members: dict[str, dict[str, int]] = field(default_factory=dict)
    _structs: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def entry(self) -> str:
        return next(name for name in self.functions if re.fullmatch(r"tvmgen_\w+_invoke", name))

    def body(self, name: str) -> str:
        """Of a function or a macro, and empty for any other name."""
        return self.functions.get(name) or self.inlined.get(name, "")

    def definition(self, name: str) -> str:
        """The body after the types of its result and parameters."""
        result, parameters = self.signatures[name]
        return " ".join([result, *parameters, self.body(name)])

    def variable_bytes(self, declarations: str) -> int:
        """Of these declarations, laid out as a struct."""
        return self._layout(declarations)[0]

    def _layout(self, declarations: str) -> tuple[int, int]:
        size, widest = 0, 1
        for alignas, kind, _, shape in _VARIABLE.findall(declarations):
            bits = re.search(r"int(\d+)_t", kind)
            scalar = int(bits[1]) // 8 if bits else 8 if kind == "double" else 4
            width, alignment = self._structs.get(kind, (scalar, scalar))
            alignment = int(alignas or alignment)
            size += -size % alignment + width * math.prod(map(int, re.findall(r"\d+", shape)))
            widest = max(widest, alignment)
        return size + -size % widest, widest

    def add(self, definition: str) -> None:
        if struct := re.match(r"[^{=(]*(struct (\w+)) \{([^}]*)\}", definition):
            self._structs[struct[2]] = self._layout(struct[3])
            members = _VARIABLE.finditer(struct[3])
            self.members[struct[2]] = {m[3]: self.variable_bytes(m[0]) for m in members}
            definition = f"const {struct[1]}{definition[struct.end() :]}"
        head, _, body = definition.partition("{")
        if "=" in head:
            if "const" in head and (table := _VARIABLE.search(head)):
                self.tables[table[3]] = self.variable_bytes(table[0])
        elif body and (name := _SIGNATURE.search(_ATTRIBUTE.sub("", head))):
            self.signatures[name[1]] = name.string[: name.start()], name[2].split(",")
            is_inlined = "inline" in head.lower().replace("noinline", "")
            (self.inlined if is_inlined else self.functions)[name[1]] = body


def read_outline(source: str, *, is_native: bool) -> Outline:
    outline, lines = Outline(), []
    source = _UNSIZED_ARRAY.sub(lambda m: f"[{m[1].rstrip().rstrip(',').count(',') + 1}]", source)
    source = _COMMENT.sub(r"\1", _NUMBER_LINE.sub("", source)).replace("\\\n", "")
    for line in _active_lines(source, is_native):
        if macro := re.match(r"#define (\w+)\(([^)]*)\)(.*)", line):
            outline.inlined[macro[1]] = macro[3]
            outline.signatures[macro[1]] = "", macro[2].split(",")
        elif number := re.fullmatch(r"#define (\w+) (\d+) ?", line):
            outline.numbers[number[1]] = int(number[2])
        elif not line.startswith("#"):
            lines.append(line)
    for definition in _definitions(" ".join(lines)):
        outline.add(definition)
    return outline


def _active_lines(source: str, is_native: bool) -> Iterator[str]:
    """What GCC would see. Only its own macros and those of the instruction set are defined."""

    def holds(line: str) -> bool:
        is_defined = is_native if _NATIVE.search(line) else "__GNUC__" in line
        is_defined &= "__clang__" not in line
        return line.startswith("#else") or is_defined != line.startswith(("#ifndef", "#if !"))

    branches: list[list[bool]] = []  # for each open #if, whether each branch so far was taken
    for line in map(str.strip, source.splitlines()):
        if line.startswith("#if"):
            branches.append([holds(line)])
        elif line.startswith("#el") and branches:
            branches[-1].append(holds(line) and not any(branches[-1]))
        elif line.startswith("#endif") and branches:
            branches.pop()
        elif all(taken[-1] for taken in branches):
            yield line


def _definitions(text: str) -> Iterator[str]:
    """Each ends at a semicolon outside all braces, or with a function's closing brace."""
    start, depth, is_function = 0, 0, False
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] == "{" and not depth:
            is_function = text[start : mark.start()].rstrip().endswith(")")
        depth += (mark[0] == "{") - (mark[0] == "}")
        if not depth and (mark[0] == ";" or (mark[0] == "}" and is_function)):
            yield text[start : mark.end()].strip()
            start = mark.end()
