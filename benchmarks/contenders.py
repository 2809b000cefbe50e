"""The ways of turning a model into C that a run measures."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from benchmarks import emx
from benchmarks.cases import Case
from tvm_rnn import compile_model


def native(case: Case, core: str) -> list[Path]:
    archive = case.directory / f"{core}.tar"
    compile_model(case.model, archive, cpu=core, state="carry")
    return [archive]


#: These give no archives where they do not apply.
OTHERS: dict[str, Callable[[Case], list[Path]]] = {
    "Portable C": lambda case: [case.archive.path],
    "emx-onnx-cgen": lambda case: emx.build_archives(case) if case.is_float else [],
}
