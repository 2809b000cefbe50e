"""Read an ONNX file into plain objects, without the nodes that no output needs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.graph import Array, Value, constant

_STANDARD_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 7  # before it, operators broadcast by other rules
_OTHER_FLOATS = ("float16", "bfloat16", "float64")


@dataclass(frozen=True)
class Operator:
    kind: str  # with its domain in front, unless that is the standard one
    name: str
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
    constants: dict[str, Value]
    operators: list[Operator]
    uses: Counter[str]  # how often each name is read, here or in a nested body


def parse(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except Exception as error:  # protobuf and onnx's C++ have no common class of error
        raise damaged(str(error)) from error
    if not model.graph.output:
        raise damaged("it has no outputs")
    return model


def damaged(cause: str) -> TvmRnnError:
    return TvmRnnError(f"this ONNX file is damaged ({cause}). Copy or export the model again.")


def opset_of(model: onnx.ModelProto) -> int:
    versions = [each.version for each in model.opset_import if each.domain in _STANDARD_DOMAINS]
    if not versions:
        raise damaged("it names no opset")
    require(
        versions[0] >= _OLDEST_OPSET,
        f"opset {versions[0]} is too old. Export the model with opset 11 or later.",
    )
    return int(versions[0])


def type_name(code: int) -> str:
    """NumPy's name for an ONNX element type."""
    require(code in helper.get_all_tensor_dtypes(), f"element type {code} is unknown")
    return "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name


def held_as(dtype: str) -> str:
    """Every float is computed as float32."""
    dtype = "float32" if dtype in _OTHER_FLOATS else dtype
    require(
        dtype in ("bool", "float32")
        or dtype.removeprefix("u") in ("int8", "int16", "int32", "int64"),
        f"the type {dtype} is not supported",
    )
    return dtype


def read_body(graph: onnx.GraphProto, directory: Path) -> Body:
    """`directory` is the model's, where its external data lies."""
    require(not graph.sparse_initializer, "sparse weights are not supported. Store them dense.")
    outputs = [each.name for each in graph.output]
    uses, operators = Counter(outputs), []
    for index, node in reversed(list(enumerate(graph.node))):
        if not any(uses[name] for name in node.output):
            continue
        operator = Operator(
            node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
            repr(node.name) if node.name else str(index),
            list(node.input),
            list(node.output),
            {each.name: _attribute(each, directory) for each in node.attribute},
        )
        operators.append(operator)
        uses.update(filter(None, operator.inputs))
        for body in operator.bodies:
            uses.update(body.uses)
    constants = {t.name: _tensor(t, directory) for t in graph.initializer if uses[t.name]}
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [each.name for each in graph.input if each.name not in stored]
    return Body(inputs, outputs, constants, operators[::-1], uses)


def _attribute(attribute: AttributeProto, directory: Path) -> Any:
    if attribute.type == AttributeProto.GRAPH:
        return read_body(attribute.g, directory)
    if attribute.type == AttributeProto.TENSOR:
        return _tensor(attribute.t, directory)
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    try:
        return helper.get_attribute_value(attribute)
    except ValueError as error:
        raise damaged(f"attribute {attribute.name!r} has no value") from error


def _tensor(tensor: TensorProto, directory: Path) -> Value:
    try:
        dtype = held_as(type_name(tensor.data_type))
    except TvmRnnError as error:
        raise TvmRnnError(
            f"tensor {tensor.name!r}: {error}. Export it as float32 or int8."
        ) from error
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = _external_data(tensor, directory)
            tensor = TensorProto(
                name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=raw
            )
        array: Array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise damaged(f"the data of tensor {tensor.name!r} does not fit its shape") from error
    with np.errstate(over="ignore"):
        return constant(array.astype(dtype))


def _external_data(tensor: TensorProto, directory: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location: str = entries.get("location", "")
    where = f"the data of tensor {tensor.name!r} is in {location!r}"
    try:
        path = (directory / location).resolve()
        require(
            path.is_relative_to(directory.resolve()),
            f"{where}, outside the model's directory. Save the model with its data beside it.",
        )
        require(path.is_file(), f"{where}, which is missing. Copy that file next to the model.")
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        length = int(entries.get("length", size - offset))
        require(
            0 <= offset <= offset + length <= size,
            f"{where}, which is too short. Copy that file again.",
        )
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, RuntimeError) as error:
        raise TvmRnnError(f"{where}, which cannot be read ({error}).") from error
