"""Tar files as dictionaries. One that is read may be damaged or hostile."""

import importlib
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import read_file

#: Before and after decompression.
_MAX_BYTES = 256 << 20
_MAX_MEMBERS = 10_000
_MAX_DEPTH = 32
#: By a file's first bytes, the module that decompresses it. A Python may be built without some.
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}

Files = dict[PurePosixPath, bytes]


class UnusableError(Exception):
    """What is wrong with an archive, as the end of a sentence that starts with its path."""


def tar_bytes(files: Mapping[str, bytes], mtime: int = 0) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for path, data in files.items():
            member = tarfile.TarInfo(f"./{path}")
            member.size, member.mtime = len(data), mtime
            member.uname = member.gname = "root"
            tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def read_tar(path: Path) -> Files:
    """Every file of a whole archive that holds only files and directories, all inside it."""
    content = read_file(path, _MAX_BYTES)
    try:
        return _members(_decompressed(content))
    except Exception as error:  # damage surfaces from tarfile, a decompressor or a codec
        damaged = "is not a tar file, or is damaged or cut short"
        raise TvmRnnError(
            f"{path} {error if isinstance(error, UnusableError) else damaged}. "
            "Make the archive again; that of a model comes from `tvmc compile`."
        ) from error


def unpack(path: Path, destination: Path) -> None:
    try:
        for name, content in read_tar(path).items():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (destination / name).write_bytes(content)
    except (OSError, UnicodeError) as error:
        raise TvmRnnError(f"cannot unpack {path}: {error}. Make the archive again.") from error


def _decompressed(content: bytes) -> bytes:
    """All of it, since `tarfile` would stop before the checksum."""
    for magic, module in _COMPRESSIONS.items():
        if content.startswith(magic):
            with importlib.import_module(module).open(io.BytesIO(content)) as stream:
                _check_size(stream.seek(_MAX_BYTES + 1))  # which keeps nothing in memory
                stream.seek(0)
                return bytes(stream.read())
    return content


def _members(content: bytes) -> Files:
    files = {}
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as tar:
        for count, member in enumerate(tar, 1):
            if count > _MAX_MEMBERS:
                raise UnusableError(f"has more than {_MAX_MEMBERS:,} members, which is the limit")
            name, end = _checked_name(member), member.offset_data + member.size
            _check_size(end)
            if member.size < 0:
                raise tarfile.ReadError("a size is negative")
            if member.isfile():
                if name in files:
                    raise UnusableError(f"holds {member.name!r} twice")
                files[name] = content[member.offset_data : end]
    # `tarfile` takes a damaged or missing header for the end, and would lose the files after it.
    if not content.startswith(bytes(tarfile.BLOCKSIZE), tar.offset):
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
    raise UnusableError(f"has a member that {problem}: {member.name[:100]!r}")


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise UnusableError(f"holds more than {_MAX_BYTES >> 20} MiB, which is the limit")
