"""How compiling an unrolled layer, and the code that results, grow with its length."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import generated, litert, tools
from benchmarks.cases import Case, default_tolerances, draw_inputs
from benchmarks.markdown import table
from benchmarks.measure import CORES, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.usage import usage_of
from tvm_rnn.package.archive import read_archive

_SHORT, _LONG = 100, 1000


@dataclass(frozen=True)
class _Build:
    seconds: float
    peak_bytes: int
    flash: int


def run(settings: Settings) -> str:
    core, compiler = settings.cores[0], settings.compilers[0]
    builds: dict[str, list[_Build]] = {".tflite": [], "ONNX": []}
    for steps in (_SHORT, _LONG):
        tflite = generated.write_tflite(settings.directory, "gru", "unrolled", steps)
        weights = generated.weights_of(tflite)
        onnx = generated.write_onnx(settings.directory, "gru", "unrolled", weights, steps)
        for kind, model in zip(builds, (tflite, onnx), strict=True):
            progress(f"    {model.name}")
            builds[kind].append(_build(model, tflite, core, compiler))
    header = ["", f"{_SHORT:,} steps", f"{_LONG:,} steps"]
    return "\n\n".join(
        [
            f"One `tvmc compile` of an unrolled float GRU with {generated.SIZE}, start-up "
            f"included, on {tools.describe_host()}. Flash is that of the {CORES[core].title} "
            f"build by {tools.title(compiler)}. Both lengths have as many weights, so any "
            "difference in it is code or tables.",
            table(header, [line for kind in builds for line in _lines(kind, *builds[kind])]),
        ]
    )


def _build(model: Path, reference: Path, core: str, compiler: str) -> _Build:
    """`reference` is the .tflite file of the same function, which LiteRT runs."""
    path = model.with_name(f"{model.name}.tar")
    tvmc = [sys.executable, "-m", "tvm_rnn"]
    usage = usage_of([*tvmc, "compile", str(model), f"--target-rnn-mcu-mcpu={core}", f"-o{path}"])
    archive = read_archive(path)
    inputs = draw_inputs(archive)
    rows = [x.reshape(len(x), 1, -1, generated.INPUTS) for x in inputs.values()]
    expected = litert.run(reference, rows)
    macs, tolerances = sum(layer.macs for layer in archive.layers), default_tolerances(expected)
    case = Case(model.name, model, model.parent, archive, macs, inputs, expected, tolerances)
    flash = fastest(case, [path], core, [compiler]).flash
    assert flash is not None
    return _Build(usage.seconds, usage.peak_bytes, flash)


def _lines(kind: str, short: _Build, long: _Build) -> list[list[str]]:
    builds = short, long
    return [
        [f"{kind}, time", *(f"{build.seconds:.1f} s" for build in builds)],
        [f"{kind}, relative time", *(f"{build.seconds / short.seconds:.1f}x" for build in builds)],
        [f"{kind}, peak memory", *(f"{build.peak_bytes / 1e6:,.0f} MB" for build in builds)],
        [f"{kind}, linked flash", *(f"{build.flash:,} B" for build in builds)],
    ]
