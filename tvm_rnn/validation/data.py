"""The inputs of a validation, and the outputs that a user says are right."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn.deploy.inputs import prepare_feed
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array
from tvm_rnn.npz import read_arrays, read_npz
from tvm_rnn.package.archive import TensorInfo
from tvm_rnn.transform.quantise.samples import Data as CalibrationData
from tvm_rnn.transform.quantise.samples import windows_of, with_axes
from tvm_rnn.validation.ports import Ports
from tvm_rnn.validation.reference import Reference
from tvm_rnn.validation.runtimes import Arrays

Data = Mapping[str, ArrayLike] | str | os.PathLike[str]

_INVOCATIONS = 4


def _named(data: Data, default_source: str) -> tuple[Mapping[str, ArrayLike], str]:
    if isinstance(data, str | os.PathLike):
        return read_npz(Path(data)), os.fspath(data)
    return data, default_source


def invocations_for(
    tensors: Sequence[TensorInfo], data: Data | None, seed: int, zeros: Collection[str]
) -> list[Arrays]:
    """The user's arrays. The inputs that they leave out are random, unless named in `zeros`."""
    given, source = _named({} if data is None else data, "inputs")
    rows = prepare_feed(tensors, given, "zeros", source).invocations
    generator, fixed = np.random.default_rng(seed), {*given, *zeros}
    return [
        [x if t.name in fixed else _random(t, generator) for t, x in zip(tensors, row, strict=True)]
        for row in (rows if given else rows * _INVOCATIONS)
    ]


def _random(tensor: TensorInfo, generator: np.random.Generator) -> Array:
    if tensor.dtype.kind == "f":
        return np.asarray(generator.uniform(-1, 1, tensor.shape), tensor.dtype)
    if tensor.scale is None:  # a flag, an index or a length, for which these are always valid
        return np.asarray(generator.integers(0, 2, tensor.shape), tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    return np.asarray(generator.integers(limits.min, limits.max + 1, tensor.shape), tensor.dtype)


def typical_inputs(ports: Ports, calibration: CalibrationData) -> dict[str, Array]:
    """The first few samples of data that the quantiser has accepted."""
    given = (
        read_arrays(Path(calibration))
        if isinstance(calibration, str | os.PathLike)
        else calibration
    )
    if not isinstance(given, Mapping):
        given = {next(x.name for x in ports.inputs if x.name not in ports.states): given}
    found, windows = {}, windows_of(ports.report.streaming)
    for index, (whole, step) in enumerate(zip(ports.inputs, ports.archive.inputs, strict=True)):
        if whole.name in given:
            array = np.asarray(given[whole.name])
            samples = with_axes(array, whole.shape)
            if samples is None:
                samples = _as_windows(array, step.shape, *windows[index])
            found[whole.name] = samples[:_INVOCATIONS]
    count = min(map(len, found.values()))
    return {name: samples[:count] for name, samples in found.items()}


def _as_windows(array: Array, step: tuple[int, ...], axis: int, length: int) -> Array:
    """From consecutive steps."""
    steps = with_axes(array, step)
    assert steps is not None
    count = min(len(steps) // length, _INVOCATIONS)
    return steps[: count * length].reshape(count, length, *step).swapaxes(1, axis + 2)[:, 0]


def stated_outputs(names: Sequence[str], results: Arrays, data: Data) -> Reference:
    """Arrays like `results`, under the outputs' names or as `output_0`, `output_1`..."""
    given, source = _named(data, "expected")
    numbered = [f"output_{index}" for index in range(len(names))]
    # Some exporters call the first output `output_1`, so a complete set of either kind goes first.
    mixed = [name if name in given else other for name, other in zip(names, numbered, strict=True)]
    keys = next((keys for keys in (names, numbered) if set(keys) <= given.keys()), mixed)
    columns = []
    for key, name, result in zip(keys, names, results, strict=True):
        if key not in given:
            raise TvmRnnError(
                f"{source} has no array {key!r} or {name!r}. Give one for every output."
            )
        array, shape = np.asarray(given[key]), result.shape
        if array.shape != shape and (1, *array.shape) != shape:
            raise TvmRnnError(
                f"{source}: {key!r} has shape {array.shape}, but the inputs give {shape}. "
                "Give one result for each invocation."
            )
        if array.dtype.kind not in ("f" if result.dtype.kind == "f" else "biu"):
            raise TvmRnnError(
                f"{source}: {key!r} holds {array.dtype}, but the model gives {result.dtype}. "
                "Convert it first."
            )
        columns.append(array.reshape(shape))
    return Reference(source, [list(row) for row in zip(*columns, strict=True)], exact=True)
