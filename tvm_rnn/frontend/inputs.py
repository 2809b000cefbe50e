"""Give every input of a model a fixed shape."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn import limits
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.problems import printable
from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ir.layout import Shape
from tvm_rnn.limits import check_shape


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    dtype: DType
    shape: Shape | None  # -1 where a dimension is open; None if even the rank is
    batch_axis: int | None = 0

    @property
    def is_open(self) -> bool:
        """In more than its batch size."""
        lengths = enumerate(self.shape or ())
        return self.shape is None or any(n < 0 and axis != self.batch_axis for axis, n in lengths)

    @property
    def pattern(self) -> str:
        lengths = ["N" if n < 0 else str(n) for n in self.shape or ()]
        return "[N,...]" if self.shape is None else f"[{','.join(lengths)}]"


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the inputs."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    constants: Mapping[str, ArrayLike] = field(default_factory=dict)

    def bind(self, declared: Sequence[DeclaredInput]) -> tuple[list[Value], list[str]]:
        """A value for each input, and notes on what was assumed. A constant one is no port."""
        limits.check_total(len(declared), limits.MAX_PORTS, "inputs and outputs")
        names = [each.name for each in declared]
        for flag, given in (("--input-shapes", self.shapes), ("--constant-input", self.constants)):
            for name in given:
                if name not in names:
                    raise TvmRnnError(
                        f"{flag} names {name!r}, but the inputs are {', '.join(map(repr, names))}."
                    )
        fixed = {*self.shapes, *self.constants}
        if unknown := [each for each in declared if each.is_open and each.name not in fixed]:
            wanted = (f"{printable(each.name)}:{each.pattern}" for each in unknown)
            raise TvmRnnError(
                f"dimensions are open in {', '.join(repr(each.name) for each in unknown)}. Pass "
                f'--input-shapes "{" ".join(wanted)}" '
                "with a number for each N."
            )
        notes: list[str] = []
        values = [
            self._constant(each) if each.name in self.constants else self._variable(each, notes)
            for each in declared
        ]
        return values, notes

    def _variable(self, declared: DeclaredInput, notes: list[str]) -> Value:
        shape = self._shape(declared, notes)
        try:
            return Value(shape, declared.dtype)
        except TvmRnnError as error:
            raise TvmRnnError(f"input {declared.name!r}: {error}. Use a smaller shape.") from error

    def _constant(self, declared: DeclaredInput) -> Value:
        name = declared.name
        try:
            given = np.asarray(self.constants[name])
            with np.errstate(invalid="ignore"):
                data = given.astype(declared.dtype)
            if data.dtype.kind != "f" and (data != given).any():
                raise ValueError(f"it is not exact in {declared.dtype}")
            shape = self.shapes.get(name, data.shape if declared.shape is None else declared.shape)
            padded = (1,) * (len(shape) - data.ndim) + data.shape
            shape = [padded[axis] if n < 0 else n for axis, n in enumerate(shape)]
            check_shape(shape)
            return constant(np.broadcast_to(data, shape).copy())
        except (ValueError, TypeError, OverflowError) as error:
            raise TvmRnnError(
                f"the constant for {name!r} does not fit ({error}). "
                f"Give {declared.dtype} values for the shape {declared.pattern}."
            ) from error

    def _shape(self, declared: DeclaredInput, notes: list[str]) -> Shape:
        name, shape = declared.name, declared.shape
        if name not in self.shapes:
            assert shape is not None
            if -1 in shape:
                notes.append(
                    f"input {name!r} has an open batch size; 1 is used (see --input-shapes)"
                )
            return tuple(1 if n < 0 else n for n in shape)
        given = tuple(self.shapes[name])
        shape = (-1,) * len(given) if shape is None else shape
        if len(given) != len(shape) or any(
            n < 1 or fixed not in (n, -1) for n, fixed in zip(given, shape, strict=True)
        ):
            raise TvmRnnError(
                f"input {name!r} has the shape {declared.pattern}, which {list(given)} does not "
                "fit. --input-shapes can only set the open dimensions (N)."
            )
        return given
