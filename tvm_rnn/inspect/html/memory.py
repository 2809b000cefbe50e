"""The memory plan: a rectangle for each tensor, with its addresses against its life."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm_rnn.inspect.html.timeline import Timeline
from tvm_rnn.inspect.html.wording import counted
from tvm_rnn.lower.schedule.arena import lifetimes
from tvm_rnn.lower.schedule.program import Buffer

_MAX_TICKS = 6


@dataclass(frozen=True)
class Block:
    name: str
    address: int
    size: int
    moments: range
    style: str
    tip: list[str]


@dataclass(frozen=True)
class Area:
    """A range of addresses: the workspace or the state."""

    size: int
    blocks: list[Block]

    @property
    def ticks(self) -> range:
        """Round addresses to mark."""
        step = max(8, 1 << (self.size // _MAX_TICKS).bit_length())
        return range(0, self.size + 1, step)


@dataclass(frozen=True)
class MemoryPlan:
    workspace: Area
    state: Area
    #: The caller's buffers, which may lie anywhere.
    ports: list[Block]


def draw_memory(timeline: Timeline) -> MemoryPlan:
    program = timeline.program
    always = range(len(timeline.moments))

    def block(buffer: Buffer, moments: range, notes: Sequence[str]) -> Block:
        name, is_port = timeline.names[buffer], buffer.region in ("input", "output")
        tip = [name, f"{counted(buffer.nbytes, 'byte')}: {buffer.count:,} {buffer.dtype}"]
        if not is_port:
            tip.append(
                f"{buffer.region} {buffer.position:,} to {buffer.position + buffer.nbytes:,}"
            )
        style = "port" if is_port else timeline.colour(timeline.owners.get(buffer))
        address = 0 if is_port else buffer.position
        return Block(name, address, buffer.nbytes, moments, style, [*tip, *notes])

    def life(buffer: Buffer, first: int, last: int) -> list[str]:
        ends = [f"task {now + 1} ({timeline.moments[now].title})" for now in (first, last)]
        notes = [f"only in {ends[0]}"] if first == last else [f"from {ends[0]}", f"to {ends[1]}"]
        return [*notes, f"holds {buffer.ring} steps at a time"] if buffer.ring else notes

    workspace = [
        block(buffer, range(first, last + 1), life(buffer, first, last))
        for buffer, (first, last) in lifetimes(program.tasks).items()
    ]
    state = [block(buffer, always, ["kept from one run to the next"]) for buffer in program.state]
    ports = [
        block(buffer, always, [f"an {buffer.region}, in a buffer of yours"])
        for buffer in (*program.inputs, *program.outputs)
    ]
    return MemoryPlan(
        Area(program.workspace_bytes, workspace), Area(program.state_bytes, state), ports
    )
