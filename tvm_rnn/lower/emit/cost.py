"""What a run of the generated C costs when GCC builds it with -O2, found with no cross compiler."""

from dataclasses import dataclass

from tvm_rnn.code.flash_reads import Constant, FlashReads
from tvm_rnn.code.stalls import StallEstimator
from tvm_rnn.code.statements import Block
from tvm_rnn.lower.emit.module import Module
from tvm_rnn.report import CostUnit
from tvm_rnn.targets.flash import FlashTiming


@dataclass(frozen=True)
class Cost:
    unit: CostUnit
    #: With the copies that belong to no layer. Cycles include the stalls, and instructions do not.
    total: int
    layers: tuple[int, ...]
    #: The cycles that the core waits for the flash.
    code_stalls: int = 0
    data_stalls: int = 0

    @property
    def cycles(self) -> int:
        """An instruction counts as one."""
        return self.total + (self.code_stalls + self.data_stalls) * (self.unit != "cycles")

    def seconds(self, clock_hz: int | None) -> float | None:
        return self.cycles / clock_hz if clock_hz else None


def estimate_cost(
    module: Module, flash: FlashTiming | None = None, *, weights_in_ram: bool = False
) -> Cost:
    """Without `flash`, memory has no wait states."""
    estimator, run = module.estimator, module.estimator.functions["run"].body
    unit: CostUnit = "cycles" if module.program.cpu.cycle_model else "instructions"
    total, layers = estimator.cost(run), [0.0] * len(module.program.layers)
    scopes: list[tuple[int, Block, float]] = [
        (scope.number, scope.body, trips) for scope, trips in module.layer_scopes()
    ]
    for number, body, trips in scopes:
        layers[number] += trips * estimator.cost(body)
    if flash is None:
        return Cost(unit, round(total), tuple(map(round, layers)))

    constants = {name: Constant(b.count, b.dtype.itemsize) for b, name in module.constants.items()}
    reads = FlashReads(estimator, constants, flash, weights_in_ram=weights_in_ram)
    stalls = StallEstimator(estimator, reads, flash).stalls
    code, data = stalls(run)
    if unit == "cycles":
        total += code + data
        # Alone, a layer starts cold on every step, but not where the whole step is cached.
        alone = [(number, trips * sum(stalls(body))) for number, body, trips in scopes]
        share = min((code + data) / max(sum(cycles for _, cycles in alone), 1), 1)
        for number, cycles in alone:
            layers[number] += share * cycles
    return Cost(unit, round(total), tuple(map(round, layers)), round(code), round(data))
