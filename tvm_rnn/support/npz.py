"""Reading and writing `.npz` files."""

import io
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.errors import TvmRnnError, on_os_error
from tvm_rnn.support.files import write_atomically

_ADVICE = "Write it with np.savez(path, **{input_name: array})."
#: A compressed file may expand to this. One that is not compressed may have any size.
_MAX_EXPANDED_BYTES = 512 << 20
_MAX_ARRAYS = 10_000


def read_arrays(path: Path) -> dict[str, NDArray[Any]] | NDArray[Any]:
    """The arrays of an `.npz` file, or the one of an `.npy` file, which is mapped and not read."""
    with on_os_error(f"cannot read {path}", "Check the path."):
        if not stat.S_ISREG(path.stat().st_mode):
            raise TvmRnnError(f"{path} is not a file. Check the path.")
        with path.open("rb") as file:
            is_single = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if not (is_single or _is_zip(path)):
        raise TvmRnnError(f"{path} is not an .npz file, or is cut short. {_ADVICE}")
    try:
        if is_single:
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        with path.open("rb") as file, np.load(file, allow_pickle=False) as members:
            _check_members(path, members.zip.infolist())
            arrays = {name: members[name] for name in members.files}
    except TvmRnnError:
        raise
    except Exception as error:  # damage surfaces from zipfile, zlib, ast, tokenize or NumPy
        raise TvmRnnError(
            f"{path} is damaged, or holds Python objects instead of numbers. {_ADVICE}"
        ) from error
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise TvmRnnError(f"{path} holds no arrays, or other files beside them. {_ADVICE}")
    return arrays


def _is_zip(path: Path) -> bool:
    try:
        return zipfile.is_zipfile(path)
    except zipfile.BadZipFile:  # for some damage to the directory
        return False


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if sum(m.file_size for m in members) > max(_MAX_EXPANDED_BYTES, path.stat().st_size):
        problem = f"expands to more than {_MAX_EXPANDED_BYTES >> 20} MiB, which is the limit"
    elif len(members) > _MAX_ARRAYS:
        problem = f"holds more than {_MAX_ARRAYS:,} arrays, which is the limit"
    elif len({m.filename.removesuffix(".npy") for m in members}) < len(members):
        problem = "holds two arrays of one name"
    elif any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        # zipfile expands the others past the size that a member states.
        problem = "is compressed by a method that NumPy does not write"
    else:
        return
    raise TvmRnnError(f"{path} {problem}. {_ADVICE}")


def read_npz(path: Path) -> dict[str, NDArray[Any]]:
    arrays = read_arrays(path)
    if not isinstance(arrays, dict):
        raise TvmRnnError(f"{path} is not an .npz file: its array has no name. {_ADVICE}")
    return arrays


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_atomically(path, content.getvalue())
