"""The flash, static RAM and stack that a model takes once linked, found with no cross compiler.

Data are counted from their declarations, and code is estimated from its text. Budgets are held
against bounds, which add a margin to what is estimated.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from tvm_rnn.ir.graph import Layer
from tvm_rnn.lower.emit.c_outline import Outline, read_outline
from tvm_rnn.lower.emit.code_size import CodeSizer
from tvm_rnn.lower.emit.interface import Interface
from tvm_rnn.lower.emit.library import library_use
from tvm_rnn.lower.emit.margins import flash_margin, stack_margin
from tvm_rnn.lower.emit.module import Sources
from tvm_rnn.lower.schedule.program import Buffer, Program, Region, all_work
from tvm_rnn.report import Footprint, LayerFootprint

#: The frame of the wrapper around the entry point.
_WRAPPER_STACK = 8
#: The caller's pointer to each input and output, and the alignment of its buffer.
_PORT_BYTES = 8

_WORD = re.compile(r"[A-Za-z_]\w*")
_LAYER = re.compile(r"RNN_LAYER_BEGIN\((\d+)\);(.*?)RNN_LAYER_END", re.DOTALL)


def estimate_footprint(program: Program, interface: Interface, sources: Sources) -> Footprint:
    cpu, prefix = program.cpu, f"tvmgen_{interface.module}_"
    outline = read_outline(sources.as_one_file(), is_native=cpu.isa != "portable")
    sizer = CodeSizer(outline, cpu)
    linked = _reached(outline, [f"{prefix}run", f"{prefix}reset"])
    functions = {name: body for name, body in outline.functions.items() if name in linked}
    tables = {name: size for name, size in outline.tables.items() if name in linked}
    library = library_use([outline.definition(n) for n in linked & outline.signatures.keys()], cpu)

    sizes = tables | {
        name: sizer.code_bytes(body) + sizer.array_bytes(body, static=True)
        for name, body in functions.items()
    }
    # A state that does not start at zero has an image for start-up, and its values for a reset.
    power_on = sum(buffer.nbytes for buffer in program.state if not buffer.is_zero)
    power_on += program.state_bytes if power_on else 0
    flash = sum(sizes.values()) + power_on
    ram = program.workspace_bytes + program.state_bytes + library.ram
    stack = _WRAPPER_STACK + _deepest_stack(outline, sizer, outline.entry)

    ports, bodies = [*interface.inputs, *interface.outputs], functions.values()
    io = sum(tensor.size for tensor in ports)
    most_stack = stack + stack_margin(sizer, bodies, cpu) + library.max_stack
    weights = outline.members[f"{prefix}weights"]
    owned = _flash_by_layer(outline, functions[outline.entry], sizes | weights)
    touched = touched_bytes(program, "state", "workspace")
    return Footprint(
        flash=flash + library.flash,
        ram=ram,
        stack=stack + library.stack,
        layers=tuple(
            LayerFootprint(layer.name, owned[number], touched[number])
            for number, layer in enumerate(program.layers)
        ),
        io=io,
        flash_bound=flash + flash_margin(sizer, bodies, len(tables), cpu) + library.max_flash,
        ram_bound=ram + most_stack + io + _PORT_BYTES * len(ports),
    )


def _deepest_stack(outline: Outline, sizer: CodeSizer, entry: str) -> int:
    depths: dict[str, int] = {}

    def depth(name: str) -> int:
        if name not in depths:
            depths[name] = 0  # for a name that its own definition mentions
            body = outline.body(name)
            callees = sorted(set(_WORD.findall(body)) & outline.signatures.keys())
            frame = sizer.stack_bytes(body) if name in outline.functions else 0
            depths[name] = frame + max(map(depth, callees), default=0)
        return depths[name]

    return depth(entry)


def _reached(outline: Outline, names: Iterable[str]) -> set[str]:
    """These names, and all that their definitions mention."""
    found, waiting = set(), set(names)
    while waiting:
        found.add(name := waiting.pop())
        waiting |= set(_WORD.findall(outline.body(name))) - found
    return found


def _flash_by_layer(outline: Outline, entry: str, sizes: dict[str, int]) -> dict[int, int]:
    """What each layer alone uses."""
    used: dict[int, set[str]] = defaultdict(set)
    for number, statements in _LAYER.findall(entry):
        used[int(number)] |= _reached(outline, _WORD.findall(statements))
    users = Counter(name for names in used.values() for name in names)
    owned: dict[int, int] = defaultdict(int)
    for number, names in used.items():
        owned[number] = sum(sizes.get(name, 0) for name in names if users[name] == 1)
    return owned


def touched_bytes(program: Program, *regions: Region) -> list[int]:
    """How much of the state or the arena each layer touches."""
    buffers: dict[Layer | None, set[Buffer]] = defaultdict(set)
    for work, _ in all_work(program.tasks):
        buffers[work.layer].update(ref.buffer for ref in work.refs())
    return [
        sum(_covered([b for b in buffers[layer] if b.region == region]) for region in regions)
        for layer in program.layers
    ]


def _covered(buffers: Iterable[Buffer]) -> int:
    total = end = 0
    for start, size in sorted((buffer.position, buffer.nbytes) for buffer in buffers):
        total += max(start + size - max(start, end), 0)
        end = max(end, start + size)
    return total
