"""Published ONNX models against emx-onnx-cgen, on the Cortex-M4."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks import emx
from benchmarks.cases import Case
from benchmarks.errors import BenchmarkError, SkippedError
from benchmarks.markdown import ABSENT, cost, memory, table
from benchmarks.measure import Figures, fastest
from benchmarks.onnx_twin import Twin
from benchmarks.progress import progress
from benchmarks.settings import Settings
from tvm_rnn import compile_model
from tvm_rnn.package.archive import read_archive

MODELS = ("silero_vad_static16k", "dtln1_onnx", "gtcrn_stream_simplified")
_FILES = ("model.onnx", "io.npz", "case.json")
_CORE = "cortex-m4"
_HEADER = ["Model", "MACs", "tvm-rnn", "emx-onnx-cgen", "Speed-up"]


def run(settings: Settings) -> str:
    if not settings.corpus.is_dir():
        raise SkippedError("there is no corpus; name one with --corpus")
    if _CORE not in settings.cores:
        raise SkippedError(f"it measures only the {_CORE}")
    for path in (settings.corpus / name / file for name in MODELS for file in _FILES):
        if not path.is_file():
            raise BenchmarkError(f"the corpus lacks {path}.")

    costs, sizes, notes = [], [], []
    for name in MODELS:
        progress(f"    {name}")
        source = settings.corpus / name
        case = _load(source, settings.directory / name)
        ours = fastest(case, [case.archive.path], _CORE, settings.compilers)
        archives, remark = _emx_archives(case)
        theirs = fastest(case, archives, _CORE, settings.compilers) if archives else None
        costs.append([f"`{name}`", f"{case.macs:,}", cost(ours), *_against(ours, theirs)])
        sizes.append([f"`{name}`", memory(ours), memory(theirs) if theirs else ABSENT])
        notes.append(f"- `{name}` is {_credit(source)}. {remark}".rstrip())
    return "\n\n".join(
        [
            "Estimated Cortex-M4 cycles per invocation.",
            table(_HEADER, costs),
            "Flash / RAM of the same builds, in bytes.",
            table(["Model", "tvm-rnn", "emx-onnx-cgen"], sizes),
            "\n".join(notes),
        ]
    )


def _load(source: Path, directory: Path) -> Case:
    """The corpus records real inputs, ONNX Runtime's outputs for them, and the error allowed."""
    directory.mkdir()
    model = source / "model.onnx"
    report = compile_model(model, directory / "ours.tar", cpu=_CORE, state="carry")
    archive = read_archive(directory / "ours.tar")
    with np.load(source / "io.npz") as recorded:
        inputs = {tensor.name: recorded[f"in{i}"] for i, tensor in enumerate(archive.inputs)}
        expected = [recorded[f"out{i}"] for i in range(len(archive.outputs))]
    tolerances = json.loads((source / "case.json").read_bytes())["tolerance"]
    return Case(source.name, model, directory, archive, report.macs, inputs, expected, tolerances)


def _credit(source: Path) -> str:
    facts = json.loads((source / "case.json").read_bytes())
    repository, path, _, commit = facts["origin"].split()
    return f"`{path}` of <https://{repository}> at `{commit[:12]}` ({facts['licence']})"


def _emx_archives(case: Case) -> tuple[list[Path], str]:
    """Also a remark for the page. A model that it refuses gets a second try, simplified."""
    try:
        return emx.build_archives(case, Twin(onnx.load(case.model))), ""
    except emx.RefusedError as error:
        refusal = f'emx-onnx-cgen refuses the file ("{error.cause}")'
    try:
        archives = emx.build_archives(case, Twin(onnx.load(_fold_constants(case))))
    except emx.RefusedError:
        return [], f"{refusal}, and also a copy whose constants ONNX Runtime has folded."
    return archives, f"{refusal}, so it gets a copy whose constants ONNX Runtime has folded."


def _fold_constants(case: Case) -> Path:
    """The basic level writes only standard operators."""
    path = case.directory / "folded.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(str(case.model), options)
    return path


def _against(ours: Figures, theirs: Figures | None) -> list[str]:
    if theirs is None:
        return ["refused", ABSENT]
    return [cost(theirs), f"{theirs.cost / ours.cost:.2f}x"]
