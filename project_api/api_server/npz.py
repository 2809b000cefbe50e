"""Reading a model's inputs from an `.npz` file, without NumPy."""

from __future__ import annotations

import ast
import itertools
import math
import struct
import zipfile
from pathlib import Path
from typing import Any

from api_server.errors import ProjectError
from api_server.model import MAX_AXES, Tensor

#: By NumPy's name of a type: its code in an `.npy` file, and in `struct`.
_TYPES = {
    "bool": ("b1", "?"),
    "int8": ("i1", "b"),
    "uint8": ("u1", "B"),
    "int16": ("i2", "h"),
    "uint16": ("u2", "H"),
    "int32": ("i4", "i"),
    "uint32": ("u4", "I"),
    "int64": ("i8", "q"),
    "uint64": ("u8", "Q"),
    "float16": ("f2", "e"),
    "float32": ("f4", "f"),
    "float64": ("f8", "d"),
}
#: The data go into flash.
_MAX_BYTES = 16 << 20
_MAX_HEADER_BYTES = 10_000
_ADVICE = "Write it with np.savez(path, **{input_name: array})."


def read_inputs(path: Path, tensors: list[Tensor]) -> dict[str, bytes]:
    """The little-endian bytes of each input that the file gives."""
    by_name = {tensor.name: tensor for tensor in tensors}
    inputs = {}
    for name, (shape, values) in _read_arrays(path).items():
        if name not in by_name:
            raise ProjectError(
                f"{path}: the model has no input named {name!r}. "
                f"Name the arrays after its inputs: {', '.join(map(repr, by_name))}."
            )
        tensor = by_name[name]
        if shape != tensor.shape:
            raise ProjectError(
                f"{path}: {name!r} has shape {shape}, but the model takes {tensor.shape}. "
                "Reshape it to that."
            )
        inputs[name] = _pack(values, tensor, path)
    return inputs


def _pack(values: list[Any], tensor: Tensor, path: Path) -> bytes:
    """Convert where nothing is lost but a float's surplus precision."""
    try:
        layout = struct.Struct(f"<{len(values)}{_TYPES[tensor.dtype][1]}")
        data = layout.pack(*values)
        pairs = zip(values, layout.unpack(data))  # noqa: B905, as Python 3.8 has no `strict`
        rounds = tensor.dtype.startswith("float")
        if all(old == new or (rounds and isinstance(old, float)) for old, new in pairs):
            return data
    except (struct.error, OverflowError, KeyError):
        pass
    raise ProjectError(
        f"{path}: {tensor.name!r} has values that are not {tensor.dtype}, which the model takes. "
        "Quantise or convert them first."
    )


def _read_arrays(path: Path) -> dict[str, tuple[tuple[int, ...], list[Any]]]:
    try:
        arrays = {name[: -len(".npy")]: _parse(npy) for name, npy in _read_members(path).items()}
    except ProjectError:
        raise
    except Exception as error:  # damage surfaces from zipfile, zlib, ast or struct
        raise ProjectError(f"{path} is not an .npz file of numbers. {_ADVICE}") from error
    if not arrays:
        raise ProjectError(f"{path} holds no arrays. {_ADVICE}")
    return arrays


def _read_members(path: Path) -> dict[str, bytes]:
    if not path.is_file():
        raise ProjectError(f"cannot read {path}: No such file. Check the path.")
    with zipfile.ZipFile(path) as file:
        members = file.infolist()
        if sum(member.file_size for member in members) > _MAX_BYTES:
            raise ProjectError(
                f"{path} holds more than {_MAX_BYTES >> 20} MiB, which is the limit. "
                "Give the inputs of one invocation."
            )
        # The other methods would expand a member past the size that it states.
        if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
            raise ValueError("not NumPy's compression")
        return {member.filename: file.open(member).read(_MAX_BYTES) for member in members}


def _parse(npy: bytes) -> tuple[tuple[int, ...], list[Any]]:
    """An `.npy` file's shape, and its elements in row-major order."""
    start = 10 if npy[6] == 1 else 12  # after the magic, the version and the header's length
    end = start + int.from_bytes(npy[8:start], "little")
    header = ast.literal_eval(npy[start : min(end, _MAX_HEADER_BYTES)].decode())
    shape, order, code = tuple(header["shape"]), header["descr"][0], header["descr"][1:]
    if len(shape) > MAX_AXES or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError("not a shape")
    layout = f"{'>' if order == '>' else '<'}{math.prod(shape)}{dict(_TYPES.values())[code]}"
    values = list(struct.unpack(layout, npy[end:]))
    if values and header["fortran_order"]:
        strides = [math.prod(shape[:axis]) for axis in range(len(shape))]
        steps = [range(0, shape[axis] * stride, stride) for axis, stride in enumerate(strides)]
        values = [values[sum(offsets)] for offsets in itertools.product(*steps)]
    return shape, values
