"""The models of benchmarks/models, against the best peer and against the hardware's limit."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks import chart
from benchmarks.cases import MODELS, Case, prepare_case
from benchmarks.contenders import native
from benchmarks.markdown import cost, table
from benchmarks.measure import TARGETS, Figures, fastest
from benchmarks.page import CHART
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.stated import stated_figures

#: The least cost of a MAC in a matrix-vector product, by the type of the vector.
_LIMITS = {
    "cortex-m4": {"int8": 1.0, "int16": 1.0, "float32": 3.0},
    "cortex-m55": {"int8": 0.125, "int16": 0.25, "float32": 0.5},
}
_CHARTED = ("stm32l4", "cortex-m55")
_HEADER = ["Model", "Target", "Cost", "Per MAC", "Limit", "Best peer", "Speed-up", "Flash", "RAM"]


@dataclass(frozen=True)
class _Row:
    case: Case
    ours: Figures
    peer: Figures
    limit: float

    @property
    def ratios(self) -> tuple[float, float, float]:
        """Our speed, flash and RAM over the peer's."""
        ours, peer = self.ours, self.peer
        assert ours.flash and ours.ram and peer.flash and peer.ram
        return peer.cost / ours.cost, ours.flash / peer.flash, ours.ram / peer.ram

    @property
    def shares(self) -> tuple[float, float]:
        least = self.limit * self.case.macs
        return least / self.ours.cost, least / self.peer.cost


def run(settings: Settings) -> str:
    rows: dict[str, list[_Row]] = {
        name: [] for name, target in TARGETS.items() if target.cpu in settings.cores
    }
    for name in settings.models:
        progress(f"    {name}")
        case = prepare_case(MODELS[name], settings.directory / name)
        for core, group in rows.items():
            ours = fastest(case, native(case, TARGETS[core].cpu), core, settings.compilers)
            limit = _LIMITS[TARGETS[core].cpu][str(case.archive.inputs[0].dtype)]
            group.append(_Row(case, ours, stated_figures(name, core)["best"], limit))
    if settings.updates_docs:
        shares = {TARGETS[c].title: {r.case.name: r.shares for r in rows[c]} for c in _CHARTED}
        CHART.write_text(chart.draw(shares), encoding="utf-8")
    return table(
        _HEADER, [line for core in rows for line in _lines(TARGETS[core].title, rows[core])]
    )


def _lines(core: str, rows: list[_Row]) -> list[list[str]]:
    lines = [
        [
            *(f"`{row.case.name}`", core, cost(row.ours)),
            *(f"{row.ours.cost / row.case.macs:.2f}", f"{row.limit:g}", cost(row.peer)),
            f"{row.ratios[0]:.2f}x",
            f"{row.ours.flash:,} ({row.ratios[1]:.2f}x)",
            f"{row.ours.ram:,} ({row.ratios[2]:.2f}x)",
        ]
        for row in rows
    ]
    means = (geometric_mean(column) for column in zip(*(row.ratios for row in rows), strict=True))
    return [*lines, ["**Geometric mean**", core, *[""] * 4, *(f"**{m:.2f}x**" for m in means)]]
