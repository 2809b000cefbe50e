"""The models of the suite, each with its inputs and the outputs that count as right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import litert
from benchmarks.litert import Array
from tvm_rnn import compile_model, run_archive
from tvm_rnn.package.archive import Archive, TensorInfo, read_archive

MODELS = {path.stem: path for path in sorted(Path(__file__).with_name("models").glob("*.tflite"))}
# More than one, so that a contender which drops the carried state is caught.
INVOCATIONS = 4
_FLOAT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    model: Path
    #: For whatever is built from the model.
    directory: Path
    #: The model as portable C. Every contender's archive has the same inputs and outputs.
    portable: Archive
    macs: int
    #: Axis 0 of each array counts invocations.
    inputs: dict[str, Array]
    expected: list[Array]

    @property
    def name(self) -> str:
        return self.model.stem

    @property
    def is_float(self) -> bool:
        return _is_float(self.portable)

    @property
    def buffer_bytes(self) -> int:
        return sum(tensor.size for tensor in self.portable.inputs + self.portable.outputs)

    def accepts(self, outputs: Sequence[Array]) -> bool:
        return all(_agree(*pair) for pair in zip(outputs, self.expected, strict=True))


def prepare_case(model: Path, directory: Path) -> Case:
    directory.mkdir(parents=True, exist_ok=True)
    report = compile_model(model, directory / "portable.tar")
    portable = read_archive(directory / "portable.tar")
    generator = np.random.default_rng(0)
    inputs = {tensor.name: _draw(tensor, generator) for tensor in portable.inputs}
    if _is_float(portable):
        expected = litert.run(model, list(inputs.values()))
    else:
        # LiteRT rounds integers differently from TensorFlow Lite Micro, which the tests hold
        # the portable C to.
        expected = list(run_archive(portable.path, inputs).outputs.values())
    return Case(model, directory, portable, report.macs, inputs, expected)


def _is_float(archive: Archive) -> bool:
    return all(tensor.dtype.kind == "f" for tensor in archive.inputs)


def _draw(tensor: TensorInfo, generator: np.random.Generator) -> Array:
    """Standard normal values, like the normalised features that such models take."""
    values = generator.standard_normal((INVOCATIONS, *tensor.shape))
    if tensor.scale is not None:
        limits = np.iinfo(tensor.dtype)
        stored = np.round(values / tensor.scale) + (tensor.zero_point or 0)
        values = np.clip(stored, limits.min, limits.max)
    return values.astype(tensor.dtype)


def _agree(actual: Array, expected: Array) -> bool:
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance = _FLOAT_TOLERANCE * max(1.0, float(np.abs(expected).max()))
    return actual.shape == expected.shape and np.allclose(actual, expected, rtol=0, atol=tolerance)
