"""Reading a tar file that may be damaged or hostile.

`tvm_rnn` loads this module under another package name, so its imports are relative.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import stat
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from .errors import ProjectError

#: Once decompressed.
MAX_BYTES = 256 << 20
MAX_MEMBERS = 10_000
#: For one member, with its long name and extended attributes.
_MAX_HEADER_BYTES = 8192
_MAX_DEPTH = 32
#: By a file's first bytes, the module that decompresses it. A Python may be built without some.
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_ADVICE = "Make the archive again; that of a model comes from `tvmc compile`."


class _RefusedError(Exception):
    """What is wrong, as the end of a sentence that starts with the file's path."""


class _Metered(io.RawIOBase):
    """A stream that is read within a budget, since `tarfile` believes any size in a header."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.allowance = _MAX_HEADER_BYTES
        self.last_read = b""

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        _check_size(offset)
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= self.allowance:
            raise tarfile.ReadError("a header is too long")
        self.allowance -= size
        self.last_read = self._stream.read(size)
        return self.last_read


def read_files(path: Path) -> dict[PurePosixPath, bytes]:
    """Every file of a whole archive that holds only files and directories, all inside it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _RefusedError("is not a file")
        _check_size(status.st_size)
        with path.open("rb") as file:
            return _unpacked(file)
    except OSError as error:
        raise ProjectError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except _RefusedError as error:
        raise ProjectError(f"{path} {error}. {_ADVICE}") from error


def unpack(path: Path, destination: Path) -> None:
    files = read_files(path)
    try:
        for name, content in files.items():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (destination / name).write_bytes(content)
    except (OSError, UnicodeError) as error:
        raise ProjectError(f"cannot unpack {path}: {error}. {_ADVICE}") from error


def _unpacked(file: IO[bytes]) -> dict[PurePosixPath, bytes]:
    start = file.read(max(map(len, _COMPRESSIONS)))
    file.seek(0)
    module = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)
    try:
        opened = importlib.import_module(module).open if module else contextlib.nullcontext
        with opened(file) as stream:
            files = _members(_Metered(stream))
            while stream.read(1 << 20):  # a compressed file's checksum comes last
                _check_size(stream.tell())
        return files
    except _RefusedError:
        raise
    except Exception as error:  # damage surfaces from tarfile, a decompressor or a codec
        raise _RefusedError("is not a tar file, or is damaged or cut short") from error


def _members(stream: _Metered) -> dict[PurePosixPath, bytes]:
    files = {}
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for count, member in enumerate(tar, 1):
            if count > MAX_MEMBERS:
                raise _RefusedError(f"has more than {MAX_MEMBERS:,} members, which is the limit")
            name = _checked_name(member)
            if member.isfile():
                if name in files:
                    raise _RefusedError(f"holds {member.name!r} twice")
                _check_size(member.offset_data + member.size)
                stream.seek(member.offset_data)
                stream.allowance = member.size
                files[name] = stream.read(member.size)
            stream.allowance = _MAX_HEADER_BYTES
    # `tarfile` takes a damaged or missing header for the end, and would lose the files after it.
    if stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("the end marker is missing")
    return files


def _checked_name(member: tarfile.TarInfo) -> PurePosixPath:
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts:
        problem = "lies outside the archive's directory"
    elif member.issparse() or not (member.isfile() or member.isdir()):
        problem = "is a link, a device or a sparse file"
    elif len(name.parts) > _MAX_DEPTH or "\0" in member.name:
        problem = "has an unusable name"
    else:
        return name
    raise _RefusedError(f"has a member that {problem}: {member.name[:100]!r}")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise _RefusedError(f"holds more than {MAX_BYTES >> 20} MiB, which is the limit")
