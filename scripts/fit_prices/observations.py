"""Measure each statement and function of a module, and set that beside what its tree counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from scripts.fit_prices.measure import Bench
from tvm_rnn.code import statements as st
from tvm_rnn.code.expressions import Call, Expr
from tvm_rnn.lower.emit.module import Module

_MARKER = st.Function(
    "mark", [], [], text=lambda _: 'RNN_KERNEL void mark(void) { __asm__(""); }\n'
)
_MARK = st.Evaluate(Call(_MARKER.name, []))


@dataclass(frozen=True)
class Observation:
    #: A family of cores or a cycle model, and a field of `Price`.
    column: str
    quantity: str
    counts: Mapping[str, float]
    measured: float


def observe(bench: Bench, module: Module, compiler: str) -> Iterator[Observation]:
    """Sizes are only GCC's."""
    cpu, timed = module.program.cpu, list[st.Statement]()
    body = [*_marked(module.body, timed), _MARK]
    module = replace(module, functions=[*module.functions, _MARKER], body=body)
    text, estimator = module.sources.as_one_file(), module.estimator
    found = bench.measure(text, module.interface, str(cpu.name), compiler, _MARKER.name)

    counts = [estimator.executed([_MARK, statement]) for statement in timed]
    rest = Counter(estimator.executed(estimator.functions["run"].body))
    for each in counts:
        rest.subtract(each)
    counts.append({name: count for name, count in rest.items() if count > 1e-3})

    costs = {cpu.prices: found.instructions, str(cpu.cycle_model): found.cycles}
    for column in (column for column, measured in costs.items() if measured):
        for executed, cost in zip(counts, costs[column], strict=True):
            yield Observation(column, "cost", executed, cost)
        for name, function in estimator.functions.items() if compiler == "gcc" else ():
            whole = (name, f"tvmgen_default_{name}")
            if own := [s for s in found.code_bytes if s in whole or s.startswith(f"{name}_part")]:
                written = estimator.written(function.framed)
                size = sum(found.code_bytes[symbol] for symbol in own)
                frame = max(found.frame_bytes[symbol] for symbol in own)
                frame -= 0 if function.is_assembly else function.local_bytes  # only pushes count
                yield Observation(column, "code_bytes", written, size)
                yield Observation(column, "stack_bytes", written, frame)


def _marked(block: st.Block, timed: list[st.Statement]) -> Iterator[st.Statement]:
    """Each piece of work once, after a call of the marker. `timed` collects the pieces."""
    for statement in block:
        if isinstance(statement, st.Loop) and statement.end_name:
            yield replace(statement, end=Expr.number(1), body=list(_marked(statement.body, timed)))
        elif isinstance(statement, st.LayerScope | st.If):
            yield from _marked(statement.body, timed)
        elif not isinstance(statement, st.Comment):
            timed.append(statement)
            yield from (_MARK, statement)
