"""What one call of a `--streaming` model costs, and whether a quantised one drifts."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.cases import MODELS
from benchmarks.litert import Array
from benchmarks.markdown import cost, table
from benchmarks.measure import CORES, fastest
from benchmarks.native import run_stream
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.studies.quantised import KEYWORD_MODELS, case_of, speech_of
from tvm_rnn import compile_model
from tvm_rnn.arithmetic.noise import Noise

_TOLERANCE = 1e-4
_STEPS, _STRETCH = 100_000, 10_000


def run(settings: Settings) -> str:
    header = ["Core", "Window", "One call", "Ratio", "49th output's error"]
    costs = [_cost_line(settings, core) for core in settings.cores]
    drift = [_drift_line(settings, name) for name in KEYWORD_MODELS]
    return "\n\n".join(
        [
            "`kws_gru_f32`, whose window has 49 steps. The error is against LiteRT on the window.",
            table(header, costs),
            f"`--streaming --quantize int8` against `--streaming` alone, over {_STEPS:,} calls on "
            "the host with no reset. The input is the calibration windows in a seeded order.",
            table(["Model", f"SNR, first {_STRETCH:,}", f"last {_STRETCH:,}"], drift),
        ]
    )


def _cost_line(settings: Settings, core: str) -> list[str]:
    progress(f"    {core}")
    model = MODELS["kws_gru_f32"]
    with np.load(speech_of(settings, model.stem) / "io.npz") as recorded:
        window, wanted = recorded["in0"][:1], recorded["out0"][0]
    figures = []
    for streaming, x in ((False, window), (True, window.reshape(-1, 1, 1, window.shape[-1]))):
        path = settings.directory / f"{core}-{streaming}.tar"
        compile_model(model, path, cpu=core, streaming=streaming)
        case = case_of(model, path, [x], _TOLERANCE)
        figures.append(fastest(case, [path], core, settings.compilers))
    ratio, error = figures[0].cost / figures[1].cost, np.abs(case.expected[0][-1] - wanted).max()
    return [CORES[core].title, *map(cost, figures), f"1/{ratio:.1f}", f"{error:.0e}"]


def _drift_line(settings: Settings, name: str) -> list[str]:
    progress(f"    {name}")
    data = speech_of(settings, name) / "calibration.npz"
    with np.load(data) as arrays:
        (windows,) = arrays.values()
    order = np.random.default_rng(0).integers(len(windows), size=_STEPS // windows.shape[2] + 1)
    x = windows[order].reshape(-1, 1, 1, windows.shape[-1])[:_STEPS]

    def outputs(**options: Any) -> Array:
        archive = settings.directory / "stream.tar"
        compile_model(MODELS[name], archive, streaming=True, **options)
        return run_stream(archive, x)

    exact, rough = outputs(), outputs(quantize="int8", calibration=data)
    stretches = slice(_STRETCH), slice(-_STRETCH, None)
    first, last = (Noise.between(rough[part], exact[part]).snr_db for part in stretches)
    return [f"`{name}`", f"{first:.1f} dB", f"{last:.1f} dB"]
