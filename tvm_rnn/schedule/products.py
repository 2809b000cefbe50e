"""Plan the matrix products: all gates that read the same vectors share one packed matrix."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tvm_rnn.cpus import Cpu
from tvm_rnn.ir import ops
from tvm_rnn.ir.graph import Array, Node, Value, constant, stepwise_constant
from tvm_rnn.ir.layout import Layout
from tvm_rnn.schedule.program import Buffer, Kernel, KernelCall, Matvec, Ref
from tvm_rnn.schedule.variants import ROW_MAGNITUDE_LIMIT, Chooser, round_up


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

    value: Value
    ref: Ref
    starts_at_zero: bool


@dataclass(frozen=True)
class ProductPlanner:
    cpu: Cpu
    choose: Chooser
    constants: Constants

    def plan(
        self, nodes: Sequence[Node], operands: Sequence[Operand]
    ) -> tuple[list[Matvec], dict[Node, list[Ref]]]:
        """The products of these dense nodes, and where each node then finds its sums."""
        chains = [ops.dense_terms(node) for node in nodes]
        matrices = [
            np.concatenate([terms[k][1].array for terms, _ in chains]) for k in range(len(operands))
        ]
        if operands[0].value.dtype == "float32":
            tasks = self._float_chain(nodes[0], operands, matrices, [bias for _, bias in chains])
            results = [tasks[0].y]
        else:
            tasks = [
                self._matvec(nodes[0], operands[0], matrices[0], columns)
                for columns in _exact_chunks(matrices[0])
            ]
            results = [task.y for task in tasks]
        bounds = itertools.accumulate((node.output.shape[-1] for node in nodes), initial=0)
        rows = zip(nodes, itertools.pairwise(bounds), strict=True)
        return tasks, {node: [y.sliced(-1, *span) for y in results] for node, span in rows}

    def _float_chain(
        self, node: Node, operands: Sequence[Operand], matrices: list[Array], biases: list[Value]
    ) -> list[Matvec]:
        """The first product starts from the bias, and the others add to it in place."""
        terms = sorted(
            zip(operands, matrices, strict=True), key=lambda term: term[0].starts_at_zero
        )
        tasks = [self._matvec(node, x, matrix, (0, matrix.shape[1])) for x, matrix in terms]
        y = max((task.y for task in tasks), key=lambda ref: ref.layout.size)
        steps = max(bias.array.size // bias.size for bias in biases)
        rows = np.hstack([np.broadcast_to(bias.array, (steps, bias.size)) for bias in biases])
        padded = np.pad(rows, ((0, 0), (0, y.layout.shape[-1] - rows.shape[1])))
        init = self.constants.ref(stepwise_constant(padded), "bias")
        for task in tasks:
            task.y, task.init = y, init
            init = y
        return tasks

    def _matvec(self, node: Node, x: Operand, matrix: Array, columns: tuple[int, int]) -> Matvec:
        matrix = matrix[:, slice(*columns)]
        rows, width = matrix.shape
        variant, knobs = self.choose(self.cpu, x.value.dtype, matrix)
        packing = variant.packing
        padded_rows = round_up(rows, packing.row_multiple)
        passes, leftover = divmod(padded_rows, knobs["rows"])

        calls: list[KernelCall] = []
        packed: list[Array] = []
        start = 0
        for per_pass, count in ((knobs["rows"], passes), (leftover, 1)):
            if per_pass * count:
                settings = tuple({**knobs, "rows": per_pass}.items())
                kernel = Kernel(variant, variant.name, x.value.dtype, width, settings)
                calls.append(KernelCall(kernel, count, sum(map(len, packed))))
                packed.append(packing.pack(matrix[start : start + per_pass * count], per_pass))
                start += per_pass * count
        weights = constant(np.pad(np.concatenate(packed), (0, packing.overread)))

        sum_type = "float32" if x.value.dtype == "float32" else "int32"
        staged = (packing.padded_columns(width),)
        return Matvec(
            layer=node.layer,
            calls=calls,
            weights=self.constants.ref(weights, "weights").buffer,
            x=x.ref.sliced(-1, *columns),
            y=Ref.fresh((*x.value.shape[:-1], padded_rows), sum_type, "sums"),
            init=None,
            staged=Ref.fresh(staged, "int16", "staged") if variant.staged else None,
            macs=matrix.size * x.value.size // x.value.shape[-1],
            starts_at_zero=x.starts_at_zero,
        )


def _exact_chunks(matrix: Array) -> list[tuple[int, int]]:
    """Cut the columns into the fewest even ranges within which no row's sum can overflow."""
    magnitudes, columns = np.abs(matrix.astype(np.int64)), matrix.shape[1]
    for count in itertools.count(int(magnitudes.sum(1).max()) // ROW_MAGNITUDE_LIMIT + 1):
        starts = range(0, columns, round_up(-(-columns // count), 16))
        if np.add.reduceat(magnitudes, starts, axis=1).max() < ROW_MAGNITUDE_LIMIT:
            break
    return list(itertools.pairwise([*starts, columns]))
