"""A tensor of the old graph, from which each user takes the form or format that suits it.

Nothing is made until it is asked for, so a tensor that only a matrix reads exists only in 8 bits.
One that is not float32 is only ever taken as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tvm_rnn.ir.cell import Role
from tvm_rnn.ir.graph import Array, Layer, Node, Value
from tvm_rnn.ops import label
from tvm_rnn.passes.quantise import saturation
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.formats import FLOAT, Format, Kind, Span, Stored

#: An operator that only chooses among the elements of its operands, in any format.
Move = Callable[..., Value]

#: Between element-wise operators, a larger tensor than this waits in 16 bits instead of 32.
_MAX_WIDE = 1024


class Tensor:
    #: The kind in which element-wise operators take it from memory.
    natural = Kind.WIDE
    layer: Layer | None = None
    role: Role | None = None

    def __init__(self, span: Span, title: str, native: Stored | None = None) -> None:
        """`native` exists whether or not anyone asks: a port, or the result of a float operator."""
        self.span, self.title, self.native = span, title, native
        self._stored: dict[Kind, Stored] = {}
        self._made: dict[Format, Value] = {}
        self._normalised: Tensor | None = None

    def form(self) -> Affine:
        return self.settled()

    def stored(self, kind: Kind) -> Stored:
        """In a format of its own choice."""
        if self.native and self.native.format.dtype == kind.dtype:
            return self.native
        if kind not in self._stored:
            self._stored[kind] = self._store(kind)
        return self._stored[kind]

    def stored_as(self, target: Format) -> Stored:
        return Stored(self.at(target), target)

    def at(self, target: Format) -> Value:
        if self.native and self.native.format == target:
            return self.native.value
        if target not in self._made:
            self._made[target] = self._make(target)
        return self._made[target]

    def settled(self) -> Affine:
        """As a single term with no limits."""
        return Affine.of(self.native or self.stored(self.natural))

    def normalised(self, centre: Array, radius: Array) -> Tensor:
        """`(x - centre) / radius`, made once for all the gates that read it."""
        form = (self.form() + Affine.constant(-centre)) * (1 / radius)
        self._normalised = self._normalised or Computed(Span(-1, 1), self.title, form, None)
        return self._normalised

    def _store(self, kind: Kind) -> Stored:
        possible = math.inf if self.native else self.form().reach
        return self.stored_as(Format.choose(kind, self.span, possible))

    def _make(self, target: Format) -> Value:
        form = self.form()
        stored = form.at(target)
        saturation.mark(stored, form, target, self.title)
        return label(stored, self.layer, self.role)


class Computed(Tensor):
    def __init__(
        self,
        span: Span,
        title: str,
        form: Affine,
        node: Node | None,
        formats: Mapping[Kind, Format] | None = None,
    ) -> None:
        """`formats` are those of the state that it updates, which serve its other users too."""
        super().__init__(span, title)
        self._form, self._formats = form, formats
        self.layer, self.role = (node.layer, node.role) if node else (None, None)
        self.natural = Kind.WIDE if math.prod(form.shape) <= _MAX_WIDE else Kind.INT16
        for term in form.terms:
            label(term.value, self.layer, self.role)

    def form(self) -> Affine:
        return self._form

    def _store(self, kind: Kind) -> Stored:
        return self.stored_as(self._formats[kind]) if self._formats else super()._store(kind)


class Constant(Tensor):
    def __init__(self, value: Value) -> None:
        super().__init__(Span.of(value.array), "a constant")
        self._value = value
        self.natural = Kind.WIDE if value.size <= _MAX_WIDE else Kind.INT16

    def form(self) -> Affine:
        return self.settled() if self._value.is_stepwise else Affine.constant(self._value.array)

    def _store(self, kind: Kind) -> Stored:
        return self.stored_as(Format.choose(kind, self.span, self.span.peak))

    def _make(self, target: Format) -> Value:
        if target == FLOAT:
            return self._value
        return Value(self._value.shape, target.dtype, data=target.encode(self._value.array))


class Carried(Tensor):
    """A state or a loop's result. It exists in every kind, until the unused ones are pruned."""

    def __init__(self, span: Span, copies: Mapping[Kind, Stored], natural: Kind) -> None:
        super().__init__(span, "state")
        self.natural = natural
        self._stored.update(copies)
        self._made.update({copy.format: copy.value for copy in copies.values()})


class Moved(Tensor):
    """Some elements of another tensor, in whichever format that one has."""

    def __init__(self, span: Span, source: Tensor, move: Move, whole: bool) -> None:
        super().__init__(span, source.title)
        self._source, self._move, self._whole = source, move, whole
        self.natural = source.natural

    def form(self) -> Affine:
        return Affine.of(self.moved_native() or self.stored(self.natural))

    def moved_native(self) -> Stored | None:
        native = self._source.native
        return native and replace(native, value=self._move(native.value))

    def _store(self, kind: Kind) -> Stored:
        stored = self._source.stored(kind)
        return replace(stored, value=self._move(stored.value))

    def _make(self, target: Format) -> Value:
        if self._whole:
            return self._move(self._source.at(target))
        own = self.stored(next(kind for kind in Kind if kind.dtype == target.dtype))
        return own.value if own.format == target else super()._make(target)


class Joined(Tensor):
    """The elements of several tensors, which must then share a format."""

    def __init__(self, span: Span, parts: Sequence[Tensor], join: Move) -> None:
        super().__init__(span, parts[0].title)
        self._parts, self._join = parts, join
        is_wide = all(part.natural is Kind.WIDE for part in parts if not isinstance(part, Constant))
        self.natural = Kind.WIDE if is_wide else Kind.INT16

    def _store(self, kind: Kind) -> Stored:
        # Updating a carried tensor in its own format spares converting all of it.
        for part in self._parts:
            if isinstance(part, Carried) and part.span | self.span == part.span:
                return self.stored_as(part.stored(kind).format)
        return self.stored_as(Format.choose(kind, self.span))

    def _make(self, target: Format) -> Value:
        return self._join(*[part.at(target) for part in self._parts])
