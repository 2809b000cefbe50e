"""Finding data directories, reading files, and writing them whole or not at all."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tvm_rnn.errors import TvmRnnError, on_os_error

#: What a file is to hold: bytes, a copy of a file or link, or with None, that it is deleted.
Content = bytes | Path | None

_PACKAGE = Path(__file__).resolve().parents[1]


def data_directory(name: str) -> Path:
    """Return `kernels`, `project_api` or `autotune_db`.

    A wheel holds them inside the package; a checkout holds them beside it.
    """
    installed = _PACKAGE / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


@contextmanager
def scratch_path(name: str = "project") -> Iterator[Path]:
    """A path where nothing is yet, and where nothing is left afterwards."""
    with tempfile.TemporaryDirectory(prefix="tvm-rnn-", ignore_cleanup_errors=True) as parent:
        yield Path(os.path.realpath(parent), name)


def read_file(path: Path, max_bytes: int, label: str | None = None) -> bytes:
    """A pipe or a device is refused, since it may never end. `label` names it in messages."""
    with on_os_error(f"cannot read {label or path}", "Check the path."):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TvmRnnError(f"{label or path} is not a file. Check the path.")
        if status.st_size > max_bytes:
            limit = f"{max_bytes >> 20} MiB" if max_bytes >> 20 else f"{max_bytes >> 10} KiB"
            raise TvmRnnError(f"{label or path} is over the limit of {limit}. Check the path.")
        return path.read_bytes()


def refuse_to_overwrite(output: Path, sources: Iterable[tuple[object, str]]) -> None:
    """Each source comes with what to call it. Those that are not paths are passed over."""
    for source, what in sources:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        if path and path.is_file() and output.is_file() and output.samefile(path):
            raise TvmRnnError(f"{output} is {what}. Choose another output path.")


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`; on failure an existing file stays as it was."""
    with on_os_error(f"cannot write {path}", "Choose another output path."):
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # a device or pipe, such as /dev/null, must not be replaced
            return
        final = Path(os.path.realpath(path))
        partial = _beside(final)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could keep the name and lose the content
            if final.exists():
                shutil.copymode(final, partial)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)


def update_atomically(changes: Mapping[Path, Content]) -> None:
    """Write or delete each file. On any exception, all are left as they were."""
    staged: dict[Path, Path] = {}
    replaced: list[Path] = []
    with ExitStack() as undo:
        for path, content in changes.items():
            if content is None:
                continue
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            staged[path] = _beside(path)
            undo.callback(staged[path].unlink, missing_ok=True)
            if isinstance(content, Path):
                shutil.copy2(content, staged[path], follow_symlinks=False)
            else:
                staged[path].write_bytes(content)
        # Everything is on the disk now, and only renaming is left.
        for path in changes:
            if os.path.lexists(path):
                replaced.append(path.replace(_beside(path)))
                undo.callback(replaced[-1].replace, path)
            if path in staged:
                staged[path].replace(path)
                undo.callback(path.unlink)
        undo.pop_all()
    for path in replaced:
        path.unlink()


def _beside(path: Path) -> Path:
    return path.with_name(f".tvm-rnn-{secrets.token_hex(6)}.partial")
