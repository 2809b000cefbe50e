"""Read a TensorFlow Lite or circle flatbuffer into plain objects."""

from __future__ import annotations

import importlib
import inspect
import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.tflite.custom_options import read_custom_options
from tvm_rnn.ir.graph import Array
from tvm_rnn.ir.layout import Shape

_NUMPY_TYPES = {
    *("bool", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"),
}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    shape: Shape
    signature: Shape  # like `shape`, with -1 where the exporter left a dimension open
    dtype: str
    data: Array | None
    scales: Array
    zero_points: Array
    quantised_axis: int
    is_variable: bool
    #: Why the tensor cannot be used, such as "is sparse".
    defect: str | None


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # a builtin's, or that of the TensorFlow operator behind a custom or Flex one
    custom_code: str | None
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options: dict[str, Any]  # keyed as in the schema's accessors, such as "KeepNumDims"

    @property
    def label(self) -> str:
        """What a message calls it."""
        return self.name if self.custom_code is None else f"custom operator {self.custom_code!r}"


@dataclass(frozen=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(frozen=True)
class _Schema:
    """The generated classes of one format. circle is TensorFlow Lite with a few additions."""

    title: str
    package: str

    def __getitem__(self, name: str) -> Any:
        found = getattr(importlib.import_module(self.package), name)
        return getattr(found, name) if inspect.ismodule(found) else found


_SCHEMAS = {
    b"TFL3": _Schema("TensorFlow Lite", "tflite"),
    b"CIR0": _Schema("circle", "circle_schema.v0_10.circle"),
}


def is_tflite(content: bytes) -> bool:
    """Whether this is a .tflite or a .circle file."""
    return content[4:8] in _SCHEMAS


def read_subgraphs(content: bytes) -> list[Subgraph]:
    schema = _SCHEMAS[content[4:8]]
    try:
        model = schema["Model"].GetRootAs(content)
        names = [_operator_name(schema, code) for code in _items(model, "OperatorCodes")]
        buffers = [_buffer(buffer, content) for buffer in _items(model, "Buffers")]
        subgraphs = [_subgraph(schema, each, names, buffers) for each in _items(model, "Subgraphs")]
        if not subgraphs:
            raise ValueError("no subgraph")
    except (struct.error, ValueError, TypeError, LookupError, OverflowError) as error:
        raise TvmRnnError(
            f"the {schema.title} file is truncated or damaged. Copy or export it again."
        ) from error
    return subgraphs


@cache
def _enum_names(schema: _Schema, enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(schema[enum]).items() if not name.startswith("_")}


def _items(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(i) for i in range(getattr(table, f"{field}Length")())]


def _vector(table: Any, field: str) -> Array:
    present = table is not None and getattr(table, f"{field}Length")()
    return np.array(getattr(table, f"{field}AsNumpy")() if present else [])


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _operator_name(schema: _Schema, code: Any) -> tuple[str, str | None]:
    number = code.BuiltinCode() or code.DeprecatedBuiltinCode()  # circle's own are negative
    builtins = _enum_names(schema, "BuiltinOperator")
    name = builtins.get(number, f"builtin operator {number}")
    if name != "CUSTOM":
        return name, None
    custom_code = _text(code.CustomCode())
    operator = custom_code.removeprefix("Flex")
    return name if operator in builtins.values() else operator, custom_code


def _buffer(buffer: Any, content: bytes) -> bytes:
    if buffer.Offset() > 1:  # large models keep their data behind the flatbuffer
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset()).tobytes()
    return _vector(buffer, "Data").tobytes()


def _subgraph(
    schema: _Schema, table: Any, names: list[tuple[str, str | None]], buffers: list[bytes]
) -> Subgraph:
    tensors = dict(enumerate(_tensor(schema, each, buffers) for each in _items(table, "Tensors")))

    def pick(owner: Any, field: str) -> list[Tensor]:
        return [tensors[index] for index in _vector(owner, field).tolist()]

    def operator(op: Any) -> Operator:
        name, custom_code = names[op.OpcodeIndex()]
        return Operator(
            name,
            custom_code,
            [None if i == -1 else tensors[i] for i in _vector(op, "Inputs").tolist()],
            pick(op, "Outputs"),
            pick(op, "Intermediates"),
            _options(schema, op, custom_code),
        )

    operators = [operator(op) for op in _items(table, "Operators")]
    return Subgraph(pick(table, "Inputs"), pick(table, "Outputs"), operators)


def _tensor(schema: _Schema, table: Any, buffers: list[bytes]) -> Tensor:
    shape = tuple(_vector(table, "Shape").tolist())
    if any(length < 0 for length in shape):
        raise ValueError("negative dimension")
    dtype = _enum_names(schema, "TensorType").get(table.Type(), "unknown").lower()
    defect = None if dtype in _NUMPY_TYPES else f"has the unsupported type {dtype}"
    if table.Sparsity() is not None:
        defect = "is sparse"
    if hasattr(table, "CompressionType") and table.CompressionType():
        defect = "is compressed"
    raw = buffers[table.Buffer()] if table.Buffer() else b""
    data = None
    if raw and not defect:
        data = np.frombuffer(raw, dtype, math.prod(shape)).reshape(shape)
    quantisation = table.Quantization()
    return Tensor(
        name=_text(table.Name()),
        shape=shape,
        signature=tuple(_vector(table, "ShapeSignature").tolist()) or shape,
        dtype=dtype,
        data=data,
        scales=_vector(quantisation, "Scale"),
        zero_points=_vector(quantisation, "ZeroPoint"),
        quantised_axis=quantisation.QuantizedDimension() if quantisation else 0,
        is_variable=bool(table.IsVariable()),
        defect=defect,
    )


@cache
def _option_fields(cls: type) -> list[str]:
    getters = [name for name, item in vars(cls).items() if inspect.isfunction(item)]
    return [name for name in getters if not name.endswith(("Init", "AsNumpy", "Length", "IsNone"))]


def _options(schema: _Schema, op: Any, custom_code: str | None) -> dict[str, Any]:
    if custom_code is not None:
        return read_custom_options(custom_code, _vector(op, "CustomOptions").tobytes())
    raw = op.BuiltinOptions()
    kind = _enum_names(schema, "BuiltinOptions").get(op.BuiltinOptionsType(), "NONE")
    if raw is None or kind == "NONE":
        return {}
    cls = schema[kind]
    table = cls()
    table.Init(raw.Bytes, raw.Pos)
    return {
        field: _vector(table, field).tolist()
        if hasattr(table, f"{field}AsNumpy")
        else getattr(table, field)()
        for field in _option_fields(cls)
    }
