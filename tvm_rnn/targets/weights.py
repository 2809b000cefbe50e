"""How the weights of a matrix kernel lie in flash: their format, and their order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tvm_rnn.ir.dtypes import FLOAT32, INT8, DType
from tvm_rnn.ir.graph import Array


@dataclass(frozen=True)
class WeightFormat:
    """The numbers that a weight can be. It says nothing of the type of the input."""

    #: What tuning records call it. Formats of one name differ in `is_full_range`.
    name: str
    #: Of the matrix in the graph.
    dtype: DType
    #: The least that one weight takes in flash.
    bits: int
    #: For each weight, the nearest that it has.
    nearest: Callable[[Array], Array] = field(default=np.asarray, compare=False, repr=False)
    #: Packed weights as the kernels read them.
    encode: Callable[[Array], Array] = field(default=np.asarray, compare=False, repr=False)
    #: A format that has all of its numbers, and whose kernels therefore serve it too.
    wider: WeightFormat | None = None
    #: It has the most negative number of its integer type, which has no opposite.
    is_full_range: bool = False
    #: Unpacking it takes time, so it is only for a model that stores weights in a type of its name.
    is_packed: bool = False

    def holds(self, matrix: Array) -> bool:
        """Exactly: a format never changes a result."""
        return (
            matrix.dtype == self.dtype.dtype and self.nearest(matrix).tobytes() == matrix.tobytes()
        )

    @property
    def with_wider(self) -> list[WeightFormat]:
        return [self, *(self.wider.with_wider if self.wider else ())]


FLOAT_WEIGHTS = WeightFormat("float32", FLOAT32, 32)
INT8_WEIGHTS = WeightFormat("int8", INT8, 8, is_full_range=True)
#: Without -128, as converters write them. Two such weights can share a halfword.
SYMMETRIC_WEIGHTS = WeightFormat("int8", INT8, 8, lambda w: np.maximum(w, -127), wider=INT8_WEIGHTS)
INT4_WEIGHTS = WeightFormat(
    "int4", INT8, 4, lambda w: np.clip(w, -8, 7), wider=SYMMETRIC_WEIGHTS, is_packed=True
)
_LARGEST_HALF = float(np.finfo(np.float16).max)
HALF_WEIGHTS = WeightFormat(
    "float16",
    FLOAT32,
    16,
    nearest=lambda w: np.clip(w, -_LARGEST_HALF, _LARGEST_HALF).astype(np.float16).astype(w.dtype),
    encode=lambda w: w.astype(np.float16).view(np.uint16),
    wider=FLOAT_WEIGHTS,
    is_packed=True,
)


def round_up(n: int, multiple: int) -> int:
    return n + -n % multiple


@dataclass(frozen=True)
class Packing:
    """Weights lie in reading order: by pass, then by chunk of columns, then by row."""

    chunk: int = 1
    row_multiple: int = 1
    column_multiple: int = 1
    #: The order of the columns within a chunk, where it is not the natural one.
    column_order: tuple[int, ...] = ()
    #: Likewise within each group of so many rows.
    row_order: tuple[int, ...] = ()
    #: So many rows share each element, with 4 bits each and the first lowest.
    rows_per_element: int = 1
    #: The first so many of those are stored plus 8, which leaves them no sign.
    raised: int = 0
    #: Two rows share each halfword, as 256 * first + second.
    paired: bool = False
    #: Each weight has a halfword.
    widened: bool = False
    #: Elements that the kernel may read beyond the last weight, and multiplies by zero.
    overread: int = 0

    def padded_columns(self, columns: int) -> int:
        return round_up(columns, self.column_multiple)

    def pack(self, weights: Array, rows: int) -> Array:
        """Pack whole passes of `rows` rows each."""
        columns = self.padded_columns(weights.shape[1])
        weights = np.pad(weights, ((0, -len(weights) % rows), (0, columns - weights.shape[1])))
        if self.row_order:
            weights = weights.reshape(-1, len(self.row_order), columns)[:, self.row_order]
        if self.rows_per_element > 1:
            weights, rows = self._nibbles(weights), rows // self.rows_per_element
        if self.paired:
            weights, rows = weights[0::2].astype(np.int16) * 256 + weights[1::2], rows // 2
        passes = weights.astype(np.int16 if self.widened else weights.dtype).reshape(
            -1, rows, columns
        )
        chunks = [
            passes[:, :, start : start + self.chunk] for start in range(0, columns, self.chunk)
        ]
        if self.column_order:
            chunks = [chunk[:, :, self.column_order] for chunk in chunks]
        return np.concatenate([chunk.reshape(len(passes), -1) for chunk in chunks], 1).reshape(-1)

    def _nibbles(self, weights: Array) -> Array:
        shared = self.rows_per_element
        parts = (
            (weights[k::shared].astype(np.int32) + 8 * (k < self.raised) & 15) << 4 * k
            for k in range(shared)
        )
        return np.asarray(sum(parts)).astype(np.int8 if shared == 2 else np.uint16)
