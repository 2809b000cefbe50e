"""Float models that the studies write with `model_generators`, all of one size."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from onnx import numpy_helper

from benchmarks.litert import Array
from benchmarks.onnx_twin import build_twin
from model_generators.onnx.layers import layer
from model_generators.tflite import models

# A keyword spotter: a second of MFCC frames in, a score for each word out.
INPUTS, HIDDEN, STEPS, CLASSES = 10, 64, 49, 12
SIZE = f"{INPUTS} inputs, {HIDDEN} units and a dense head of {CLASSES}"


def write_tflite(directory: Path, cell: str, form: str, steps: int = STEPS) -> Path:
    """The forms of one cell and length have the same weights."""
    sizes = {"inputs": INPUTS, "hidden": HIDDEN, "steps": steps, "head": CLASSES}
    # A float model needs no calibration, and tracing it over 1,000 steps would take gigabytes.
    with mock.patch.object(models, "_CALIBRATION_SAMPLES", 1):
        # Only the fused form can clip, which would make it another function.
        content = models.recurrent_model(cell, form, cell_clip=0.0, **sizes)
    path = directory / f"{cell}-{form}-{steps}.tflite"
    path.write_bytes(content)
    return path


def weights_of(model: Path) -> dict[str, Array]:
    """In ONNX's layout, from a .tflite file with an unrolled GRU or a fused LSTM."""
    constants = build_twin(model).model.graph.initializer
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in constants}


def write_onnx(
    directory: Path, cell: str, form: str, weights: dict[str, Array], steps: int = STEPS
) -> Path:
    net = layer(cell, form, steps=steps, width=INPUTS, hidden=HIDDEN, state="zero")
    _replace_weights(net, weights)
    _, last, *_ = (output.name for output in net.outputs)
    net.outputs.clear()
    net.output(net.Gemm(last, weights["dense_weights"], weights["dense_bias"], transB=1))
    path = directory / f"{cell}-{form}-{steps}.onnx"
    path.write_bytes(net.content())
    return path


def _replace_weights(net: Any, weights: dict[str, Array]) -> None:
    """The generator's random floats are W, R and the biases in this order, however it cuts them."""
    values = np.concatenate([weights[name].ravel() for name in "WRB"])
    for tensor in net.initialisers:
        drawn = numpy_helper.to_array(tensor)
        if drawn.dtype.kind == "f" and drawn.any():
            part, values = np.split(values, [drawn.size])
            tensor.CopyFrom(numpy_helper.from_array(part.reshape(drawn.shape), tensor.name))
