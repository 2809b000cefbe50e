"""Replacing a user's project or build, so that a failure leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tvm_rnn.deploy.client import SERVER_SCRIPT
from tvm_rnn.errors import TvmRnnError


def require_replaceable(project: Path, template: Path, force: bool) -> None:
    if not _is_project_or_empty(project):
        raise TvmRnnError(
            f"{project} already exists and is not a generated project, so even -f will not "
            "delete it. Choose another directory."
        )
    if not force:
        raise TvmRnnError(f"{project} already exists. Add -f to replace it.")
    for needed, role in ((Path.cwd(), "the current directory"), (template, "the template")):
        if needed.resolve().is_relative_to(project):
            raise TvmRnnError(f"replacing {project} would delete {role}. Use one outside it.")


def _is_project_or_empty(directory: Path) -> bool:
    """By the Project API's convention, which also recognises a project whose server is broken."""
    try:
        is_empty = not any(directory.iterdir())
        return is_empty or all((directory / n).is_file() for n in (SERVER_SCRIPT, "model.tar"))
    except OSError:
        return False


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path | None]:
    """Clear `path` for the block to fill, and undo all of that if the block fails.

    Yields where the earlier content is meanwhile, if there was any.
    """
    old = None
    if os.path.lexists(path):
        old = path.with_name(f"{path.name}.replaced-{os.getpid()}")
        try:
            path.rename(old)
        except OSError as error:
            raise TvmRnnError(f"cannot replace {path}: {error.strerror}.") from error
    try:
        yield old
    except BaseException:
        _remove(path)
        if old:
            old.rename(path)
        raise
    if old:
        _remove(old)


def _remove(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        shutil.rmtree(path, ignore_errors=True)
