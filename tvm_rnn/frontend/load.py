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
from tvm_rnn.ir.to_relax import to_relax


def import_model(
    path: str | os.PathLike[str],
    *,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    constant_inputs: Mapping[str, ArrayLike] | None = None,
) -> tvm.IRModule:
    """Import a `.tflite` file as a Relax module with static shapes; integer operators stay integer.

    `input_shapes` fixes open dimensions, by input name. An open batch size defaults to 1.
    `constant_inputs` fixes the values of inputs, which then leave the interface.
    """
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise TvmRnnError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        if not content:
            raise TvmRnnError("the file is empty. Copy or export the model again.")
        if not is_tflite(content):
            raise TvmRnnError("this is not a TensorFlow Lite model. Pass a .tflite file.")
        return to_relax(
            import_tflite(content, InputOptions(input_shapes or {}, constant_inputs or {}))
        )
    except TvmRnnError as error:
        raise TvmRnnError(f"{path}: {error}") from error
