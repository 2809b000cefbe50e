"""Reading and writing `.npz` files."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.files import write_atomically

_ADVICE = "Write it with np.savez(path, **{input_name: array})."


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    try:
        content = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise TvmRnnError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if not zipfile.is_zipfile(content):
        raise TvmRnnError(f"{path} is not an .npz file, or is cut short. {_ADVICE}")
    content.seek(0)
    try:
        with np.load(content, allow_pickle=False) as file:
            arrays = {name: file[name] for name in file.files}
    except Exception as error:  # damage surfaces from zipfile, zlib, ast, tokenize or NumPy
        raise TvmRnnError(
            f"{path} is damaged, or holds Python objects instead of numbers. {_ADVICE}"
        ) from error
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise TvmRnnError(f"{path} holds no arrays, or other files beside them. {_ADVICE}")
    return arrays


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())
