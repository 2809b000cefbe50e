"""The calls of the matrix-vector kernels, and the kernels themselves."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tvm_rnn.code import c_text
from tvm_rnn.code.lanes import SUFFIXES
from tvm_rnn.code.templates import render
from tvm_rnn.lower.emit.addresses import Names, Position, byte_count, each_row
from tvm_rnn.lower.schedule.program import Kernel, Matvec, Ref


class MatvecWriter:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._kernels: dict[Kernel, str] = {}

    def definitions(self) -> list[str]:
        return [_definition(kernel, name) for kernel, name in self._kernels.items()]

    def statements(self, task: Matvec, in_loop: bool) -> list[str]:
        refs = [task.x, task.y, task.init or task.y]
        lines = each_row(refs, lambda rows: self._product(task, rows))
        if (vectors := task.calls[0].kernel.variant.vectors) > 1:
            head = f"if (t % {vectors} == 0)"
            return [
                f"/* {vectors} steps share each load of a weight. */",
                *c_text.block(head, lines),
            ]
        if not (task.starts_at_zero and in_loop):
            return lines
        lines = c_text.block("if (t > 0)", lines)
        if task.init != task.y:
            lines[-1:] = c_text.block("} else", each_row(refs, lambda rows: self._skip(task, rows)))
        return lines

    def _product(self, task: Matvec, rows: list[Position]) -> list[str]:
        pointer = self._names.pointer
        x, lines, done = pointer(task.x, rows[0]), [], 0
        if task.staged:
            lines, x = self._staging(task, task.staged, rows[0]), pointer(task.staged)
        for call in task.calls:
            weights = c_text.pointer(self._names.buffers[task.weights], str(call.weight_offset))
            arguments = [weights, x, pointer(task.y, rows[1], done), str(call.passes)]
            if task.init:
                arguments.append(pointer(task.init, rows[2], done))
            stride = task.y.layout.step if call.kernel.variant.vectors > 1 else 0
            name = self._name(replace(call.kernel, result_stride=stride))
            lines.append(f"{name}({', '.join(arguments)});")
            done += call.passes * call.kernel.rows
        return lines

    def _staging(self, task: Matvec, staged: Ref, row: Position) -> list[str]:
        """Widened vectors lie one after another, and any others interleaved."""
        (vectors, padded), layout = staged.layout.shape, task.x.layout
        lines = []
        for k in range(vectors):
            trip = f"(t + {k})" if k else "t"
            if k > (layout.steps - 1) % vectors:  # there is no such step after the last ones
                trip = f"(t + {k} < {layout.steps} ? t + {k} : t)"
            x, columns = self._names.pointer(task.x, row, trip=trip), layout.shape[-1]
            if task.calls[0].kernel.variant.staged:
                to = self._names.pointer(staged, extra=k * padded)
                lines.append(f"rnn_stage_{task.x.buffer.dtype}({to}, {x}, {columns}, {padded});")
            else:
                to, kind = self._names.pointer(staged, extra=k), SUFFIXES[staged.buffer.dtype]
                lines.append(f"RNN_INTERLEAVE({kind}, {to}, {x}, {columns}, {vectors});")
        return lines

    def _skip(self, task: Matvec, rows: list[Position]) -> list[str]:
        """The product with a vector of zeros."""
        y, size = self._names.pointer(task.y, rows[1]), byte_count(task.y.layout.shape[-1], task.y)
        if task.init:
            return [f"memcpy({y}, {self._names.pointer(task.init, rows[2])}, {size});"]
        return [f"memset({y}, 0, {size});"]

    def _name(self, kernel: Kernel) -> str:
        if kernel not in self._kernels:
            name = f"matvec_{kernel.input_type}_{kernel.rows}x{kernel.columns}"
            taken = name in self._kernels.values()
            self._kernels[kernel] = self._names.fresh(f"{name}_v") if taken else name
        return self._kernels[kernel]


@dataclass(frozen=True)
class _Unrolled:
    """Some groups of columns written out, and then a loop of `trips` times `size` groups."""

    head: int
    trips: int
    size: int

    @staticmethod
    def of(groups: int, most: int) -> _Unrolled:
        """The fastest cut with a loop of at most `most` groups, and little more code than that."""
        if groups <= most + most // 4:
            return _Unrolled(groups, 0, 0)
        cuts = (((groups - 1) // size, size) for size in range(most, 0, -1))
        return next(
            _Unrolled(groups - trips * size, trips, size)
            for trips, size in cuts
            if groups - (trips - 1) * size <= most + most // 4 + 1
        )


def _definition(kernel: Kernel, name: str) -> str:
    variant, is_float = kernel.variant, kernel.input_type == "float32"
    return render(
        "module/matvec.c.j2",
        name=name,
        variant=variant,
        packing=variant.packing,
        columns=kernel.columns,
        padded_columns=variant.packing.padded_columns(kernel.columns),
        vectors=variant.vectors,
        result_stride=kernel.result_stride,
        unrolled=_Unrolled.of,
        is_float=is_float,
        weight_type=variant.weight_type(kernel.input_type),
        input_type="int16" if variant.staged else kernel.input_type,
        sum_type="float32" if is_float else "int32",
        **dict(kernel.knobs),
    )
