"""The graph before fusion: the file's operators, with the steps of unrolled loops stacked."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tvm_rnn.inspect.exported import Operator, Subgraph
from tvm_rnn.inspect.html.diagram import Box, Diagram, lay_out
from tvm_rnn.inspect.html.wording import counted, dimensions
from tvm_rnn.ir.graph import Array

#: A graph of so few operators is legible as it is.
_SMALL_GRAPH = 30
#: A tensor that more operators of one kind read is being cut into time steps, not into gates.
_MAX_GATES = 4
_MIN_STACKED = 3
#: If more than this share of the boxes would be left, the likenesses are chance and not a loop.
_WORTHWHILE = 0.7
_INDEX_TYPES = ("int32", "int64")
#: Over all subgraphs. It bounds the size of the page.
_MAX_BOXES = 800


@dataclass(frozen=True)
class Before:
    #: Every operator in the file by kind, the commonest first.
    census: list[tuple[str, int]]
    diagrams: list[tuple[str, Diagram]]
    #: The operators past `_MAX_BOXES`.
    undrawn: int


def draw_before(graphs: Sequence[Subgraph]) -> Before:
    census = Counter(op.kind for graph in graphs for op in graph.operators)
    diagrams, room, drawn = [], _MAX_BOXES, 0
    for graph in graphs:
        if room:
            stacks = _stacks(graph)[:room]
            room -= len(stacks)
            drawn += sum(map(len, stacks))
            diagrams.append((graph.title, lay_out(_boxes(graph, stacks))))
    return Before(census.most_common(), diagrams, census.total() - drawn)


def _stacks(graph: Subgraph) -> list[list[Operator]]:
    """Group the operators that do the same job in different steps.

    The groups come in the order of the last step. Unlike the first, which exporters simplify, that
    one is whole, so only what a step hands to the next points backwards.
    """
    if len(graph.operators) <= _SMALL_GRAPH:
        return [[op] for op in graph.operators]
    by_job: dict[int, list[int]] = defaultdict(list)
    for index, job in enumerate(_jobs(graph)):
        by_job[job].append(index)
    stacks = [
        stack
        for group in by_job.values()
        for stack in ([group] if len(group) >= _MIN_STACKED else ([index] for index in group))
    ]
    if len(stacks) > _WORTHWHILE * len(graph.operators):
        return [[op] for op in graph.operators]
    ranks: dict[int, float] = {index: stack[-1] for stack in stacks for index in stack}
    makers = {y: index for index, op in enumerate(graph.operators) for y in op.outputs}
    # What only the first step has would come before the stacks that it reads from.
    for index in sorted(stack[0] for stack in stacks if len(stack) == 1):
        sources = (ranks[makers[x]] for x in graph.operators[index].inputs if x in makers)
        ranks[index] = max([index, *(rank + 1 / len(ranks) for rank in sources)])
    stacks.sort(key=lambda stack: ranks[stack[0]])
    return [[graph.operators[index] for index in stack] for stack in stacks]


def _jobs(graph: Subgraph) -> list[int]:
    """Number the operators, so that those of different steps agree.

    Steps share their weights. So an operator is known by its weights or, having none, by the way
    that leads to it from the nearest operator that has some.
    """
    numbers: dict[Hashable, int] = {}
    #: Of each tensor: its distance from weights, the job that made it, and which result it is.
    origins = {x: (0, numbers.setdefault(x, len(numbers)), 0) for x in graph.inputs}
    readers = Counter((x, op.kind) for op in graph.operators for x in op.inputs)
    jobs = []
    for op in graph.operators:
        weights = tuple(data.tobytes() for data in _weights(op))
        known = [x for x in op.inputs if x in origins]
        if weights or not known:
            distance, key = 0, weights or tuple(data.tobytes() for data in op.constants)
            job = numbers.setdefault((op.kind, op.result, key), len(numbers))
        else:
            nearest = min(known, key=lambda x: origins[x][0])
            distance, source, port = origins[nearest]
            is_gate = readers[nearest, op.kind] <= _MAX_GATES
            # Integers are the bounds of a slice; other constants may be a folded first state.
            bounds = tuple(
                data.tobytes()
                for data in op.constants
                if is_gate and data.dtype.name in _INDEX_TYPES
            )
            job = numbers.setdefault((op.kind, op.result, source, port, bounds), len(numbers))
            distance += 1
        for port, y in enumerate(op.outputs):
            origins[y] = (distance, job, port if len(op.outputs) <= _MAX_GATES else 0)
        jobs.append(job)
    return jobs


def _weights(op: Operator) -> list[Array]:
    return [x for x in op.constants if x.squeeze().ndim > 1 and x.dtype.name not in _INDEX_TYPES]


def _boxes(graph: Subgraph, stacks: Sequence[Sequence[Operator]]) -> list[Box]:
    boxes = [Box(name, "input", [name, "input"], "port") for name in graph.inputs.values()]
    makers = {x: index for index, x in enumerate(graph.inputs)}
    for index, stack in enumerate(stacks, len(boxes)):
        makers.update({y: index for op in stack for y in op.outputs})
    for stack in stacks:
        first = stack[0]
        tip = [first.kind, first.name]
        if len(stack) > 1:
            tip = [counted(len(stack), f"{first.kind} operator"), first.name, "…", stack[-1].name]
        weights = [dimensions(data.shape) for data in _weights(first)]
        tip += [f"weights {', '.join(weights)}"] if weights else []
        sources = sorted({makers[x] for op in stack for x in op.inputs if x in makers})
        style = "plain weighted" if weights else "plain"
        result = f"{first.result[0]} {dimensions(first.result[1])}" if first.result else ""
        boxes.append(Box(first.kind, result, tip, style, sources, len(stack)))
    for y, name in graph.outputs.items():
        if y in makers:
            boxes.append(Box(name, "output", [name, "output"], "port", [makers[y]]))
    return boxes
