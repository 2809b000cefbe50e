"""The size, stack and speed of a matrix kernel that is written in assembly, from its text."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

#: With low registers only, these have 16-bit encodings.
_NARROW = re.compile(
    r"(?:b(?:eq|ne|lt|le|gt|ge|x)?|it[te]*|cbn?z|mov(?= \w+, [rls]))\b"
    r"|(?:ldr|str|ldm|stm|ldmia|stmia|cmp|movs|adds|subs|asrs|lsls|lsrs|sxt[bh]|uxt[bh]|push|pop)"
    r" (?!.*(?:r[89]|r1\d|lr|ip|\], |\]!|#-|#(?:\d{4}|[2-9]\d\d|1[3-9]\d|12[5-9])))"
)
#: What a Cortex-M4 takes beyond one cycle, as tabulated in docs/running.md.
_STALLS = {"ldrd": 2, "strd": 2, "vldr": 1, "vstr": 1, "vfma": 2, "vmla": 2, "bne": 2}


@dataclass(frozen=True)
class Assembly:
    """Label 1 starts the loop over the passes, and label 2 one over the columns inside it."""

    #: Instructions and labels.
    lines: tuple[str, ...]

    @staticmethod
    def of(body: str) -> Assembly | None:
        """Of a function that has nothing else."""
        if not body.lstrip().startswith("__asm__"):
            return None
        parts = re.split(r";|\\n|(?<=\d:)", "".join(re.findall(r'"([^"]*)"', body)))
        lines = (part.strip() for part in parts)
        return Assembly(tuple(line for line in lines if line and not line.startswith(".")))

    @property
    def _instructions(self) -> list[str]:
        return [line for line in self.lines if not line.endswith(":")]

    @property
    def code_bytes(self) -> int:
        return sum(2 if _NARROW.match(text) else 4 for text in self._instructions)

    @property
    def stack_bytes(self) -> int:
        reserved = (re.match(r"subw? sp, (?:sp, )?#(\d+)", text) for text in self.lines)
        pushed = (text for text in self.lines if text.startswith(("push", "vpush")))
        return sum(int(size[1]) for size in reserved if size) + 4 * sum(map(_listed_words, pushed))

    def operations(self, passes: int) -> dict[str, int]:
        """The instructions of a call, and the cycles that a Cortex-M4 takes on top of them."""
        once, each_pass = self._counts
        return {name: once[name] + passes * each_pass[name] for name in ("instruction", "stall")}

    @cached_property
    def _counts(self) -> tuple[Counter[str], Counter[str]]:
        once, each_pass = Counter[str](), Counter[str]()
        counts, trips = once, 1
        for index, line in enumerate(self.lines):
            if line.endswith(":"):
                counts, trips = each_pass, 1 if line == "1:" else self._trips(index)
                continue
            counts["instruction"] += trips
            counts["stall"] += trips * _stalls(line, self.lines[index - 1])
            if line.endswith((" 1b", " 2b")):
                counts, trips = once if line.endswith("1b") else each_pass, 1
        return once, each_pass

    def _trips(self, label: int) -> int:
        """Such a loop counts `lr` down, or moves r1 over as many bytes as were loaded before it."""
        before, after = " ; ".join(self.lines[:label]), " ; ".join(self.lines[label:])
        loaded = re.findall(r"movw \w+, #(\d+)(?: ; movt \w+, #(\d+))?", before)
        low, high = loaded[-1] if loaded else ("1", "")
        stride = re.search(r"add r1, r1, #(\d+)", after.partition(" 2b")[0])
        return max((int(low) + (int(high or 0) << 16)) // (int(stride[1]) if stride else 1), 1)


def _stalls(instruction: str, previous: str) -> int:
    mnemonic = re.split(r"[ .]", instruction)[0]
    if mnemonic == "ldr":  # consecutive loads overlap
        return not previous.startswith("ldr ")
    return _STALLS.get(mnemonic, 0) + _listed_words(instruction)


def _listed_words(instruction: str) -> int:
    ranges = re.findall(r"([a-z])(\d+)-[a-z](\d+)|(\w+)", instruction.partition("{")[2])
    count = sum(1 if single else int(last) - int(first) + 1 for _, first, last, single in ranges)
    return count * (2 if "{d" in instruction else 1)
