"""How the entry point names its buffers and addresses their elements. `t` is a loop's trip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from tvm_rnn.code import c_text
from tvm_rnn.ir.layout import Layout, merge_axes
from tvm_rnn.lower.schedule.program import Buffer, Program, Ref, all_work

Position = Sequence[tuple[str, int]]  # loop variables with their strides


class Names:
    def __init__(self, program: Program) -> None:
        self._numbers: Counter[str] = Counter()
        self.buffers: dict[Buffer, str] = {}
        for work, _ in all_work(program.tasks):
            for buffer in (ref.buffer for ref in work.refs()):
                if buffer.region in ("input", "output"):
                    self.buffers[buffer] = f"{buffer.role}{buffer.position}"
                elif buffer not in self.buffers:
                    self.buffers[buffer] = self.fresh(buffer.role)

    def fresh(self, stem: str) -> str:
        self._numbers[stem] += 1
        return f"{stem}{self._numbers[stem] - 1}"

    def element(self, ref: Ref, position: Position = ()) -> str:
        return f"{self.buffers[ref.buffer]}[{_index(ref, position, 0)}]"

    def pointer(self, ref: Ref, position: Position = (), extra: int = 0, trip: str = "t") -> str:
        return c_text.pointer(self.buffers[ref.buffer], _index(ref, position, extra, trip))


def _index(ref: Ref, position: Position, extra: int, trip: str = "t") -> str:
    trip = f"({trip} & {ref.buffer.ring - 1})" if ref.buffer.ring else trip
    return c_text.linear(ref.layout.offset + extra, (trip, ref.layout.step), *position)


def byte_count(count: int, ref: Ref) -> str:
    return f"{count} * sizeof({c_text.c_type(ref.buffer.dtype)})"


def each_row(refs: Sequence[Ref], body: Callable[[list[Position]], list[str]]) -> list[str]:
    """Loop over all axes but the last. `body` gets the position of each ref's row."""
    shape = refs[0].layout.shape[:-1]
    outer = [Layout(r.layout.shape[:-1], r.layout.strides[:-1]).broadcast(shape) for r in refs]
    merged = merge_axes(outer)
    lines = body([[(f"row{k}", s) for k, s in enumerate(each.strides)] for each in merged])
    for axis, count in reversed(list(enumerate(merged[0].shape))):
        lines = c_text.counted_loop(f"row{axis}", count, lines)
    return lines
