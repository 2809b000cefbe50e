"""The types of a tensor's elements."""

from __future__ import annotations

from enum import Enum
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from tvm_rnn.errors import TvmRnnError


class Range(NamedTuple):
    """The integers from `low` to `high`, with both."""

    low: int
    high: int

    @staticmethod
    def of(*numbers: int) -> Range:
        return Range(min(numbers), max(numbers))

    @staticmethod
    def signed(bits: int) -> Range:
        return Range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    @property
    def peak(self) -> int:
        return max(-self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        return dtype.limits.low <= self.low and self.high <= dtype.limits.high


class DType(Enum):
    """NumPy takes a member wherever it takes a type."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    def __str__(self) -> str:
        return str(self._value_)

    @staticmethod
    @cache  # NumPy works a type's name out anew each time, slowly
    def of(named: object) -> DType:
        """From NumPy's or TVM's type, or from its name."""
        try:
            return DType(str(named))
        except ValueError:
            message = f"tensors of type {named} are not supported. Export them as float32."
            raise TvmRnnError(message) from None

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_unsigned(self) -> bool:
        return self.dtype.kind == "u"

    @cached_property
    def is_wide(self) -> bool:
        """Whether the int32 and float32 lanes of a pass cannot hold it, or have no load for it."""
        return self.bits == 64 or self in (UINT16, UINT32, FLOAT16)

    @cached_property
    def limits(self) -> Range:
        """Of an integer. A truth value is stored as a byte, of which any but zero is true."""
        return Range.signed(self.bits) if self.dtype.kind == "i" else Range(0, 2**self.bits - 1)

    @property
    def c_type(self) -> str:
        """A float16 is held as its bits, since not every compiler has the type."""
        unusual = {BOOL: "uint8_t", FLOAT16: "uint16_t", FLOAT32: "float", FLOAT64: "double"}
        return unusual.get(self, f"{self}_t")


BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FLOAT16, FLOAT32, FLOAT64 = DType
