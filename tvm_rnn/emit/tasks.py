"""The statements of a model's entry point, and the functions that they call."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tvm_rnn.emit import c_text
from tvm_rnn.emit.passes import emit_pass
from tvm_rnn.emit.softmax import emit_softmax
from tvm_rnn.ir.foreign import CFunction
from tvm_rnn.ir.layout import Layout, merge_axes
from tvm_rnn.schedule.program import (
    Buffer,
    Copy,
    Extern,
    Indexed,
    Kernel,
    Loop,
    Matvec,
    Pass,
    Program,
    Ref,
    Softmax,
    Work,
    all_work,
)

_LANES = {"portable": 1, "dsp": 1, "helium": 4}


class TaskWriter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._numbers: Counter[str] = Counter()
        self._layer_numbers = {layer: number for number, layer in enumerate(program.layers)}
        self._trip = "0"
        self._externs: dict[CFunction, str] = {}

        self.buffers: dict[Buffer, str] = {}
        for work, _ in all_work(program.tasks):
            for buffer in (ref.buffer for ref in work.refs()):
                if buffer not in self.buffers:
                    self.buffers[buffer] = self._buffer_name(buffer)
        self.kernels: dict[Kernel, str] = {}
        self.functions: list[str] = []
        self.helpers: set[str] = set()
        self.table_bytes = 0
        self.statements: list[str] = []
        for in_loop, tasks in itertools.groupby(program.tasks, lambda t: isinstance(t, Loop)):
            if not in_loop:
                self.statements += self._layers([work for work, _ in all_work(list(tasks))])
                continue
            for loop in tasks:
                assert isinstance(loop, Loop)
                self.statements += self._loop(loop)

    def _fresh(self, stem: str) -> str:
        self._numbers[stem] += 1
        return f"{stem}{self._numbers[stem] - 1}"

    def _buffer_name(self, buffer: Buffer) -> str:
        is_port = buffer.region in ("input", "output")
        return f"{buffer.role}{buffer.position}" if is_port else self._fresh(buffer.role)

    def _loop(self, loop: Loop) -> list[str]:
        if loop.steps == 1:
            return self._layers(loop.body)
        self._trip = "t"
        body = self._layers(loop.body)
        self._trip = "0"
        return c_text.counted_loop("t", loop.steps, body)

    def _layers(self, works: Sequence[Work]) -> list[str]:
        """The statements of this work, with the hooks around each layer's part of it."""
        lines = []
        for layer, group in itertools.groupby(works, lambda work: work.layer):
            members = list(group)
            body = [line for work in members for line in self._work(work)]
            if layer is None:
                lines += body
                continue
            number, result = self._layer_numbers[layer], members[-1].refs()[-1]
            size = result.layout.size * np.dtype(result.buffer.dtype).itemsize
            shown = f"{self._pointer(result)}, {size}" if result.layout.is_packed else "NULL, 0"
            lines += [f"RNN_LAYER_BEGIN({number}); /* {layer.name} */", *body]
            lines.append(f"RNN_LAYER_END({number}, {shown});")
        return lines

    def _work(self, work: Work) -> list[str]:
        if isinstance(work, Matvec):
            return self._matvec(work)
        if isinstance(work, Pass):
            return self._pass(work)
        if isinstance(work, Softmax):
            return self._softmax(work)
        if isinstance(work, Indexed):
            return self._indexed(work)
        if isinstance(work, Extern):
            return self._extern(work)
        return self._copy(work)

    def _index(self, ref: Ref, rows: Sequence[tuple[str, int]] = (), extra: int = 0) -> str:
        return c_text.linear(ref.layout.offset + extra, ("t", ref.layout.step), *rows)

    def _pointer(self, ref: Ref, rows: Sequence[tuple[str, int]] = (), extra: int = 0) -> str:
        return c_text.pointer(self.buffers[ref.buffer], self._index(ref, rows, extra))

    def _each_row(
        self, refs: Sequence[Ref], body: Callable[[list[list[tuple[str, int]]]], list[str]]
    ) -> list[str]:
        """Loop over all axes but the last; `body` gets each ref's terms of the row's position."""
        shape = refs[0].layout.shape[:-1]
        outer = [Layout(r.layout.shape[:-1], r.layout.strides[:-1]).broadcast(shape) for r in refs]
        merged = merge_axes(outer)
        lines = body([[(f"row{k}", s) for k, s in enumerate(each.strides)] for each in merged])
        for axis, count in reversed(list(enumerate(merged[0].shape))):
            lines = c_text.counted_loop(f"row{axis}", count, lines)
        return lines

    def _copy(self, copy: Copy) -> list[str]:
        layouts = merge_axes([copy.source.layout, copy.target.layout])
        source, target = Ref(copy.source.buffer, layouts[0]), Ref(copy.target.buffer, layouts[1])
        (count,), strides = source.layout.shape[-1:] or (1,), [x.strides[-1:] for x in layouts]
        size = f"{count} * sizeof({c_text.c_type(source.buffer.dtype)})"

        def body(rows: list[list[tuple[str, int]]]) -> list[str]:
            narrows = (source.buffer.dtype, target.buffer.dtype) == ("int64", "int32")
            if source.buffer.dtype == target.buffer.dtype and set(strides) <= {(), (1,)}:
                to, origin = self._pointer(target, rows[1]), self._pointer(source, rows[0])
                if (byte := source.buffer.repeated_byte) is not None:
                    return [f"memset({to}, {byte}, {size});"]
                return [f"memcpy({to}, {origin}, {size});"]
            origin, to = (
                f"{self.buffers[ref.buffer]}[{self._index(ref, [*row, ('i', sum(stride))])}]"
                for ref, row, stride in zip((source, target), rows, strides, strict=True)
            )
            if narrows:
                origin = f"{origin} > INT32_MAX ? INT32_MAX : {origin} < INT32_MIN ? INT32_MIN : (int32_t){origin}"
            return c_text.counted_loop("i", count, [f"{to} = {origin};"])

        return self._each_row([source, target], body)

    def _matvec(self, task: Matvec) -> list[str]:
        refs = [task.x, task.y, task.init or task.y]
        size = f"{task.y.layout.shape[-1]} * sizeof({c_text.c_type(task.y.buffer.dtype)})"

        def product(rows: list[list[tuple[str, int]]]) -> list[str]:
            x, lines, done = self._pointer(task.x, rows[0]), [], 0
            if task.staged:
                self.helpers.add("staging")
                staged, counts = self._pointer(task.staged), (task.x, task.staged)
                sizes = ", ".join(str(ref.layout.shape[-1]) for ref in counts)
                lines.append(f"rnn_stage_{task.x.buffer.dtype}({staged}, {x}, {sizes});")
                x = staged
            for call in task.calls:
                weights = c_text.pointer(self.buffers[task.weights], str(call.weight_offset))
                arguments = [weights, x, self._pointer(task.y, rows[1], done), str(call.passes)]
                if task.init:
                    arguments.append(self._pointer(task.init, rows[2], done))
                lines.append(f"{self._kernel_name(call.kernel)}({', '.join(arguments)});")
                done += call.passes * call.kernel.rows
            return lines

        def skipped(rows: list[list[tuple[str, int]]]) -> list[str]:
            y = self._pointer(task.y, rows[1])
            if task.init:
                return [f"memcpy({y}, {self._pointer(task.init, rows[2])}, {size});"]
            return [f"memset({y}, 0, {size});"]

        lines = self._each_row(refs, product)
        if not task.starts_at_zero or self._trip != "t":
            return lines
        lines = c_text.block("if (t > 0)", lines)
        if task.init != task.y:
            lines[-1:] = c_text.block("} else", self._each_row(refs, skipped))
        return lines

    def _kernel_name(self, kernel: Kernel) -> str:
        if kernel not in self.kernels:
            name = f"matvec_{kernel.input_type}_{kernel.rows}x{kernel.columns}"
            self.kernels[kernel] = (
                self._fresh(f"{name}_v") if name in self.kernels.values() else name
            )
        return self.kernels[kernel]

    def _pass(self, task: Pass) -> list[str]:
        name = self._fresh(f"{task.layer.name if task.layer else 'model'}_pass")
        function = emit_pass(name, task, _LANES[self._program.cpu.isa], self.buffers)
        self.functions.append(function.definition)
        self.helpers |= function.helpers
        self.table_bytes += function.table_bytes
        arguments = [self._pointer(ref) for ref in function.arguments]
        if function.needs_trip:
            arguments.append(f"&{name}_steps[t]")
        return [f"{name}({', '.join(arguments)});"]

    def _indexed(self, task: Indexed) -> list[str]:
        length, *row_shape = task.node.inputs[0].shape
        row = math.prod(row_shape)
        rows = ["index", "i"] if task.node.op == "gather" else ["i", "index"]
        source, target = (
            self._pointer(ref, [(variable, row)])
            for ref, variable in zip((task.source, task.target), rows, strict=True)
        )
        position = self._index(task.indices, [("i", 1)])
        body = [f"int32_t index = {self.buffers[task.indices.buffer]}[{position}];"]
        if task.node.attrs["from_end"]:
            body.append(f"if (index < 0) index += {length};")
        body.append(f"if (index < 0 || index >= {length}) return 1;")
        body.append(
            f"memcpy({target}, {source}, {row} * sizeof({c_text.c_type(task.target.buffer.dtype)}));"
        )
        return c_text.counted_loop("i", task.indices.layout.size, body)

    def _extern(self, task: Extern) -> list[str]:
        if task.function not in self._externs:
            name = self._fresh(f"{task.layer.name if task.layer else 'model'}_kernel")
            self._externs[task.function] = name
            self.functions.append(task.function.define(name))
        arguments = map(self._pointer, (*task.inputs, *task.results, *task.scratch))
        return [f"{self._externs[task.function]}({', '.join(arguments)});"]

    def _softmax(self, task: Softmax) -> list[str]:
        name = self._fresh("softmax_row")
        self.functions.append(emit_softmax(name, task.node))
        self.helpers.add(f"softmax_{task.source.buffer.dtype}")

        def body(rows: list[list[tuple[str, int]]]) -> list[str]:
            source, target = (
                self._pointer(task.source, rows[0]),
                self._pointer(task.target, rows[1]),
            )
            return [f"{name}({source}, {target});"]

        return self._each_row(task.refs(), body)
