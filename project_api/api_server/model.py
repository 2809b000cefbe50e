"""Unpacking a Model Library Format archive, and the few facts that the firmware needs from it."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from api_server.errors import ProjectError

HASH_SIZE = 8


@dataclass(frozen=True)
class Model:
    name: str
    isa: str
    hash: bytes
    input_sizes: list[int]
    output_sizes: list[int]
    layer_count: int


def unpack(archive: Path, destination: Path) -> None:
    """Extract plain files only, and only below `destination`."""
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if (
                    name.is_absolute()
                    or ".." in name.parts
                    or not (member.isfile() or member.isdir())
                ):
                    raise ProjectError(
                        f"{archive}: member {member.name!r} is a link, a device or outside the "
                        "archive's directory. Make the archive again without it."
                    )
                source = tar.extractfile(member)
                if source is not None:
                    (destination / name).parent.mkdir(parents=True, exist_ok=True)
                    with (destination / name).open("wb") as target:
                        shutil.copyfileobj(source, target)
    except OSError as error:
        raise ProjectError(f"cannot unpack {archive}: {error.strerror or error}.") from error
    except (tarfile.TarError, EOFError) as error:
        raise ProjectError(f"{archive} is not a whole tar file. Make it again.") from error


def describe(archive: Path, unpacked: Path) -> Model:
    """Whatever this returns is safe to print into C: an identifier and numbers."""
    try:
        ((name, module),) = json.loads((unpacked / "metadata.json").read_bytes())["modules"].items()
        if not re.fullmatch(r"[a-z0-9_]+", name):
            raise ValueError(name)
        return Model(
            name=name,
            isa=str(module.get("isa", "portable")),
            hash=hashlib.sha256(archive.read_bytes()).digest()[:HASH_SIZE],
            input_sizes=[int(tensor["size"]) for tensor in module["inputs"]],
            output_sizes=[int(tensor["size"]) for tensor in module["outputs"]],
            layer_count=len(module.get("layers", [])),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ProjectError(
            f"{archive} has no metadata.json that describes one tvm-rnn module. "
            "Make the archive with the `tvmc compile` of tvm-rnn."
        ) from error
