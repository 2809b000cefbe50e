"""What inspecting a model gives back. Sizes are in bytes, and costs are for one invocation."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from tvm_rnn.report import CostUnit, LayerReport, MemoryUse, NearMiss, Saving


@dataclass(frozen=True, kw_only=True)
class LayerInspection(LayerReport):
    #: The arena that it touches. Layers take turns there, so these do not add up.
    scratch_bytes: int
    #: The weights, tables and code that no other layer uses.
    flash: int
    #: Estimated, in the unit of the `Inspection`.
    cost: int
    #: Of a custom cell that is almost a GRU or an LSTM.
    near_miss: NearMiss | None


@dataclass(frozen=True, kw_only=True)
class UnsupportedOperator:
    operator: str
    nodes: tuple[str, ...]
    reason: str


@dataclass(frozen=True, kw_only=True)
class BoardFit:
    """The model on one board, with the code for that board's core."""

    board: str
    cpu: str | None
    emulated: bool
    fits: bool
    flash: int
    flash_limit: int
    ram: int
    ram_limit: int
    cost: int
    unit: CostUnit
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The result of `inspect_model`. With unsupported operators there are no layers or figures."""

    board: str | None
    cpu: str | None
    #: A sentence for each unsupported operator and each exceeded limit.
    problems: tuple[str, ...] = ()
    unsupported: tuple[UnsupportedOperator, ...] = ()
    layers: tuple[LayerInspection, ...] = ()
    flash: MemoryUse | None = None
    #: With the stack, the inputs and the outputs.
    ram: MemoryUse | None = None
    #: Estimated for GCC with -O2: cycles at no wait states on a Cortex-M4, otherwise instructions.
    cost: int | None = None
    unit: CostUnit | None = None
    clock_hz: int | None = None
    #: The cost at that clock, with one cycle for each instruction if those are the unit.
    seconds: float | None = None
    #: If it is over a limit: what other options would give.
    savings: tuple[Saving, ...] = ()
    #: If no board was named: every board with known memories.
    boards: tuple[BoardFit, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def fits(self) -> bool:
        """Whether it compiles within the limits."""
        return not self.problems

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    def as_dict(self) -> dict[str, Any]:
        """What `tvmc inspect --json` prints."""
        return {"fits": self.fits, "macs": self.macs if self.flash else None, **asdict(self)}
