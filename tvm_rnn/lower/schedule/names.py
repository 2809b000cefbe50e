"""What the C and the reports call a program's buffers and values: by layer and by role."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tvm_rnn import ops
from tvm_rnn.ir.cell import Role
from tvm_rnn.ir.graph import Layer, Node
from tvm_rnn.lower.schedule.program import Buffer, Copy, Matvec, Pass, Program, Work, all_work


class BufferName(NamedTuple):
    layer: Layer | None
    #: Such as `recurrent_weights`. No other buffer of the layer has it.
    noun: str


def name_buffers(program: Program) -> dict[Buffer, BufferName]:
    """All but the ports, in the order of their first use."""
    works = [work for work, _ in all_work(program.tasks)]
    owners, roles = _owners(works), _roles(works)
    for copy in (work for work in works if isinstance(work, Copy)):
        source, target = copy.source.buffer, copy.target.buffer
        heir, giver = (source, target) if copy.is_preload else (target, source)
        if source.count == target.count and roles[giver] and not roles[heir]:
            owners[heir], roles[heir] = owners[giver], roles[giver]
    used = (ref.buffer for work in works for ref in work.refs())
    names = {
        buffer: BufferName(owners[buffer], _noun(buffer, owners[buffer], roles[buffer]))
        for buffer in dict.fromkeys([*used, *program.state])
        if buffer.region not in ("input", "output")
    }
    namesakes: dict[object, list[Buffer]] = defaultdict(list)
    for buffer, (layer, noun) in names.items():
        namesakes[layer and layer.name, noun].append(buffer)
    for buffers in namesakes.values():
        for number, buffer in enumerate(buffers if len(buffers) > 1 else (), 1):
            names[buffer] = names[buffer]._replace(noun=f"{names[buffer].noun}_{number}")
    return names


def _owners(works: Sequence[Work]) -> dict[Buffer, Layer | None]:
    """The first layer to write each buffer, or else the only one that reads it."""
    readers = {(ref.buffer, work.layer) for work in works if work.layer for ref in work.refs()}
    owners: dict[Buffer, Layer | None] = defaultdict(lambda: None)
    for buffer, layer in readers:
        owners[buffer] = None if buffer in owners else layer
    for work in reversed(works):
        owners.update({ref.buffer: work.layer for ref in work.written() if work.layer})
    return owners


def _roles(works: Sequence[Work]) -> dict[Buffer, list[Role]]:
    roles: dict[Buffer, list[Role]] = defaultdict(list)
    for work in works:
        if isinstance(work, Matvec):
            for buffer in (*work.matrix, work.y.buffer):
                roles[buffer] += work.roles
        elif isinstance(work, Pass):
            for value, ref in work.writes:
                if (role := value.node.role) and role.is_final:
                    roles[ref.buffer].append(role)
    for work in works:
        if isinstance(work, Matvec) and work.init and work.init != work.y:
            roles[work.init.buffer] += roles[work.y.buffer]  # a bias serves its whole chain
    return roles


def _noun(buffer: Buffer, layer: Layer | None, roles: Sequence[Role]) -> str:
    parts = list(dict.fromkeys(role.part for role in roles))
    if not (layer and layer.cell and parts):
        return buffer.role
    if buffer.role in ("weights", "weights_copy", "blocks", "bias", "sums"):
        is_whole = set(parts).issuperset(layer.cell.gates)
        gates = [] if is_whole else [part.value.removesuffix("_gate") for part in parts]
        matrix, *others = {role.matrix for role in roles}
        return "_".join([*gates, *([matrix.value] if matrix and not others else []), buffer.role])
    if len(parts) == 1 and buffer.role in ("result", "gate", "state", "next_state"):
        return "next_" * (buffer.role == "next_state") + parts[0].value
    return buffer.role


def name_values(nodes: Sequence[Node]) -> list[str]:
    """For the nodes of a pass. Only the values that a cell's equations name lack a number."""
    finals = {node.role.part: node for node in nodes if node.role and node.role.is_final}
    names = []
    for number, node in enumerate(nodes):
        role, step = node.role, node.op.name
        if role and isinstance(node.op, ops.Dense):
            step = role.matrix.value if role.matrix and node.inputs[2].is_constant else "sum"
        if role and finals.get(role.part) is node:
            names.append(role.part.value)
        else:
            names.append(f"{role.part.value}_{step}{number}" if role else f"{step}{number}")
    return names
