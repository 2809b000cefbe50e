"""How near `tvmc inspect` comes to the linked sizes and the emulated cost."""

from __future__ import annotations

from collections.abc import Sequence

from benchmarks.cases import MODELS, Case, prepare_case
from benchmarks.markdown import table
from benchmarks.measure import TARGETS, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.tune_db import write_layer
from tvm_rnn import compile_model, inspect_model

#: Cell, type, inputs, units and steps. No width fills the last of Helium's vectors.
_ODD_SHAPES = (
    ("gru", "int8", 5, 13, 6),
    ("lstm", "int8", 13, 37, 21),
    ("gru", "float32", 7, 23, 30),
    ("lstm", "float32", 3, 9, 11),
)
_CLASSES = 7
_COMPILERS = {"gcc": "GCC", "clang": "Clang"}


def run(settings: Settings) -> str:
    groups = {
        "The suite": [MODELS[name] for name in settings.models],
        "Small, odd sizes": [write_layer(settings.directory, *s, _CLASSES) for s in _ODD_SHAPES],
    }
    lines = []
    for title, models in groups.items():
        cases = [prepare_case(model, settings.directory / model.stem) for model in models]
        for core in (name for name, target in TARGETS.items() if target.cpu in settings.cores):
            progress(f"    {title} on the {core}")
            errors = [_errors(case, core, settings.compilers) for case in cases]
            for compiler in settings.compilers:
                columns = zip(*(each[compiler] for each in errors), strict=True)
                spans = [f"{min(column):+.0%} to {max(column):+.0%}" for column in columns]
                lines.append([title, TARGETS[core].title, _COMPILERS[compiler], *spans])
    return table(["Models", "Target", "Compiler", "Cost", "Flash", "RAM"], lines)


def _errors(case: Case, core: str, compilers: Sequence[str]) -> dict[str, list[float]]:
    """By compiler: the estimates of cost, flash and RAM over the measured figures, less one."""
    board, archive = TARGETS[core].board, case.directory / f"{core}.tar"
    compile_model(case.model, archive, board=board, state="carry")
    estimate, errors = inspect_model(case.model, board=board, state="carry"), {}
    assert estimate.cost and estimate.flash and estimate.ram
    for compiler in compilers:
        real = fastest(case, [archive], core, [compiler])
        assert real.flash and real.ram
        errors[compiler] = [
            estimate.cost / real.cost - 1,
            estimate.flash.size / real.flash - 1,
            estimate.ram.size / real.ram - 1,
        ]
    return errors
