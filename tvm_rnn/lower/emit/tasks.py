"""The statements of a model's entry point, and the functions that they call."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tvm_rnn.code import c_text
from tvm_rnn.lower.emit.addresses import Names, each_row
from tvm_rnn.lower.emit.matvec import MatvecWriter
from tvm_rnn.lower.emit.moves import emit_copy, emit_indexed
from tvm_rnn.lower.emit.passes import Ranges, emit_pass
from tvm_rnn.lower.emit.softmax import emit_softmax
from tvm_rnn.lower.schedule.program import (
    Extern,
    Indexed,
    Loop,
    Matvec,
    Pass,
    Program,
    Softmax,
    Work,
)
from tvm_rnn.ops.foreign import CFunction


class TaskWriter:
    def __init__(self, program: Program, *, with_data: bool) -> None:
        self._with_data = with_data
        self._lane_count = program.cpu.lanes
        self._layer_numbers = {layer: number for number, layer in enumerate(program.layers)}
        self._result_types = program.result_types
        self._ranges: Ranges = {}
        self._copies: dict[str, str] = {}
        self._externs: dict[CFunction, str] = {}

        self.names = Names(program)
        self.matvecs = MatvecWriter(self.names)
        self.functions: list[str] = []
        #: The optional parts of the kernel library that the functions use.
        self.helpers: set[str] = set()
        self.libm_calls: dict[str, int] = {}
        self.table_bytes = 0
        self.statements: list[str] = []

        straight: list[Work] = []
        for task in program.tasks:
            if not isinstance(task, Loop):
                straight.append(task)
            elif task.steps == 1:
                straight += task.body
            else:
                self.statements += self._layers(straight, in_loop=False)
                self.statements += self._loop(task)
                straight = []
        self.statements += self._layers(straight, in_loop=False)
        self.functions += [f"RNN_KERNEL void {name}{text}" for text, name in self._copies.items()]

    def _loop(self, loop: Loop) -> list[str]:
        count = self.names.fresh("steps")
        head = f"for (int32_t t = 0, end = RNN_READ({count}); t < end; t++)"
        body = c_text.block(head, self._layers(loop.body, in_loop=True))
        return [f"static const int32_t {count} = {loop.steps};", *body]

    def _layers(self, works: Sequence[Work], in_loop: bool) -> list[str]:
        """The statements of this work, with the hooks around each layer's part of it."""
        lines = []
        for layer, group in itertools.groupby(works, lambda work: work.layer):
            members = list(group)
            body = [line for work in members for line in self._work(work, in_loop)]
            if layer is None:
                lines += body
                continue
            number, result = self._layer_numbers[layer], members[-1].refs()[-1]
            size = result.layout.size * np.dtype(result.buffer.dtype).itemsize
            is_shown = (
                result.layout.is_packed
                and result.buffer.dtype == self._result_types[layer]
                and not isinstance(members[-1], Matvec)
            )
            shown = f"{self.names.pointer(result)}, {size}" if is_shown else "NULL, 0"
            lines += [f"RNN_LAYER_BEGIN({number}); /* {layer.name} */", *body]
            lines.append(f"RNN_LAYER_END({number}, {shown});")
        return lines

    def _work(self, work: Work, in_loop: bool) -> list[str]:
        if isinstance(work, Matvec):
            if work.staged:
                self.helpers.add("staging")
            return self.matvecs.statements(work, in_loop)
        if isinstance(work, Pass):
            return self._pass(work)
        if isinstance(work, Softmax):
            return self._softmax(work)
        if isinstance(work, Extern):
            return self._extern(work)
        if isinstance(work, Indexed):
            return emit_indexed(work, self.names)
        lines = emit_copy(work, self.names, self._copies)
        if work.is_idle_if_shared:
            target, source = (self.names.buffers[ref.buffer] for ref in (work.target, work.source))
            return c_text.block(f"if ({target} != {source})", lines)
        return lines

    def _function_name(self, work: Work, suffix: str) -> str:
        return self.names.fresh(f"{work.layer.name if work.layer else 'model'}_{suffix}")

    def _pass(self, task: Pass) -> list[str]:
        name = self._function_name(task, "pass")
        function = emit_pass(name, task, self._lane_count, self.names.buffers, self._ranges)
        lanes = function.lanes
        self.functions.append(lanes.definitions(with_data=self._with_data) + function.definition)
        self.helpers |= lanes.helpers
        self.libm_calls |= lanes.libm_calls
        self.table_bytes += lanes.table_bytes
        arguments = [self.names.pointer(ref) for ref in function.arguments]
        if lanes.stepwise:
            arguments.append(f"&{name}_steps[t]")
        return [f"{name}({', '.join(arguments)});"]

    def _softmax(self, task: Softmax) -> list[str]:
        name, refs = self._function_name(task, "row"), task.refs()
        self.functions.append(emit_softmax(name, task.node))
        self.helpers.add(f"softmax_{task.source.buffer.dtype}")
        return each_row(
            refs, lambda rows: [f"{name}({', '.join(map(self.names.pointer, refs, rows))});"]
        )

    def _extern(self, task: Extern) -> list[str]:
        if task.function not in self._externs:
            self._externs[task.function] = self._function_name(task, "kernel")
            self.functions.append(task.function.define(self._externs[task.function]))
        arguments = map(self.names.pointer, (*task.inputs, *task.results, *task.scratch))
        return [f"{self._externs[task.function]}({', '.join(arguments)});"]
