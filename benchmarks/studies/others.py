"""The suite against other ways to run the same models."""

from __future__ import annotations

from benchmarks.cases import MODELS, prepare_case
from benchmarks.contenders import OTHERS, native
from benchmarks.markdown import ABSENT, table
from benchmarks.measure import CORES, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.stated import stated_figures


def run(settings: Settings) -> str:
    lines: dict[str, list[list[str]]] = {core: [] for core in settings.cores}
    for name in settings.models:
        progress(f"    {name}")
        case = prepare_case(MODELS[name], settings.directory / name)
        builds = [build(case) for build in OTHERS.values()]
        for core, group in lines.items():
            ours, *others = (
                fastest(case, archives, core, settings.compilers) if archives else None
                for archives in (native(case, core), *builds)
            )
            assert ours
            others.append(stated_figures(name, core).get("tflm"))
            speed_ups = (f"{other.cost / ours.cost:.2f}x" if other else ABSENT for other in others)
            group.append([f"`{name}`", CORES[core].title, *speed_ups])
    header = ["Model", "Core", *OTHERS, "TFLM + CMSIS-NN (stated)"]
    return table(header, [line for group in lines.values() for line in group])
