"""Plan the matrix products: all gates that read the same vectors share one packed matrix."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tvm_rnn import ops
from tvm_rnn.code.lanes import Config
from tvm_rnn.ir.cell import Cell, Role
from tvm_rnn.ir.dtypes import FLOAT32, INT16, INT32, DType
from tvm_rnn.ir.graph import Array, Layer, Node, Value, constant, stepwise_constant
from tvm_rnn.ir.layout import Layout, Shape
from tvm_rnn.lower.schedule.program import (
    Buffer,
    Choice,
    Copy,
    Kernel,
    KernelCall,
    Matvec,
    Ref,
    Work,
)
from tvm_rnn.lower.schedule.workloads import Chooser, MatvecWorkload, choose_by_heuristic
from tvm_rnn.targets.cpus import Target
from tvm_rnn.targets.sparse_variants import SPARSE_VARIANTS, Block, SparseVariant
from tvm_rnn.targets.sparsity import pack_blocks, sparse_variant, ways_to_skip
from tvm_rnn.targets.variants import (
    HALF_SUM_COLUMNS,
    HALF_SUM_MAGNITUDE,
    ROW_MAGNITUDE_LIMIT,
    VARIANTS,
    weight_formats,
)
from tvm_rnn.targets.weights import HALF_WEIGHTS, round_up


class Constants:
    """The program's read-only buffers. Equal contents share one."""

    def __init__(self) -> None:
        self._buffers: dict[object, Buffer] = {}

    def ref(self, value: Value, role: str = "constant") -> Ref:
        data = value.array
        fresh = Buffer("constant", value.dtype, data.size, role, data=data.reshape(-1))
        steps = len(data) if value.is_stepwise else 1
        return Ref(
            self._buffers.setdefault(value.digest, fresh), Layout.per_step(value.shape, steps)
        )

    def compact_ref(self, value: Value) -> Ref:
        """Like `ref`, but a constant of one repeated number is stored as that number."""
        first = value.array.reshape(-1)[:1]
        if first.tobytes() * value.array.size != value.array.tobytes():
            return self.ref(value)
        return Ref(self.ref(constant(first)).buffer, Layout.packed(()).broadcast(value.shape))


@dataclass(frozen=True)
class Operand:
    """A vector that a group of dense nodes multiplies, with its rows packed."""

    ref: Ref
    starts_at_zero: bool
    #: It is one row of a sequence that is whole before the loop begins.
    is_ahead: bool


@dataclass(frozen=True)
class _Joined:
    """The matrices of several dense nodes, one below the other."""

    weights: Array
    roles: list[Role]

    @staticmethod
    def of(nodes: Sequence[Node]) -> _Joined:
        weights = np.concatenate([node.inputs[1].array for node in nodes])
        return _Joined(weights, [node.role for node in nodes if node.role])

    def columns(self, start: int, stop: int) -> _Joined:
        return replace(self, weights=self.weights[:, start:stop])


@dataclass(frozen=True)
class ProductPlanner:
    cpu: Target
    constants: Constants
    choose: Chooser = choose_by_heuristic
    #: These two are as in `Model`.
    weight_types: Collection[str] = ()
    half_layers: Collection[str] = ()
    choices: list[Choice] = field(default_factory=list)

    def plan(
        self, nodes: Sequence[Node], operands: Sequence[Operand], trips: int
    ) -> tuple[list[Work], dict[Node, list[Ref]]]:
        """The products of these dense nodes, and where each node then finds its sums."""
        layer = nodes[0].layer
        if layer and layer.cell:
            nodes = sorted(nodes, key=partial(_gate_position, layer.cell))
        chains = [ops.dense_chain(node) for node in nodes]
        matrices = [_Joined.of(links) for links in zip(*chains, strict=True)]
        if nodes[0].inputs[0].dtype == FLOAT32:
            biases = [chain[0].inputs[2] for chain in chains]
            # Only the product that starts from one bias for all trips can work ahead.
            terms = sorted(
                zip(operands, matrices, strict=True),
                key=lambda term: (not term[0].is_ahead, term[0].starts_at_zero),
            )
            terms = [
                (replace(x, ref=x.ref.sliced(-1, *columns)), matrix.columns(*columns))
                for x, matrix in terms
                for columns in self._float_chunks(layer, matrix.weights)
            ]
            may_lead = not any(bias.is_stepwise for bias in biases)
            terms = [
                (replace(x, is_ahead=x.is_ahead and may_lead and not k), matrix)
                for k, (x, matrix) in enumerate(terms)
            ]
        else:
            (x,), (matrix,) = operands, matrices
            terms = [
                (replace(x, ref=x.ref.sliced(-1, *columns)), matrix.columns(*columns))
                for columns in _exact_chunks(matrix.weights)
            ]
        works = [work for x, matrix in terms for work in self._chosen(layer, x, matrix, trips)]
        tasks = [work for work in works if isinstance(work, Matvec)]
        if nodes[0].inputs[0].dtype == FLOAT32:
            self._chain(tasks, biases)
        results = dict.fromkeys(task.y for task in tasks)
        bounds = itertools.accumulate((node.output.shape[-1] for node in nodes), initial=0)
        rows = zip(nodes, itertools.pairwise(bounds), strict=True)
        return works, {node: [y.sliced(-1, *span) for y in results] for node, span in rows}

    def _sums_halves(self, layer: Layer | None, matrix: Array) -> bool:
        return (
            (layer is not None and layer.name in self.half_layers)
            and any(variant.half_sums for variant in VARIANTS if variant.isa == self.cpu.isa)
            and HALF_WEIGHTS.holds(matrix)
            and bool(np.abs(matrix).sum(1).max() < HALF_SUM_MAGNITUDE)
        )

    def _float_chunks(self, layer: Layer | None, matrix: Array) -> list[tuple[int, int]]:
        """Sums in float16 are kept short, and added up in float32."""
        columns = matrix.shape[1]
        count = -(-columns // HALF_SUM_COLUMNS) if self._sums_halves(layer, matrix) else 1
        return list(itertools.pairwise([*range(0, columns, -(-columns // count)), columns]))

    def _workload(
        self, layer: Layer | None, x: Operand, matrix: Array, trips: int
    ) -> MatvecWorkload:
        dtype, (rows, columns) = x.ref.buffer.dtype, matrix.shape
        formats = (f for f in weight_formats() if f.name in self.weight_types or not f.is_packed)
        weights = next(each for each in formats if each.holds(matrix))
        half_sums = self._sums_halves(layer, matrix)
        dense = MatvecWorkload(dtype, weights, rows, columns, trips, x.is_ahead, None, half_sums)
        skipping = [
            variant
            for variant in SPARSE_VARIANTS
            if variant.isa == self.cpu.isa and variant.operands.get(dtype) in weights.with_wider
        ]
        return dense.with_sparsity(self.cpu, ways_to_skip(matrix, skipping))

    def _chosen(self, layer: Layer | None, x: Operand, joined: _Joined, trips: int) -> list[Work]:
        matrix = joined.weights
        workload, columns = self._workload(layer, x, matrix, trips), matrix.shape[1]
        decision = self.choose(self.cpu, workload)
        self.choices.append(Choice(workload, decision, layer, trips, x.ref.layout.size // columns))
        task = self.matvec(layer, x.ref, matrix, decision.config, trips)
        task.starts_at_zero, task.roles = x.starts_at_zero, joined.roles
        return [*self.preloads(task, decision.config), task]

    def _chain(self, tasks: list[Matvec], biases: list[Value]) -> None:
        """The first product starts from the bias, and the others add to it in place."""
        first, width = tasks[0].y, max(task.y.layout.shape[-1] for task in tasks)
        y = _sums((*first.layout.shape[:-1], width), FLOAT32, first.buffer.ring, first.layout.steps)
        steps = max(bias.array.size // bias.size for bias in biases)
        rows = np.hstack([np.broadcast_to(bias.array, (steps, bias.size)) for bias in biases])
        padded = np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
        init = self.constants.ref(stepwise_constant(padded), "bias")
        for task in tasks:
            task.y, task.init = y, init
            init = y

    def matvec(
        self, layer: Layer | None, x: Ref, matrix: Array, config: Config, trips: int
    ) -> Matvec:
        if skipping := sparse_variant(config["kernel"]):
            block = Block(int(config["rows"]), int(config["width"]))
            return self._sparse_matvec(layer, x, matrix, skipping, block)
        variant = next(v for v in VARIANTS if v.name == config["kernel"])
        knobs = {knob: int(config[knob]) for knob in variant.knobs}
        (rows, columns), dtype, packing = matrix.shape, x.buffer.dtype, variant.packing
        padded_rows = round_up(rows, packing.row_multiple)
        passes, leftover = divmod(padded_rows, knobs["rows"])

        calls: list[KernelCall] = []
        packed: list[Array] = []
        start = 0
        for per_pass, count in ((knobs["rows"], passes), (leftover, 1)):
            if per_pass * count:
                settings = tuple({**knobs, "rows": per_pass}.items())
                kernel = Kernel(variant, variant.name, dtype, columns, settings)
                calls.append(KernelCall(kernel, count, sum(map(len, packed))))
                packed.append(
                    variant.pack(dtype, matrix[start : start + per_pass * count], per_pass)
                )
                start += per_pass * count
        weights = constant(np.pad(np.concatenate(packed), (0, packing.overread)))

        ring = variant.vectors if variant.vectors > 1 else None
        staged = (variant.vectors, packing.padded_columns(columns))
        return Matvec(
            layer=layer,
            calls=calls,
            weights=self.constants.ref(weights, "weights").buffer,
            x=x,
            y=_sums(
                (*x.layout.shape[:-1], padded_rows),
                FLOAT32 if dtype == FLOAT32 else INT32,
                ring,
                trips,
            ),
            init=None,
            staged=Ref.fresh(staged, INT16 if variant.staged else dtype, "staged_input")
            if variant.staged or ring
            else None,
            macs=rows * x.layout.size,
        )

    def _sparse_matvec(
        self, layer: Layer | None, x: Ref, matrix: Array, variant: SparseVariant, block: Block
    ) -> Matvec:
        (rows, columns), dtype = matrix.shape, x.buffer.dtype
        sparsity, weights, index, padded_rows = pack_blocks(variant, block, dtype, matrix)
        knobs = (("rows", block.rows),)
        kernel = Kernel(variant, variant.name, dtype, columns, knobs, sparsity=sparsity)
        staged = (1, variant.packing.padded_columns(columns))
        return Matvec(
            layer=layer,
            calls=[KernelCall(kernel, sparsity.passes, 0)],
            weights=self.constants.ref(constant(weights), "weights").buffer,
            index=self.constants.ref(constant(index), "blocks").buffer,
            x=x,
            y=Ref.fresh(
                (*x.layout.shape[:-1], padded_rows), FLOAT32 if dtype == FLOAT32 else INT32, "sums"
            ),
            init=None,
            staged=Ref.fresh(staged, INT16 if variant.staged else dtype, "staged_input")
            if variant.staged or variant.copies_input
            else None,
            macs=rows * x.layout.size,
        )

    @staticmethod
    def preloads(task: Matvec, config: Config) -> list[Work]:
        """Point the task to a copy of its weights in the arena, if it is to have one."""
        if config["weights"] != "ram":
            return []
        source = task.weights
        copy = Ref.fresh((source.count,), source.dtype, "weights_copy")
        task.weights = copy.buffer
        return [Copy(Ref(source, copy.layout), copy, is_preload=True)]


def _gate_position(cell: Cell, node: Node) -> int:
    return cell.gates.index(node.role.part) if node.role and node.role.part in cell.gates else 0


def _sums(shape: Shape, dtype: DType, ring: int | None, trips: int) -> Ref:
    if ring is None:
        return Ref.fresh(shape, dtype, "sums")
    layout = Layout.per_step(shape, trips)
    return Ref(Buffer("workspace", dtype, ring * layout.size, "sums", ring=ring), layout)


def _exact_chunks(matrix: Array) -> list[tuple[int, int]]:
    """Cut the columns into the fewest even ranges within which no row's sum can overflow."""
    magnitudes, columns = np.abs(matrix.astype(np.int64)), matrix.shape[1]
    for count in itertools.count(int(magnitudes.sum(1).max()) // ROW_MAGNITUDE_LIMIT + 1):
        starts = range(0, columns, round_up(-(-columns // count), 16))
        if np.add.reduceat(magnitudes, starts, axis=1).max() < ROW_MAGNITUDE_LIMIT:
            break
    return list(itertools.pairwise([*starts, columns]))
