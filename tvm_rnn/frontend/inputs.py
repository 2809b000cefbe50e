"""Give every input of a model a fixed shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Value
from tvm_rnn.ir.layout import Shape


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    dtype: str
    shape: Shape  # -1 where a dimension is open


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the inputs."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def bind(self, declared: Sequence[DeclaredInput]) -> tuple[list[Value], list[str]]:
        """A value for each input, and notes on what was assumed."""
        names = [each.name for each in declared]
        for name in self.shapes:
            if name not in names:
                raise TvmRnnError(
                    f"--input-shapes names {name!r}, but the inputs are "
                    f"{', '.join(map(repr, names))}."
                )
        notes: list[str] = []
        return [Value(self._shape(each, notes), each.dtype) for each in declared], notes

    def _shape(self, declared: DeclaredInput, notes: list[str]) -> Shape:
        name, shape = declared.name, declared.shape
        pattern = "[" + ",".join("N" if n < 0 else str(n) for n in shape) + "]"
        if name in self.shapes:
            given = tuple(self.shapes[name])
            if len(given) != len(shape) or any(
                n < 1 or fixed not in (n, -1) for n, fixed in zip(given, shape, strict=True)
            ):
                raise TvmRnnError(
                    f"input {name!r} has the shape {pattern}, which {list(given)} does not fit. "
                    "--input-shapes can only set the open dimensions (N)."
                )
            return given
        if any(n < 0 for n in shape[1:]):
            raise TvmRnnError(
                f"input {name!r} has an open dimension. "
                f'Pass --input-shapes "{name}:{pattern}" with a number for each N.'
            )
        if shape and shape[0] < 0:
            notes.append(f"input {name!r} has an open batch size; 1 is used (see --input-shapes)")
            return (1, *shape[1:])
        return shape
