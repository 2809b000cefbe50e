"""Recognise a model file by its content, and import it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import tvm
from numpy.typing import ArrayLike

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.inputs import InputOptions
from tvm_rnn.frontend.tflite.importer import import_tflite
from tvm_rnn.frontend.tflite.reader import is_tflite
from tvm_rnn.ir.graph import Model
from tvm_rnn.ir.to_relax import to_relax

#: ONNX has no magic number, but a file starts with the tag of its `ir_version` field.
_ONNX_START = b"\x08"


def import_model(
    path: str | os.PathLike[str],
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    constant_inputs: Mapping[str, ArrayLike] | None = None,
) -> tvm.IRModule:
    """Import a `.tflite`, `.circle` or `.onnx` file as a Relax module with static shapes.

    Integer operators stay integer.
    `input_shapes` fixes open dimensions, by input name. An open batch size defaults to 1.
    `constant_inputs` fixes the values of inputs, which then leave the interface.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise TvmRnnError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    options = InputOptions(input_shapes or {}, constant_inputs or {})
    try:
        return to_relax(_import(content, Path(path).parent, options))
    except TvmRnnError as error:
        raise TvmRnnError(f"{path}: {error}") from error


def _import(content: bytes, directory: Path, options: InputOptions) -> Model:
    if not content:
        raise TvmRnnError("the file is empty. Copy or export the model again.")
    if is_tflite(content):
        return import_tflite(content, options)
    if not content.startswith(_ONNX_START):
        raise TvmRnnError(
            "this is not a TensorFlow Lite, Circle or ONNX model. "
            "Pass a .tflite, .circle or .onnx file."
        )
    from tvm_rnn.frontend.onnx.importer import import_onnx  # only ONNX models pay for loading it

    return import_onnx(content, directory, options)
