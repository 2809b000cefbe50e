"""Replacing a project or its build, so that the user's files stay and a failure changes nothing.

The new files are made in an empty directory, and only then brought into the user's.
"""

import contextlib
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from tvm_rnn.deploy.client import SERVER_SCRIPT
from tvm_rnn.errors import TvmRnnError, on_os_error
from tvm_rnn.support.files import Content, update_atomically
from tvm_rnn.support.generated import digest, plan_changes

#: What our own servers record of a project's generation.
SETTINGS = "project.json"
#: The digest of each file that was generated, and of each that was built.
MANIFEST = "tvm_rnn_project.json"
_BUILD_MANIFEST = "tvm_rnn_build.json"
#: What release 0.1 left in a project of another's template.
_MARK = ".generated-by-tvmc"
#: In `build`, our own servers have one of these when it holds firmware.
_BUILT = ("options.json", "zephyr/zephyr.elf")


def require_replaceable(project: Path, force: bool) -> None:
    """By its files, so that a project whose server is broken is recognised too."""
    names = {path.name for path in project.iterdir()} if project.is_dir() else set()
    is_project = names & {MANIFEST, _MARK} or names >= {SERVER_SCRIPT, "model.tar", SETTINGS}
    if not project.is_dir() or (names and not is_project):
        raise TvmRnnError(
            f"{project} already exists and is not a generated project, so even -f will not "
            "change it. Choose another directory."
        )
    if not force:
        raise TvmRnnError(f"{project} already exists. Add -f to generate its files again.")


def has_build(project: Path) -> bool:
    if (project / SETTINGS).exists():  # the directory alone may hold only the user's files
        return any((project / "build" / name).exists() for name in _BUILT)
    return (project / "build").exists()


def files_in(directory: Path) -> dict[str, Path]:
    """By relative name. A link counts as a file, and Python's caches do not count."""
    found = {}
    for parent, directories, files in os.walk(directory):
        directories[:] = sorted(name for name in directories if name != "__pycache__")
        links = [name for name in directories if Path(parent, name).is_symlink()]
        for path in (Path(parent, name) for name in sorted(files + links)):
            found[path.relative_to(directory).as_posix()] = path
    return found


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the project is from another's template, or was built by hand."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def read_manifest(path: Path) -> dict[str, str] | None:
    if not path.exists():
        return None
    try:
        files = dict(json.loads(path.read_bytes())["files"])
        for name in map(PurePosixPath, files):  # they may be deleted
            if name.is_absolute() or ".." in name.parts or "\0" in str(name):
                raise ValueError("it has a name outside the project")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise TvmRnnError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
    return files


def update_project(project: Path, fresh: Path, recorded: Mapping[str, str]) -> None:
    """Bring the generated files from `fresh`, and take away the firmware of the old ones."""
    files = files_in(fresh)
    advice = "Move it away, or create the project in another directory."
    changes = plan_changes(project, files, recorded, "`tvmc micro create-project`", advice)
    build = project / "build"
    with contextlib.ExitStack() as undo:
        if (products := read_manifest(build / _BUILD_MANIFEST)) is not None:
            changes = _deletions(build, [*products, _BUILD_MANIFEST]) | changes
        elif has_build(project):  # nothing tells its files from the user's
            names = (f"build.old{number or ''}" for number in itertools.count())
            aside = next(project / name for name in names if not os.path.lexists(project / name))
            undo.callback(build.rename(aside).rename, build)
        _apply(project, {**changes, project / MANIFEST: _manifest(files)}, fresh)
        undo.pop_all()


def update_build(build: Path, fresh: Path) -> None:
    """Bring the products from `fresh`. They replace those of the last build, edited or not."""
    files = files_in(fresh)
    changes = _deletions(build, read_manifest(build / _BUILD_MANIFEST) or ())
    changes.update({build / name: path for name, path in files.items()})
    for name in files:
        if (build / name).is_dir() and not (build / name).is_symlink():
            raise TvmRnnError(f"{build / name} is a directory in the way. Move it away.")
    _apply(build, {**changes, build / _BUILD_MANIFEST: _manifest(files)}, fresh)


@contextlib.contextmanager
def vacated(path: Path, destination: Path) -> Iterator[Path | None]:
    """Clear `path` for the block to fill, then move that to `destination` and restore the old.

    It is for tools that write their own directory's name into their files. Yields where the
    earlier content is meanwhile, if there was any.
    """
    old = None
    if os.path.lexists(path):
        old = path.with_name(f"{path.name}.replaced-{secrets.token_hex(4)}")
        with on_os_error(f"cannot replace {path}"):
            path.rename(old)
    try:
        yield old
        if os.path.lexists(path):
            shutil.move(path, destination)
    finally:
        if path.is_symlink() or path.is_file():
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)
        if old:
            old.rename(path)


def _manifest(files: Mapping[str, Path]) -> bytes:
    record = {"files": {name: digest(path) for name, path in files.items()}}
    return f"{json.dumps(record, indent=2, sort_keys=True)}\n".encode()


def _deletions(directory: Path, names: Iterable[str]) -> dict[Path, Content]:
    paths = (directory / name for name in names)
    return dict.fromkeys(path for path in paths if path.is_symlink() or path.is_file())


def _apply(directory: Path, changes: Mapping[Path, Content], fresh: Path) -> None:
    """Directories that the changes leave empty go, and those that `fresh` has come."""
    update_atomically(changes)
    for path in (path for path, content in changes.items() if content is None):
        for parent in path.relative_to(directory).parents[:-1]:
            with contextlib.suppress(OSError):
                (directory / parent).rmdir()
    for empty, directories, files in os.walk(fresh):
        if not directories and not files:
            with contextlib.suppress(OSError):
                (directory / Path(empty).relative_to(fresh)).mkdir(parents=True)
