"""What a cell pays for having no pattern in the compiler."""

from __future__ import annotations

from pathlib import Path

from benchmarks import generated
from benchmarks.cases import Case, default_tolerances
from benchmarks.cells import BASELINE, CELLS, network
from benchmarks.errors import BenchmarkError
from benchmarks.markdown import cost, table
from benchmarks.measure import CORES, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from model_generators.onnx.net import onnx_runtime
from tvm_rnn import compile_model
from tvm_rnn.package.archive import read_archive


def run(settings: Settings) -> str:
    parts = [f"Float, unrolled ONNX, {generated.STEPS} steps, {generated.SIZE}."]
    parts += [_study_core(core, settings) for core in settings.cores]
    return "\n\n".join(parts)


def prepare(title: str, core: str, directory: Path) -> Case:
    net = network(title)
    model, archive = directory / f"{title}.onnx", directory / f"{title}-{core}.tar"
    model.write_bytes(net.content())
    report = compile_model(model, archive, cpu=core)
    kinds = [layer.kind for layer in report.layers if layer.steps]
    wanted = "lstm" if title == BASELINE else "custom"
    if kinds != [wanted]:
        raise BenchmarkError(f"{title} should be one {wanted} layer, but is reported as {kinds}.")
    expected = onnx_runtime(net.content(), net.feeds)
    built, tolerances = read_archive(archive), default_tolerances(expected)
    return Case(title, model, directory, built, report.macs, net.feeds, expected, tolerances)


def _study_core(core: str, settings: Settings) -> str:
    lines, per_mac = [], {}
    for title in CELLS:
        progress(f"    {title} on the {core}")
        case = prepare(title, core, settings.directory)
        figures = fastest(case, [case.archive.path], core, settings.compilers)
        per_mac[title] = figures.cost / case.macs
        ratio = per_mac[title] / per_mac[BASELINE]
        numbers = [f"{case.macs:,}", cost(figures), f"{per_mac[title]:.2f}", f"{ratio:.2f}x"]
        lines.append([title, *numbers])
    unit = CORES[core].unit.capitalize()
    return table([CORES[core].title, "MACs", unit, "Per MAC", "Ratio"], lines)
