"""Update generated files in a directory that also holds the user's.

A record of digests tells the two apart. A file that still has its recorded digest may be replaced
or deleted. Any other is the user's, whether they added it or edited it.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import Content


def digest(content: bytes | Path) -> str:
    """Line ends do not count, since Git and editors change them. A link is not its target."""
    if isinstance(content, Path):
        if content.is_symlink():
            return digest(b"link to " + os.fsencode(content.readlink()))
        return digest(content.read_bytes()) if content.is_file() else "not a file"
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def plan_changes(
    directory: Path,
    wanted: Mapping[str, bytes | Path],
    recorded: Mapping[str, str],
    origin: str,
    advice: str,
) -> dict[Path, Content]:
    """The changes from the `recorded` files to the `wanted` ones, for `update_atomically`.

    A file that is already right keeps its date. `origin` says what generates the files, and
    `advice` follows a refusal to overwrite one of the user's.
    """
    changes: dict[Path, Content] = {}
    conflicts = []
    for name in {**wanted, **recorded}:
        path, content = directory / name, wanted.get(name)
        if not os.path.lexists(path):
            changes.update({} if content is None else {path: content})
        elif content is not None and digest(content) in (digest(path), digest(_target(path))):
            continue
        elif digest(path) == recorded.get(name):
            changes[path] = content
        elif content is not None:  # one that is not wanted any more is left to the user
            conflicts.append(name)
    if conflicts:
        name, *others = conflicts
        cause = "was edited after it was generated" if name in recorded else f"is not from {origin}"
        also = f" So would {', '.join(others)}." if others else ""
        raise TvmRnnError(f"{directory / name} {cause}, and would be overwritten.{also} {advice}")
    return changes


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))
