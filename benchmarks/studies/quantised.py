"""Accuracy, speed and flash after `--quantize`, on recorded speech."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from benchmarks.cases import MODELS, Case
from benchmarks.errors import SkippedError
from benchmarks.litert import Array
from benchmarks.markdown import cost, table
from benchmarks.measure import CORES, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.stated import stated_figures
from tvm_rnn import compile_model, run_archive
from tvm_rnn.arithmetic.noise import Noise
from tvm_rnn.package.archive import read_archive

KEYWORD_MODELS = ("kws_gru_f32", "kws_lstm_f32")
_SILERO = "silero_vad_static16k"


def speech_of(settings: Settings, name: str) -> Path:
    """The directory with a keyword model's recorded inputs."""
    directory = settings.corpus.parent / "bench" / name
    if not (directory / "calibration.npz").is_file():
        raise SkippedError("there is no corpus; name one with --corpus")
    return directory


def case_of(model: Path, archive: Path, inputs: list[Array], tolerance: float) -> Case:
    """A case whose right outputs are those of this archive on the host."""
    built = read_archive(archive)
    named = {tensor.name: x for tensor, x in zip(built.inputs, inputs, strict=True)}
    expected = list(run_archive(archive, named).outputs.values())
    macs, allowed = sum(layer.macs for layer in built.layers), [tolerance] * len(expected)
    return Case(archive.stem, model, archive.parent, built, macs, named, expected, allowed)


def run(settings: Settings) -> str:
    header = ["Model", "Core", "SNR", "Cost", "Speed-up", "Flash"]
    lines = [line for name in KEYWORD_MODELS for line in _keyword_lines(settings, name)]
    return "\n\n".join(
        [
            "`--quantize int8`, calibrated on 50 windows of speech. The SNR is against LiteRT's "
            "float outputs on four other windows. Speed-up and flash are relative to the best "
            "float peer (stated).",
            table(header, lines),
            "Silero VAD (MIT) with `--quantize int16x8`, calibrated on 400 chunks and run on 400 "
            "others with its own state fed back. Costs are estimated Cortex-M4 cycles.",
            table(["", "float32", "int16x8"], _silero_lines(settings)),
        ]
    )


def _keyword_lines(settings: Settings, name: str) -> list[list[str]]:
    progress(f"    {name}")
    speech, lines = speech_of(settings, name), []
    with np.load(speech / "io.npz") as recorded:
        x, y = recorded["in0"], recorded["out0"]
    for core in settings.cores:
        path, data = settings.directory / f"{name}-{core}.tar", speech / "calibration.npz"
        compile_model(
            MODELS[name], path, cpu=core, quantize="int8", calibration=data, state="carry"
        )
        case = case_of(MODELS[name], path, [x], 1e-6)
        decibels = Noise.between(case.expected[0], y).snr_db
        ours, peer = (
            fastest(case, [path], core, settings.compilers),
            stated_figures(name, core)["best"],
        )
        assert ours.flash and peer.flash
        speed, flash = peer.cost / ours.cost, ours.flash / peer.flash
        figures = [f"{decibels:.1f} dB", cost(ours), f"{speed:.2f}x", f"{flash:.2f}x"]
        lines.append([f"`{name}`", CORES[core].title, *figures])
    return lines


def _silero_lines(settings: Settings) -> list[list[str]]:
    progress(f"    {_SILERO}")
    source, core = settings.corpus / _SILERO, "cortex-m4"
    model, plain, path = source / "model.onnx", *(settings.directory / f"{n}.tar" for n in "fq")
    compile_model(model, plain, cpu=core)
    compile_model(model, path, cpu=core, quantize="int16x8", calibration=source / "calibration.npz")
    with np.load(source / "io.npz") as recorded:
        inputs = [recorded["in0"], recorded["in1"]]
    with np.load(source / "evaluation.npz") as evaluation:
        chunks, wanted = evaluation["input"], evaluation["probability"].reshape(-1)
    before, after = (
        fastest(case_of(model, archive, inputs, 5e-3), [archive], core, settings.compilers)
        for archive in (plain, path)
    )
    assert before.flash and after.flash
    share, flash = (
        Noise.between(_detect(path, chunks), wanted).agreement,
        after.flash / before.flash,
    )
    return [
        ["Decisions at 0.5 that agree", "", f"{share:.1%}"],
        ["Flash", f"{before.flash:,}", f"{after.flash:,} ({flash:.2f}x)"],
        ["Cost", cost(before), cost(after)],
    ]


def _detect(path: Path, chunks: Array) -> Array:
    signal = read_archive(path).inputs[0]
    inputs = {signal.name: chunks.reshape(-1, *signal.shape)}
    return run_archive(path, inputs).outputs["output_0"].reshape(-1)
