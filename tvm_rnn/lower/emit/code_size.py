"""The bytes of code and stack that a generated function takes when GCC builds it with -O2."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from enum import IntEnum

from tvm_rnn.lower.emit.assembly import Assembly
from tvm_rnn.lower.emit.c_outline import Outline
from tvm_rnn.lower.emit.unrolling import LOOP, count_unrollable
from tvm_rnn.targets.cpus import Target

_CONSTRUCTS = {
    "operator": r"(?<=[\w)\]] )(?:[-+*/%&|^]|<<|>>)=? ",
    "division": r" [/%] ",
    "libm": r"\b(?!if|fabsf|sizeof|rnn_|__)[a-z]\w*f\(",
    "access": r"\[|\*\w",
    "choice": r"\?|\bif\b",
    "float test": r"\brnn_(?:less|equal|min|max)\w*_f32\(",
    "loop": rf"{LOOP}|\bwhile\b",
    "wide": r"int64_t",
    "intrinsic": r"\bv\w+q(?:_\w+)?\(|__asm__|__builtin",
    "literal": r"\b\d{4,}\b|\b0x\w+|\b\d+\.\d",
}
#: Compilers write out such a loop's body for each of Helium's lanes.
_LANE_LOOP, _LANES = "lane < RNN_LANES", 4
_CALL = re.compile(r"\b(\w+)\(")
_FLOAT = re.compile(r"\bfloat\b|rnn_f32")
#: Declares the entry point's name for a buffer, which costs nothing until it is used.
_ALIAS = re.compile(r"(?:const )?\w+ \*const \w+ = [^;]*;")
_LOCAL_ARRAY = re.compile(
    r"(?:^|(?<=[;{}])) +(static )?"
    r"((?:_Alignas\(\d+\) )?(?:const )?(?!return|else)\w+ \w+\[\d+\] ?[;=])"
)


class Core(IntEnum):
    """The columns of the tables below."""

    THUMB1 = 0
    THUMB2 = 1
    DSP = 2
    HELIUM = 3


#: Bytes for each construct, fitted to GCC 12's output.
_CODE = {
    "operator": (1.3, 0.0, 1.2, 2.2),
    "access": (6.2, 6.8, 2.0, 1.9),
    "choice": (5.4, 9.9, 6.8, 38.9),
    "loop": (26.1, 22.1, 17.9, 20.4),
    "wide": (14.4, 31.7, 20.0, 13.0),
    "division": (0.0, 0.0, 0.0, 40.0),
    "libm": (8.0, 8.0, 8.0, 20.0),
    "float test": (0.0, 0.0, 12.0, 0.0),
    "intrinsic": (0.0, 0.0, 13.0, 7.7),
    "literal": (11.0, 6.4, 4.3, 7.8),
    "float": (1.6, 1.8, 1.1, 1.1),
    "call": (19.7, 16.7, 19.3, 16.8),
}
_STACK = {
    "function": (30.4, 33.7, 23.5, 15.1),
    "operator": (0.2, 0.1, 0.1, 0.0),
    "access": (0.8, 1.0, 0.0, 0.5),
    "loop": (2.7, 1.8, 2.5, 0.0),
    "wide": (0.0, 0.0, 0.0, 4.9),
    "intrinsic": (0.0, 0.0, 1.3, 2.7),
    "literal": (0.0, 0.0, 0.0, 0.4),
    "float": (0.0, 0.0, 0.1, 0.0),
    "call": (2.1, 1.7, 2.9, 3.9),
}


def core_of(cpu: Target) -> Core:
    return Core[cpu.prices.upper()]


def _copies(body: str) -> int:
    unrolling = re.search(r"RNN_UNROLL\((\d+)\)", body)
    return int(unrolling[1]) if unrolling else 1


class CodeSizer:
    def __init__(self, outline: Outline, cpu: Target) -> None:
        self._outline, self._core = outline, core_of(cpu)
        self._counts: dict[str, Counter[str]] = {}

    def code_bytes(self, body: str) -> int:
        if assembly := Assembly.of(body):
            return assembly.code_bytes
        return self._weigh(body, _CODE) * _copies(body)

    def unrollable_loops(self, body: str) -> int:
        return self.constructs(body)["unrollable"] * _copies(body)

    def stack_bytes(self, body: str) -> int:
        """Of its own frame."""
        if assembly := Assembly.of(body):
            return assembly.stack_bytes
        return self.array_bytes(body, static=False) + self._weigh(body, _STACK)

    def array_bytes(self, body: str, *, static: bool) -> int:
        """Of those that it declares."""
        arrays = (text for storage, text in _LOCAL_ARRAY.findall(body) if bool(storage) == static)
        return self._outline.variable_bytes(" ".join(arrays))

    def _weigh(self, body: str, weights: Mapping[str, tuple[float, ...]]) -> int:
        counts = self.constructs(body) + Counter(function=1)
        return round(sum(counts[name] * row[self._core] for name, row in weights.items()))

    def constructs(self, body: str) -> Counter[str]:
        """How many of each the body has, once everything is inlined."""
        if body not in self._counts:
            text = _ALIAS.sub("", body)
            counts = Counter({name: len(re.findall(p, text)) for name, p in _CONSTRUCTS.items()})
            counts["float"] = counts["operator"] if _FLOAT.search(text) else 0
            counts["unrollable"] = count_unrollable(text)
            self._counts[body] = counts
            for name in _CALL.findall(text):
                if name in self._outline.inlined and self._outline.inlined[name] != body:
                    counts.update(self.constructs(self._outline.inlined[name]))
                elif name in self._outline.functions or name.startswith("mem"):
                    counts["call"] += 1
            if self._core == Core.HELIUM and _LANE_LOOP in text:
                counts.update({name: count * (_LANES - 1) for name, count in counts.items()})
        return self._counts[body]
