"""The models of benchmarks/models, against every contender."""

from __future__ import annotations

from benchmarks import tables
from benchmarks.cases import MODELS, Case, prepare_case
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import CORES, Row, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.stated import stated_figures


def run(settings: Settings) -> str:
    rows = []
    for name in settings.models:
        progress(f"    {name}")
        case = prepare_case(MODELS[name], settings.directory / name)
        rows += [_measure_row(case, core, settings.compilers) for core in settings.cores]
    return tables.render(rows)


def _measure_row(case: Case, core: str, compilers: list[str]) -> Row:
    figures = {}
    for name, build in CONTENDERS.items():
        if archives := build(case, core):
            best = figures[name] = fastest(case, archives, core, compilers)
            progress(f"        {core:12}{name:15}{best.cost:12,.0f} {CORES[core].unit}")
    return Row(case.name, core, case.macs, figures | stated_figures(case.name, core))
