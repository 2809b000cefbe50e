"""Assemble the C files of a model."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tvm_rnn.arithmetic import tables, transcendental
from tvm_rnn.code import c_text
from tvm_rnn.code.templates import render
from tvm_rnn.lower.emit.interface import Interface
from tvm_rnn.lower.emit.tasks import TaskWriter
from tvm_rnn.lower.schedule.arena import ALIGNMENT
from tvm_rnn.lower.schedule.program import Pass, Program, all_work


@dataclass(frozen=True)
class Sources:
    """File contents by name."""

    headers: dict[str, str]
    sources: dict[str, str]
    constant_bytes: int

    def as_one_file(self) -> str:
        (source,) = self.sources.values()
        for name, text in self.headers.items():
            source = source.replace(f'#include "{name}"\n', text)
        return source


def emit_module(
    program: Program, interface: Interface, state_note: str, *, with_data: bool = True
) -> Sources:
    """Printing weights and tables takes most of the time, and estimates can do without them."""
    writer = TaskWriter(program, with_data=with_data)
    statements = c_text.wrapped(c_text.INDENT + line for line in writer.statements)
    mentioned = set(re.findall(r"\w+", statements))
    buffers = {buffer: name for buffer, name in writer.names.buffers.items() if name in mentioned}
    constants = {b: name for b, name in buffers.items() if b.region == "constant"}
    prefix = f"tvmgen_{interface.module}"
    context = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "interface": interface,
        "program": program,
        "cpu": program.cpu,
        "alignment": ALIGNMENT,
        "state_note": state_note,
        "uses_float": _uses_float(program),
        "helpers": writer.helpers,
        "libm_calls": writer.libm_calls,
        "tables": tables,
        "transcendental": transcendental,
        "kernels": writer.matvecs.definitions(),
        "constants": constants,
        "with_data": with_data,
        "buffers": {b: name for b, name in buffers.items() if b not in constants},
        "functions": writer.functions,
        "statements": statements,
    }
    return Sources(
        {
            f"{prefix}.h": render("module/api.h.j2", **context),
            f"{prefix}_kernels.h": render("module/kernels.h.j2", **context),
            f"{prefix}_weights.h": render("module/weights.h.j2", **context),
        },
        {f"{interface.module}_lib0.c": render("module/model.c.j2", **context)},
        sum(buffer.nbytes for buffer in constants) + writer.table_bytes,
    )


def _uses_float(program: Program) -> bool:
    """Whether the kernels need an FPU to run as intended."""
    works = [work for work, _ in all_work(program.tasks)]
    nodes = [node for work in works if isinstance(work, Pass) for node in work.nodes]
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs)}
    return "float32" in types | {ref.buffer.dtype for work in works for ref in work.refs()}
