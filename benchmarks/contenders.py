"""The ways of turning a model into C that a run measures."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from benchmarks import emx
from benchmarks.cases import Case
from tvm_rnn import compile_model

#: From a case and a core to archives, of which the fastest counts; to none if it does not apply.
Contender = Callable[[Case, str], list[Path]]


def _tuned(case: Case, core: str) -> list[Path]:
    archive = case.directory / f"{core}.tar"
    compile_model(case.model, archive, cpu=core)
    return [archive]


def _portable(case: Case, core: str) -> list[Path]:
    return [case.archive.path]


def _emx(case: Case, core: str) -> list[Path]:
    return emx.build_archives(case) if case.is_float else []


OURS = "tvm-rnn"
CONTENDERS: dict[str, Contender] = {OURS: _tuned, "portable C": _portable, "emx-onnx-cgen": _emx}
