"""The flash, static RAM and stack that a model takes once linked, found with no cross compiler.

Data are counted, and code is estimated from its tree. Budgets are held against bounds, which add a
margin to what is estimated.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from tvm_rnn.code.library import library_use
from tvm_rnn.code.statements import names_in
from tvm_rnn.ir.graph import Layer
from tvm_rnn.lower.emit.margins import flash_margin, stack_margin
from tvm_rnn.lower.emit.module import Module
from tvm_rnn.lower.schedule.arena import ALIGNMENT
from tvm_rnn.lower.schedule.program import Buffer, Program, Region, all_work
from tvm_rnn.report import Footprint, LayerFootprint
from tvm_rnn.targets.weights import round_up

#: The caller's pointer to each input and output, and the alignment of its buffer.
_PORT_BYTES = 8


def estimate_footprint(module: Module) -> Footprint:
    program, estimator, cpu = module.program, module.estimator, module.program.cpu
    linked = estimator.reached(["run", "reset"])
    code = [(f, estimator.function_bytes(n)) for n, f in estimator.functions.items() if n in linked]
    library = library_use(linked, cpu)

    sizes = {f.name: size + sum(table.nbytes for table in f.tables) for f, size in code}
    sizes |= {name: round_up(buffer.nbytes, ALIGNMENT) for buffer, name in module.constants.items()}
    # A state that does not start at zero has an image for start-up, and its values for a reset.
    power_on = sum(buffer.nbytes for buffer in program.state if not buffer.is_zero)
    power_on += program.state_bytes if power_on else 0
    flash = sum(sizes.values()) + power_on
    ram = program.workspace_bytes + program.state_bytes + library.ram
    stack = estimator.stack_bytes("run")

    ports = [*module.interface.inputs, *module.interface.outputs]
    io = sum(tensor.size for tensor in ports)
    max_stack = stack + stack_margin(code, cpu) + library.max_stack
    owned = _flash_by_layer(module, sizes)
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
        flash_bound=flash + flash_margin(code, cpu, module.may_unroll) + library.max_flash,
        ram_bound=ram + max_stack + io + _PORT_BYTES * len(ports),
    )


def _flash_by_layer(module: Module, sizes: Mapping[str, int]) -> list[int]:
    """What each layer alone uses."""
    used: list[set[str]] = [set() for _ in module.program.layers]
    for scope, _ in module.layer_scopes():
        used[scope.number] |= module.estimator.reached(names_in([scope]))
    users = Counter(name for names in used for name in names)
    return [sum(sizes.get(name, 0) for name in names if users[name] == 1) for names in used]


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
