"""The few facts that the firmware needs from a Model Library Format archive.

`tvm_rnn` loads this module under another package name, so its imports are relative.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import ProjectError

HASH_SIZE = 8
MAX_METADATA_BYTES = 8 << 20
#: Of all inputs and outputs together.
MAX_TENSOR_BYTES = 64 << 20
MAX_TENSORS = 4096
MAX_AXES = 16
_ELEMENT_BYTES = {
    "bool": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int


@dataclass(frozen=True)
class Model:
    name: str
    isa: str
    hash: bytes
    inputs: list[Tensor]
    outputs: list[Tensor]
    layer_count: int


def describe(archive: Path, unpacked: Path) -> Model:
    """The module's name and all numbers are safe to print into C; other text is not."""
    try:
        metadata = parse_metadata((unpacked / "metadata.json").read_bytes())
        ((name, module),) = metadata["modules"].items()
        if not re.fullmatch(r"[a-z0-9_]+", name):
            raise ValueError("its name is no lower-case C identifier")
        inputs, outputs = read_tensors(module)
        return Model(
            name=name,
            isa=str(module.get("isa", "portable")),
            hash=hashlib.sha256(archive.read_bytes()).digest()[:HASH_SIZE],
            inputs=inputs,
            outputs=outputs,
            layer_count=len(module.get("layers", [])),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ProjectError(
            f"{archive} has no metadata.json that describes one tvm-rnn module"
            + (f" ({error})" if isinstance(error, ValueError) else "")
            + ". Make the archive with the `tvmc compile` of tvm-rnn."
        ) from error


def parse_metadata(content: bytes) -> Any:
    if len(content) > MAX_METADATA_BYTES:
        raise ValueError(f"it is over the limit of {MAX_METADATA_BYTES >> 20} MiB")
    return json.loads(content)


def read_tensors(module: dict[str, Any]) -> tuple[list[Tensor], list[Tensor]]:
    """A module's inputs and outputs. Raises ValueError, KeyError or TypeError if unusable."""
    if not module["outputs"] or len(module["inputs"]) + len(module["outputs"]) > MAX_TENSORS:
        raise ValueError(f"it has no output, or more than {MAX_TENSORS:,} inputs and outputs")
    inputs, outputs = ([_tensor(entry) for entry in module[key]] for key in ("inputs", "outputs"))
    # An axis of length 0 must not hide the others, which NumPy would still count.
    extents = (
        math.prod(filter(None, tensor.shape)) * _ELEMENT_BYTES[tensor.dtype]
        for tensor in inputs + outputs
    )
    if sum(extents) > MAX_TENSOR_BYTES:
        raise ValueError(f"inputs and outputs are over the limit of {MAX_TENSOR_BYTES >> 20} MiB")
    return inputs, outputs


def _tensor(entry: dict[str, Any]) -> Tensor:
    name, dtype, shape = str(entry["name"]), str(entry["dtype"]), tuple(entry["shape"])
    if dtype not in _ELEMENT_BYTES:
        raise ValueError(f"tensor {name!r} is of type {dtype[:20]!r}")
    if len(shape) > MAX_AXES or not all(type(n) is int and 0 <= n < 1 << 31 for n in shape):
        raise ValueError(f"tensor {name!r} has an unusable shape")
    size = math.prod(shape) * _ELEMENT_BYTES[dtype]
    if size != entry["size"]:
        raise ValueError(f"the size of tensor {name!r} does not fit its shape and type")
    return Tensor(name, dtype, shape, size)
