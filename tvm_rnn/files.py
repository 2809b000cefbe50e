"""Finding the package's data directories, and writing files whole or not at all."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

from tvm_rnn.errors import TvmRnnError

_PACKAGE = Path(__file__).resolve().parent


def data_directory(name: str) -> Path:
    """Return `kernels`, `project_api` or `autotune_db`.

    A wheel holds them inside the package; a checkout holds them beside it.
    """
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`; on failure an existing file stays as it was."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # a device or pipe, such as /dev/null, must not be replaced
            return
        final = Path(os.path.realpath(path))
        partial = final.with_name(f".tvm-rnn-{secrets.token_hex(6)}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TvmRnnError(
            f"cannot write {path}: {error.strerror}. Choose another output path."
        ) from error
