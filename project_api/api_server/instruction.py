"""One Thumb instruction, as objdump prints it."""

import re
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Instruction:
    section: str
    size: int
    mnemonic: str
    operands: str

    @property
    def is_data(self) -> bool:
        """A literal pool or a jump table."""
        return self.mnemonic.startswith(".")

    @cached_property
    def registers(self) -> list[str]:
        return re.findall(r"\b(?:[rsd]\d+|sl|fp|ip|sp|lr|pc)\b", self.operands)

    @property
    def listed_words(self) -> int:
        """The 32-bit words that a register list such as {r4, lr} or {d8-d9} moves."""
        words = 0
        for item in self.operands.partition("{")[2].partition("}")[0].split(", "):
            first, _, last = item.partition("-")
            count = int(last[1:]) - int(first[1:]) + 1 if last else 1
            words += count * (2 if first.startswith("d") else 1)
        return words
