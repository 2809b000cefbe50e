"""The flash, static RAM and stack that a model takes once linked, found with no cross compiler.

Data are counted from their declarations, and code is estimated from its text.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from tvm_rnn.emit.c_outline import Outline, read_outline
from tvm_rnn.emit.code_size import SOFT_FLOAT_BYTES, CodeSizer, core_of
from tvm_rnn.emit.module import Sources
from tvm_rnn.ir.graph import Layer
from tvm_rnn.report import Footprint, LayerFootprint
from tvm_rnn.schedule.program import Buffer, Program, Region, all_work

#: The bytes of newlib's functions, with an FPU.
_LIBM = {
    **dict.fromkeys(("floorf", "ceilf", "roundf", "rintf", "nearbyintf", "truncf"), 120),
    **{"sqrtf": 124, "expf": 660, "logf": 648, "tanhf": 964, "powf": 2424, "erff": 2540},
    **dict.fromkeys(("sinf", "cosf", "tanf"), 4152),
}
#: These set errno, whose block of initialised data takes flash and RAM.
_SETS_ERRNO = frozenset(("sqrtf", "expf", "logf", "tanhf", "powf"))
_ERRNO_BYTES = 1080
#: The frames of a library routine, and of the wrapper around the entry point.
_LIBRARY_STACK = 32
_WRAPPER_STACK = 8

_WORD = re.compile(r"[A-Za-z_]\w*")
_LAYER = re.compile(r"RNN_LAYER_BEGIN\((\d+)\);(.*?)RNN_LAYER_END", re.DOTALL)


def estimate_footprint(program: Program, sources: Sources) -> Footprint:
    outline = read_outline(sources.as_one_file(), is_native=program.cpu.isa != "portable")
    sizer, core = CodeSizer(outline, program.cpu), core_of(program.cpu)
    entry = outline.entry
    prefix = entry.removesuffix("invoke")
    linked = _reached(outline, [f"{prefix}run", f"{prefix}reset"])
    functions = {name: body for name, body in outline.functions.items() if name in linked}

    sizes = {name: size for name, size in outline.tables.items() if name in linked}
    sizes |= {name: sizer.code_bytes(body) for name, body in functions.items()}
    sizes |= {name: _LIBM[name] for name in linked & _LIBM.keys()}
    uses_float = any(sizer.constructs(body)["float"] for body in functions.values())
    soft_float = SOFT_FLOAT_BYTES.get(core, 0) if uses_float or linked & _LIBM.keys() else 0
    errno = _ERRNO_BYTES if linked & _SETS_ERRNO else 0
    # A state that does not start at zero has an image for start-up, and its values for a reset.
    power_on = sum(buffer.nbytes for buffer in program.state if not buffer.is_zero)
    power_on += program.state_bytes if power_on else 0
    flash = sum(sizes.values()) + soft_float + errno + power_on

    frames = [sizer.stack_bytes(body) for name, body in functions.items() if name != entry]
    stack = _WRAPPER_STACK + sizer.stack_bytes(functions[entry]) + max(frames)
    stack += _LIBRARY_STACK if soft_float or errno else 0

    owned = _flash_by_layer(outline, functions[entry], sizes | outline.members[f"{prefix}weights"])
    touched = touched_bytes(program, "state", "workspace")
    layers = tuple(
        LayerFootprint(layer.name, owned[number], touched[number])
        for number, layer in enumerate(program.layers)
    )
    return Footprint(flash, program.workspace_bytes + program.state_bytes + errno, stack, layers)


def _reached(outline: Outline, names: Iterable[str]) -> set[str]:
    """These names, and all that their definitions mention."""
    found, waiting = set(), set(names)
    while waiting:
        found.add(name := waiting.pop())
        body = outline.functions.get(name) or outline.inlined.get(name, "")
        waiting |= set(_WORD.findall(body)) - found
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
