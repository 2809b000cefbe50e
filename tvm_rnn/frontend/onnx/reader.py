"""Read an ONNX file into plain objects, without the nodes that no output needs."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tvm_rnn import limits
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.import_budget import expanded_size
from tvm_rnn.frontend.onnx.deferred import FourBit, tensor_of
from tvm_rnn.frontend.onnx.order import in_running_order
from tvm_rnn.frontend.problems import printable
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, INT8, DType
from tvm_rnn.ir.graph import Array, Value, constant

_STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7  # before it, operators broadcast by other rules
#: ONNX has no magic number, but most files start with the tag of their `ir_version` field.
_USUAL_START = b"\x08"
SHORT_FLOATS = ("float16", "bfloat16")
FOUR_BITS = ("int4", "uint4")


@dataclass(frozen=True)
class Operator:
    kind: str  # with its domain in front, unless that is the standard one
    name: str
    title: str  # its own name, or else that of a result
    inputs: list[str]  # "" where an optional one is left out
    outputs: list[str]
    attributes: dict[str, Any]

    @property
    def bodies(self) -> list[Body]:
        return [each for each in self.attributes.values() if isinstance(each, Body)]


@dataclass(frozen=True)
class Body:
    """The model's graph, or that of a loop or a branch."""

    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Value | FourBit]
    operators: list[Operator]
    uses: Counter[str]  # how often each name is read, here or in a nested body


def parse(content: bytes) -> onnx.ModelProto | None:
    """The model with its functions expanded, or None if this is not an ONNX file at all."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        if not content.startswith(_USUAL_START):
            return None
        raise damaged("it is cut short, garbled or nested too deeply") from error
    if not model.graph.output:
        if not content.startswith(_USUAL_START):
            return None
        raise damaged("it has no outputs")
    _check_size(model)
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except Exception as error:  # onnx's C++ has no common class of error
            raise damaged(str(error)) from error
    _mend_ports(model.graph)
    return model


def _check_size(model: onnx.ModelProto) -> None:
    """Of the model as it will be: a function that calls the next twice doubles it."""
    functions: dict[object, Any] = {(f.domain, f.name, f.overload): f for f in model.functions}
    written = len(functions) + sum(len(each.node) for each in (model.graph, *functions.values()))
    limits.check_total(written, limits.MAX_OPERATORS, "operators")

    def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        pending = [(nodes, 0)]
        while pending:
            nodes, depth = pending.pop()
            limits.check_total(depth, limits.MAX_NESTING, "levels of subgraphs and functions")
            for node in nodes:
                yield node
                pending += [(a.g.node, depth + 1) for a in node.attribute[:] if a.HasField("g")]

    def callees(key: object) -> Iterator[list[object]]:
        for count, node in enumerate(all_nodes(functions.get(key, model.graph).node), 1):
            limits.check_total(count, limits.MAX_OPERATORS, "operators")
            callee = (node.domain, node.op_type, node.overload) if functions else None
            yield [callee] if callee in functions else []

    limits.check_total(expanded_size(None, callees), limits.MAX_OPERATORS, "operators")
    largest = max((function.ByteSize() for function in functions.values()), default=0)
    if largest:
        copies = expanded_size(None, lambda key: filter(None, callees(key)))
        limits.check_total(copies * largest, limits.MAX_FILE_BYTES, "bytes in its functions")


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8. Escapes keep such names distinct."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _mend_ports(graph: onnx.GraphProto) -> None:
    for port in (*graph.input, *graph.output):
        port.name = _text(port.name)
        for dim in port.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = _text(dim.dim_param)


def damaged(cause: str) -> TvmRnnError:
    return TvmRnnError(
        f"this ONNX file is damaged ({printable(cause)}). Copy or export the model again."
    )


def opset_of(model: onnx.ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS]
    if not versions:
        raise damaged("it names no opset")
    require(
        versions[0] >= _OLDEST_OPSET,
        f"opset {versions[0]} is too old. Export the model with opset 11 or later.",
    )
    return int(versions[0])


@cache
def type_name(code: int) -> str:
    """NumPy's name for an ONNX element type."""
    require(code in helper.get_all_tensor_dtypes(), f"element type {code} is unknown")
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


@cache
def held_as(name: str) -> DType:
    """Short floats are computed in float32, as ONNX Runtime does."""
    require(name in (*SHORT_FLOATS, *map(str, DType)), f"the type {name} is not supported")
    return FLOAT32 if name in SHORT_FLOATS else DType.of(name)


class Storage:
    """Reads tensors, and counts their bytes first: many may share one stretch of external data."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory  # the model's, where its external data lies
        self._bytes = 0
        #: The types of the matrices so far.
        self.weight_types: set[str] = set()

    def _reserve(self, tensor: TensorProto, shape: Sequence[int]) -> DType:
        """Room for so many numbers of its type. Gives the type that will hold them."""
        try:
            limits.check_shape(shape)
        except TvmRnnError as error:
            raise TvmRnnError(f"{tensor.name!r}: {error}. Export a smaller model.") from error
        try:
            name = type_name(tensor.data_type)
            dtype = INT8 if name in FOUR_BITS else held_as(name)
        except TvmRnnError as error:
            raise TvmRnnError(
                f"tensor {tensor.name!r}: {error}. Export it as float32 or int8."
            ) from error
        self._bytes += math.prod(shape) * dtype.itemsize
        limits.check_total(self._bytes, limits.MAX_CONSTANT_BYTES, "bytes of constants")
        if len(shape) > 1:
            self.weight_types.add("int4" if name in FOUR_BITS else name)
        return dtype

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Value:
        """Each value has its index in the flat tensor, or one for each axis."""
        shape, dtype = sparse.dims[:], self._reserve(sparse.values, sparse.dims[:])
        values, indices = (tensor_of(self.read(x)).array for x in (sparse.values, sparse.indices))
        dense = np.zeros(shape, dtype)
        try:
            axes = (tuple(indices.T), shape) if indices.ndim == 2 else ((indices,), [dense.size])
            places = np.ravel_multi_index(*axes)
            dense.reshape(-1)[places] = values.reshape(places.shape)
        except (ValueError, TypeError) as error:
            raise damaged(f"the indices of tensor {sparse.values.name!r} do not fit it") from error
        return constant(dense)

    def read(self, tensor: TensorProto) -> Value | FourBit:
        shape = tensor.dims[:]
        dtype, count = self._reserve(tensor, shape), math.prod(shape)
        name = type_name(tensor.data_type)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                size = count * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
                size = (count + 1) // 2 if name in FOUR_BITS else size
                raw = _external_data(tensor, self._directory, size)
                tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=raw)
            array: Array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise damaged(f"the data of tensor {tensor.name!r} does not fit its shape") from error
        if name in FOUR_BITS:
            return FourBit.of(array.astype(dtype), name == "uint4")
        # A byte of the file that is not 0 or 1 must not stay in a truth value.
        return constant((array.view(np.uint8) if dtype is BOOL else array).astype(dtype))


def read_body(graph: onnx.GraphProto, storage: Storage) -> Body:
    outputs = [_text(each.name) for each in graph.output]
    uses, operators = Counter(outputs), []
    for index, node in reversed(in_running_order(graph)):
        results = [*map(_text, node.output[:])]
        if uses.keys().isdisjoint(results):
            continue
        kind, domain, name = _text(node.op_type), _text(node.domain), _text(node.name)
        operator = Operator(
            kind if domain in _STANDARD_DOMAINS else f"{domain}.{kind}",
            repr(name) if name else str(index),
            name or next(filter(None, results), ""),
            [*map(_text, node.input[:])],
            results,
            {_text(each.name): _attribute(each, storage) for each in node.attribute[:]},
        )
        operators.append(operator)
        uses.update(filter(None, operator.inputs))
        for body in operator.bodies:
            uses.update(body.uses)
    stored = {_text(tensor.name): tensor for tensor in graph.initializer}
    constants = {name: storage.read(tensor) for name, tensor in stored.items() if name in uses}
    sparse = {_text(tensor.values.name): tensor for tensor in graph.sparse_initializer}
    constants |= {name: storage.read_sparse(x) for name, x in sparse.items() if name in uses}
    names = (_text(each.name) for each in graph.input)
    inputs = [name for name in names if name not in stored and name not in sparse]
    if len(set(inputs)) < len(inputs):
        raise damaged("two inputs have the same name")
    return Body(inputs, outputs, constants, operators[::-1], uses)


def _attribute(attribute: AttributeProto, storage: Storage) -> Any:
    if attribute.type == AttributeProto.GRAPH:
        return read_body(attribute.g, storage)
    if attribute.type == AttributeProto.TENSOR:
        return storage.read(attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return storage.read_sparse(attribute.sparse_tensor)
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    try:
        return helper.get_attribute_value(attribute)
    except ValueError as error:
        raise damaged(f"attribute {attribute.name!r} has no value") from error


def _external_data(tensor: TensorProto, directory: Path, length: int) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = os.fsdecode(entries.get("location", ""))
    where = f"the data of tensor {tensor.name!r} is in {location!r}"
    offset = int(entries.get("offset", 0))
    if int(entries.get("length", length)) != length:
        raise damaged(f"the data of tensor {tensor.name!r} does not fit its shape")
    try:
        path = (directory / location).resolve()
        require(
            path.is_relative_to(directory.resolve()),
            f"{where}, outside the model's directory. Save the model with its data beside it.",
        )
        require(path.is_file(), f"{where}, which is missing. Copy that file next to the model.")
        require(
            0 <= offset <= path.stat().st_size - length,
            f"{where}, which is too short. Copy that file again.",
        )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, RuntimeError, ValueError) as error:
        raise TvmRnnError(f"{where}, which cannot be read ({printable(str(error))}).") from error
