"""What a run of the generated C costs when GCC builds it with -O2, found with no cross compiler."""

from __future__ import annotations

from dataclasses import dataclass

from tvm_rnn.lower.emit.c_outline import read_outline
from tvm_rnn.lower.emit.c_walk import count_operations
from tvm_rnn.lower.emit.code_size import core_of
from tvm_rnn.lower.emit.module import Sources
from tvm_rnn.lower.schedule.program import Program
from tvm_rnn.report import CostUnit
from tvm_rnn.targets.cpus import Target

#: Instructions for each `Core`, and then cycles on a Cortex-M4. Those of assembly are exact. Those
#: of C include the share of spills and moves that GCC 12 was seen to add. On Helium they lie
#: between those of GCC 12 and Clang 19, which differ most there.
_PRICES = {
    "instruction": (1, 1, 1, 1, 1),
    "stall": (0, 0, 0, 0, 1),
    "intrinsic": (1, 1, 1.1, 1.35, 1.2),
    "integer": (1.8, 1.1, 1.1, 1.25, 1.3),
    "multiply": (1.3, 1, 0.7, 1, 0.7),
    "accumulate": (1.6, 0.5, 0.5, 0.3, 0.5),
    "divide": (60, 1, 1, 1, 7),
    "wide": (3, 1, 1, 1.5, 1.5),
    "wide multiply": (33, 1, 1, 1.5, 1.5),
    "float": (94, 44, 1, 1, 1.7),
    "float accumulate": (94, 44, 1, 0.1, 1.7),
    "float divide": (400, 130, 1, 1, 14),
    "libm": (2500, 1000, 60, 60, 100),
    "access": (1.7, 0.8, 1, 0.8, 1.4),
    "lookup": (1.8, 1.5, 1.3, 1.5, 1.5),
    "member": (2, 1, 1, 2.4, 1.3),
    "choice": (2, 2.3, 2.3, 2.2, 2.9),
    "loop": (3.5, 2.4, 2.4, 1.5, 3.8),
    "call": (14, 10, 10, 10, 16),
    "byte": (0.6, 0.6, 0.6, 0.6, 0.7),
}


@dataclass(frozen=True)
class Cost:
    unit: CostUnit
    #: With the copies that belong to no layer.
    total: int
    layers: tuple[int, ...]

    def seconds(self, clock_hz: int | None) -> float | None:
        """An instruction counts as one cycle."""
        return self.total / clock_hz if clock_hz else None


def estimate_cost(program: Program, sources: Sources) -> Cost:
    cpu, prices = program.cpu, _prices(program.cpu)
    outline = read_outline(sources.as_one_file(), is_native=cpu.isa != "portable")
    costs = {
        layer: round(sum(prices[operation] * times for operation, times in counts.items()))
        for layer, counts in count_operations(outline).items()
    }
    layers = tuple(costs.get(number, 0) for number in range(len(program.layers)))
    return Cost("cycles" if cpu.cycle_model else "instructions", sum(costs.values()), layers)


def _prices(cpu: Target) -> dict[str, float]:
    column = -1 if cpu.cycle_model else core_of(cpu)
    return {operation: row[column] for operation, row in _PRICES.items()}
