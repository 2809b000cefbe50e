"""What a run of the generated C costs when GCC builds it with -O2, found with no cross compiler."""

from dataclasses import dataclass

from tvm_rnn.lower.emit.module import Module
from tvm_rnn.report import CostUnit


@dataclass(frozen=True)
class Cost:
    unit: CostUnit
    #: With the copies that belong to no layer.
    total: int
    layers: tuple[int, ...]

    def seconds(self, clock_hz: int | None) -> float | None:
        """An instruction counts as one cycle."""
        return self.total / clock_hz if clock_hz else None


def estimate_cost(module: Module) -> Cost:
    cost, layers = module.estimator.cost, [0] * len(module.program.layers)
    for scope, trips in module.layer_scopes():
        layers[scope.number] += round(trips * cost(scope.body))
    unit: CostUnit = "cycles" if module.program.cpu.cycle_model else "instructions"
    return Cost(unit, round(cost(module.estimator.functions["run"].body)), tuple(layers))
