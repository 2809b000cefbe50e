"""Read the tables of a flatbuffer by the numbers of their fields.

The generated classes take ten times as long, and an unrolled model has a table for every tensor.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

_SIGNED, _UNSIGNED, _SHORT = (struct.Struct(f"<{code}").unpack_from for code in "iIH")
_MAX_FIELDS = 32  # more than any table of the schema has


class Table:
    """A field that is left out reads as zero, empty or None."""

    __slots__ = ("_content", "_layouts", "offsets", "position")

    def __init__(self, content: bytes, pointer: int, layouts: dict[int, tuple[int, ...]]) -> None:
        """`pointer` is where its offset lies: 0 for the root. A file's tables share `layouts`."""
        self._content, self._layouts = content, layouts
        self.position: int = pointer + _UNSIGNED(content, pointer)[0]
        vtable = self.position - _SIGNED(content, self.position)[0]
        if vtable not in layouts:
            if vtable < 0:
                raise ValueError("a table is described before the file's start")
            count = min(max(_SHORT(content, vtable)[0] // 2 - 2, 0), _MAX_FIELDS)
            stated = struct.unpack_from(f"<{count}H", content, vtable + 4)
            layouts[vtable] = stated + (0,) * (_MAX_FIELDS - count)
        self.offsets = layouts[vtable]  # of each field, or 0

    def follow(self, pointer: int) -> Table:
        return Table(self._content, pointer, self._layouts)

    def number(self, field: int, code: str) -> int:
        """`code` is as for `struct`."""
        offset = self.offsets[field]
        return struct.unpack_from(code, self._content, self.position + offset)[0] if offset else 0

    def child(self, field: int) -> Table | None:
        offset = self.offsets[field]
        return self.follow(self.position + offset) if offset else None

    def span(self, field: int, item_size: int) -> tuple[int, int]:
        """Where the items of a vector or a string start and stop."""
        if not (offset := self.offsets[field]):
            return 0, 0
        pointer = self.position + offset
        start = pointer + _UNSIGNED(self._content, pointer)[0] + 4
        stop = start + _UNSIGNED(self._content, start - 4)[0] * item_size
        if stop > len(self._content):
            raise ValueError("a vector ends beyond the file")
        return start, stop

    def pointers(self, field: int) -> range:
        """The positions of the offsets in a vector of tables."""
        return range(*self.span(field, 4), 4)

    def children(self, field: int) -> Iterator[Table]:
        return map(self.follow, self.pointers(field))

    def inline_bytes(self) -> bytes:
        """The table's own fields, without what they point to."""
        vtable = self.position - _SIGNED(self._content, self.position)[0]
        size = max(_SHORT(self._content, vtable + 2)[0], max(self.offsets) + 1)
        return self._content[self.position + 4 : self.position + size]
