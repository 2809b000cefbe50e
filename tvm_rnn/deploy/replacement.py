"""Replacing a user's project or build, so that a failure leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tvm_rnn.deploy.client import SERVER_SCRIPT
from tvm_rnn.errors import TvmRnnError

#: What our own servers record of a project's generation.
SETTINGS = "project.json"
_MARK = ".generated-by-tvmc"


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


def mark_as_generated(project: Path) -> None:
    """Another's server leaves nothing that tells its projects from a copy of its template."""
    if not _is_project_or_empty(project):
        (project / _MARK).write_text("`tvmc micro create-project -f` may replace this directory.\n")


def _is_project_or_empty(directory: Path) -> bool:
    """By its files, so that a project whose server is broken is recognised too."""
    try:
        names = {path.name for path in directory.iterdir()}
    except OSError:
        return False
    return not names or _MARK in names or names >= {SERVER_SCRIPT, "model.tar", SETTINGS}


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
