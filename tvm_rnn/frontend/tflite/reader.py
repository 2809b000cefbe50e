"""Read a TensorFlow Lite or circle flatbuffer into plain objects."""

import importlib
import inspect
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tvm_rnn import limits
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.problems import printable
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.custom_options import read_custom_options
from tvm_rnn.frontend.tflite.packed import Level, Sparsity, nibbles
from tvm_rnn.frontend.tflite.tables import Table
from tvm_rnn.ir.dtypes import BOOL, INT8, INT16, UINT8, UINT64, DType
from tvm_rnn.ir.graph import Array, reachable
from tvm_rnn.ir.layout import Shape
from tvm_rnn.ops import Quant

_NUMPY_TYPES = {str(each) for each in DType if each is not UINT64}
#: How the flatbuffers library and NumPy report an offset, an index or a size that is wrong.
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, OverflowError, RecursionError)
_NO_NUMBERS = np.array([])
_DEFAULT_SIGNATURE = "serving_default"

# The numbers of the fields that are read, table by table. Both schemas agree on them.
_OPERATOR_CODES, _SUBGRAPHS, _BUFFERS, _SIGNATURE_DEFS = 1, 2, 4, 7  # Model
_SIGNATURE_KEY, _SIGNATURE_SUBGRAPH = 2, 4  # SignatureDef
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS = range(4)  # SubGraph
_OPCODE, _OPTIONS_TYPE, _OPTIONS, _CUSTOM_OPTIONS = 0, 3, 4, 5  # Operator, with inputs and outputs
_BUILTIN_CODE = 3  # OperatorCode
_SHAPE, _TYPE, _BUFFER, _NAME, _QUANTISATION, _IS_VARIABLE, _SPARSITY, _SIGNATURE = range(8)
_COMPRESSION = 10  # of a Tensor, like those above, but only in circle
_SCALES, _ZERO_POINTS, _QUANTISED_AXIS = 2, 3, 6  # QuantizationParameters
_DATA, _OFFSET, _SIZE = range(3)  # Buffer
_TRAVERSAL_ORDER, _BLOCK_MAP, _DIMENSIONS = range(3)  # SparsityParameters
_IS_COMPRESSED, _DENSE_SIZE, _SEGMENTS, _INDICES = 0, 1, 3, 5  # DimensionMetadata
_INDEX_TYPES: dict[int, type[np.generic]] = {1: np.int32, 2: np.uint16, 3: np.uint8}  # by kind


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    shape: Shape
    signature: Shape  # like `shape`, with -1 where the exporter left a dimension open
    type_name: str  # may be none of ours, such as "variant"
    data: Array | None
    scales: Array
    zero_points: Array
    quantised_axis: int
    is_variable: bool
    #: Why the tensor cannot be used, such as "is compressed".
    defect: str | None
    #: What the file calls its type. A constant of int4 is read as int8.
    stored_as: str = ""

    @property
    def dtype(self) -> DType:
        if self.type_name not in _NUMPY_TYPES:
            raise TvmRnnError(f"tensor {self.name!r} {self.defect}")
        return DType.of(self.type_name)

    @property
    def quant(self) -> Quant:
        if self.dtype.is_float:
            return Quant()
        name = f"tensor {self.name!r}"
        require(self.dtype is not BOOL, f"{name} is {self.dtype}")
        require(len(self.scales), f"{name} is {self.dtype} but has no scale")
        require(len(set(self.scales)) == 1, f"{name} has a scale per channel, but is not a weight")
        scale = float(self.scales[0])
        zero_point = int(self.zero_points[0]) if len(self.zero_points) else 0
        usable = math.isfinite(scale) and (scale > 0 or (scale == 0 and self.data is not None))
        require(usable, f"{name} has the scale {scale}")
        low, high = self.dtype.limits
        require(low <= zero_point <= high, f"{name} has the zero point {zero_point}")
        return Quant(scale, zero_point)

    @property
    def is_quantised(self) -> bool:
        return bool(self.dtype in (INT8, UINT8, INT16) and len(self.scales))

    @property
    def stored_zero(self) -> int:
        return self.quant.zero_point if self.is_quantised else 0


@dataclass(eq=False, slots=True)
class Operator:
    name: str  # a builtin's, or that of the TensorFlow operator behind a custom or Flex one
    custom_code: str | None
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]  # keyed as in the schema's accessors, such as "KeepNumDims"

    @property
    def label(self) -> str:
        """What a message calls it."""
        return self.name if self.custom_code is None else f"custom operator {self.custom_code!r}"

    @property
    def title(self) -> str:
        """Its result's name, or its matrix's if only that is a path, as in a model's last layer."""
        matrices = (x for x in self.inputs if x and x.data is not None and x.data.ndim > 1)
        # A name lists all that the converter has fused.
        names = [x.name.partition(";")[0] for x in (*self.outputs[:1], *matrices)]
        return max(names, key=lambda name: "/" in name, default="")

    @property
    def callees(self) -> list[int]:
        """The numbers of the subgraphs that it runs."""
        named = (n for key, n in self.options.items() if key.endswith("SubgraphIndex"))
        return [n for n in named if isinstance(n, int)]


@dataclass(frozen=True)
class Subgraph:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(frozen=True)
class Program:
    """One signature of a file: its subgraph and those that this calls, by their numbers."""

    entry: int
    subgraphs: Mapping[int, Subgraph]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[self.entry]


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


def read_program(content: bytes, signature: str | None = None) -> Program:
    schema = _SCHEMAS[content[4:8]]
    try:
        reader = _Reader(schema, content)
        subgraphs = reader.subgraphs()
        entry = _entry(reader.signatures(), signature)
        calls = [[n for op in each.operators for n in op.callees] for each in subgraphs]
        reached = reachable([entry], lambda at: (n for n in calls[at] if 0 <= n < len(calls)))
    except _DAMAGE as error:
        raise TvmRnnError(
            f"the {schema.title} file is truncated or damaged. Copy or export it again."
        ) from error
    return Program(entry, {number: subgraphs[number] for number in sorted(reached)})


def _entry(signatures: Mapping[str, int], wanted: str | None) -> int:
    if wanted is None and len(signatures) < 2:
        return next(iter(signatures.values()), 0)
    if (name := _DEFAULT_SIGNATURE if wanted is None else wanted) in signatures:
        return signatures[name]
    if not signatures:
        raise TvmRnnError(f"--signature is {wanted!r}, but the file has no signatures. Drop it.")
    raise TvmRnnError(
        f"it has no signature {name!r}. Choose one with --signature: "
        f"{', '.join(map(printable, signatures))}."
    )


@cache
def _enum_names(schema: _Schema, enum: str) -> dict[int, str]:
    return {value: name for name, value in vars(schema[enum]).items() if not name.startswith("_")}


@cache
def _option_fields(schema: _Schema, kind: str) -> list[str]:
    getters = [name for name, item in vars(schema[kind]).items() if inspect.isfunction(item)]
    return [name for name in getters if not name.endswith(("Init", "AsNumpy", "Length", "IsNone"))]


def _check_shapes(name: str, shape: Shape, signature: Shape) -> None:
    if min(shape, default=0) < 0 or min(signature, default=0) < -1:
        raise ValueError("negative dimension")
    try:
        limits.check_shape(shape)
    except TvmRnnError as error:
        raise TvmRnnError(f"{name!r}: {error}. Export a smaller model.") from error


class _Reader:
    """Many tables may point at the same bytes, so a file's size does not bound what it holds."""

    def __init__(self, schema: _Schema, content: bytes) -> None:
        self._schema, self._content, self._model = schema, content, Table(content, 0, {})
        self._buffers = self._model.pointers(_BUFFERS)
        self._types = {n: name.lower() for n, name in _enum_names(schema, "TensorType").items()}
        self._option_kinds = _enum_names(schema, "BuiltinOptions")
        self._may_compress = hasattr(schema["Tensor"], "CompressionType")
        self._names: dict[int, tuple[str, str | None]] = {}
        self._arrays: dict[tuple[int, str, Shape, Table | None], Array | None] = {}
        self._sound_shapes: set[tuple[Shape, Shape]] = set()
        self._plain_options: dict[object, dict[str, Any]] = {}
        self._constant_bytes = self._description_bytes = 0

    def subgraphs(self) -> list[Subgraph]:
        count = len(self._model.pointers(_SUBGRAPHS))
        limits.check_total(count, limits.MAX_OPERATORS, "subgraphs")
        tables = list(self._model.children(_SUBGRAPHS))
        for field, limit, what in (
            (_OPERATORS, limits.MAX_OPERATORS, "operators"),
            (_TENSORS, limits.MAX_TENSORS, "tensors"),
        ):
            limits.check_total(sum(len(table.pointers(field)) for table in tables), limit, what)
        return [self._subgraph(table) for table in tables]

    def signatures(self) -> dict[str, int]:
        """The subgraph of each, by name."""
        count = len(self._model.pointers(_SIGNATURE_DEFS))
        limits.check_total(count, limits.MAX_OPERATORS, "signatures")
        found = {}
        for table in self._model.children(_SIGNATURE_DEFS):
            name = self._bytes(table, _SIGNATURE_KEY).decode(errors="replace")
            found[name] = table.number(_SIGNATURE_SUBGRAPH, "<I")
        return found

    def _spend(self, size: int) -> None:
        self._description_bytes += size
        if self._description_bytes > limits.MAX_DESCRIPTION_BYTES:
            raise limits.exceeded(limits.MAX_DESCRIPTION_BYTES, "bytes of names, shapes and scales")

    def _bytes(self, table: Table, field: int, item_size: int = 1) -> bytes:
        start, stop = table.span(field, item_size)
        self._spend(stop - start)
        return self._content[start:stop]

    def _integers(self, table: Table, field: int) -> tuple[int, ...]:
        return tuple(memoryview(self._bytes(table, field, 4)).cast("i"))

    def _numbers(self, table: Table | None, field: int, dtype: type[np.generic]) -> Array:
        if table is None or not table.offsets[field]:
            return _NO_NUMBERS
        return np.frombuffer(self._bytes(table, field, np.dtype(dtype).itemsize), dtype)

    def _generated(self, kind: str, table: Table) -> Any:
        """The table as an object of the schema's own class, which knows names and defaults."""
        found = self._schema[kind]()
        found.Init(self._content, table.position)
        return found

    def _operator_name(self, index: int) -> tuple[str, str | None]:
        table = self._model.follow(self._model.pointers(_OPERATOR_CODES)[index])
        code = self._generated("OperatorCode", table)
        # Writers may leave either field out. circle's own numbers are negative.
        number = table.number(_BUILTIN_CODE, "<i") or code.DeprecatedBuiltinCode()
        builtins = _enum_names(self._schema, "BuiltinOperator")
        name = builtins.get(number, f"builtin operator {number}")
        if name != "CUSTOM":
            return name, None
        custom_code = (code.CustomCode() or b"").decode(errors="replace")
        self._spend(len(custom_code))
        operator = custom_code.removeprefix("Flex")
        return name if operator in builtins.values() else operator, custom_code

    def _sparsity(self, table: Table) -> Sparsity:
        def vector(level: Table, field: int) -> Array:
            """The field before a union says which of its kinds it is."""
            dtype = _INDEX_TYPES[level.number(field - 1, "B")]
            return self._numbers(level.child(field), 0, dtype).astype(np.int64)

        order = self._integers(table, _TRAVERSAL_ORDER)
        levels = [level for _, level in zip(order, table.children(_DIMENSIONS), strict=True)]
        return Sparsity(
            order,
            self._integers(table, _BLOCK_MAP),
            [level.number(_DENSE_SIZE, "<i") for level in levels],
            [
                Level(vector(level, _SEGMENTS), vector(level, _INDICES))
                if level.number(_IS_COMPRESSED, "b")
                else Level()
                for level in levels
            ],
        )

    def _data(self, index: int, dtype: str, shape: Shape, sparsity: Table | None) -> Array | None:
        buffer = self._model.follow(self._buffers[index])
        if (start := buffer.number(_OFFSET, "<Q")) > 1:  # large models keep their data at the end
            stop = start + buffer.number(_SIZE, "<Q")
        else:
            start, stop = buffer.span(_DATA, 1)
        if start == stop and not sparsity:
            return None
        content, count = memoryview(self._content)[start:stop], math.prod(shape)

        def numbers(count: int) -> Array:
            return nibbles(content, count) if dtype == "int4" else np.ndarray(count, dtype, content)

        array = numbers(0 if sparsity else count)
        self._constant_bytes += count * array.itemsize
        limits.check_total(self._constant_bytes, limits.MAX_CONSTANT_BYTES, "bytes of constants")
        if sparsity:
            places, array = self._sparsity(sparsity).places(shape), np.zeros(count, array.dtype)
            array[places] = numbers(len(places))
        array = array.reshape(shape)
        # The copy is aligned, and its truth values are 0 or 1.
        return array.view(np.uint8).astype(bool) if array.dtype == bool else array.copy()

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = dict(enumerate(map(self._tensor, table.children(_TENSORS))))

        def pick(owner: Table, field: int) -> list[Tensor]:
            return [tensors[index] for index in self._integers(owner, field)]

        def operator(op: Table) -> Operator:
            if (index := op.number(_OPCODE, "<I")) not in self._names:
                self._names[index] = self._operator_name(index)
            name, custom_code = self._names[index]
            inputs = [None if i == -1 else tensors[i] for i in self._integers(op, _INPUTS)]
            options = self._options(op, custom_code)
            return Operator(name, custom_code, inputs, pick(op, _OUTPUTS), options)

        operators = [operator(op) for op in table.children(_OPERATORS)]
        return Subgraph(pick(table, _INPUTS), pick(table, _OUTPUTS), operators)

    def _tensor(self, table: Table) -> Tensor:
        name = self._bytes(table, _NAME).decode(errors="replace")
        shape, signature = self._integers(table, _SHAPE), self._integers(table, _SIGNATURE)
        if (shape, signature) not in self._sound_shapes:
            _check_shapes(name, shape, signature)
            self._sound_shapes.add((shape, signature))
        dtype = self._types.get(table.number(_TYPE, "b"), "unknown")
        defect = None if dtype in _NUMPY_TYPES else f"has the unsupported type {dtype}"
        if self._may_compress and table.number(_COMPRESSION, "b"):
            defect = "is compressed"

        stored = (table.number(_BUFFER, "<I"), dtype, shape, table.child(_SPARSITY))
        is_readable = not defect or (dtype == "int4" and defect != "is compressed")
        if stored[0] and is_readable and stored not in self._arrays:
            self._arrays[stored] = self._data(*stored)
        data = self._arrays.get(stored) if is_readable else None
        quantisation = table.child(_QUANTISATION)
        return Tensor(
            name=name,
            shape=shape,
            signature=signature or shape,
            type_name=dtype if data is None else str(DType.of(data.dtype)),
            data=data,
            scales=self._numbers(quantisation, _SCALES, np.float32),
            zero_points=self._numbers(quantisation, _ZERO_POINTS, np.int64),
            quantised_axis=quantisation.number(_QUANTISED_AXIS, "<i") if quantisation else 0,
            is_variable=bool(table.number(_IS_VARIABLE, "b")),
            defect=defect if data is None else None,
            stored_as=dtype,
        )

    def _options(self, op: Table, custom_code: str | None) -> dict[str, Any]:
        if custom_code is not None:
            return read_custom_options(custom_code, self._bytes(op, _CUSTOM_OPTIONS))
        table = op.child(_OPTIONS)
        kind = self._option_kinds.get(op.number(_OPTIONS_TYPE, "B"), "NONE")
        if table is None or kind == "NONE":
            return {}
        key = kind, table.offsets, table.inline_bytes()
        if key in self._plain_options:
            return self._plain_options[key]
        generated = self._generated(kind, table)
        options = {
            field: self._option(generated, field) for field in _option_fields(self._schema, kind)
        }
        self._spend(len(key[-1]))
        # Equal bytes mean equal options, unless they point to a vector or a string.
        if not any(isinstance(option, list | bytes) for option in options.values()):
            self._plain_options[key] = options
        return options

    def _option(self, generated: Any, field: str) -> Any:
        if not hasattr(generated, f"{field}AsNumpy"):
            option = getattr(generated, field)()
            self._spend(len(option) if isinstance(option, bytes) else 0)
            return option
        if not getattr(generated, f"{field}Length")():
            return []
        vector = getattr(generated, f"{field}AsNumpy")()
        self._spend(vector.nbytes)
        return vector.tolist()
