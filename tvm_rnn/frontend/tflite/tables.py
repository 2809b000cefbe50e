"""Read the tables of a flatbuffer by the numbers of their fields.

The generated classes take ten times as long, and an unrolled model has a table for every tensor.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

_SIGNED, _UNSIGNED, _SHORT = (struct.Struct(f"<{code}").unpack_from for code in "iIH")
_MAX_FIELDS = 32  # more than any table of the schema has


class Flatbuffer:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self._layouts: dict[int, tuple[int, ...]] = {}

    def table(self, pointer: int) -> Table:
        """The table that the offset at this position points to. That of the root is at 0."""
        position = pointer + _UNSIGNED(self.content, pointer)[0]
        vtable = position - _SIGNED(self.content, position)[0]
        if vtable not in self._layouts:
            if vtable < 0:
                raise ValueError("a table is described before the file's start")
            count = min(max(_SHORT(self.content, vtable)[0] // 2 - 2, 0), _MAX_FIELDS)
            stated = struct.unpack_from(f"<{count}H", self.content, vtable + 4)
            self._layouts[vtable] = stated + (0,) * (_MAX_FIELDS - count)
        return Table(self, position, self._layouts[vtable])


class Table:
    """A field that is left out reads as zero, empty or None."""

    __slots__ = ("_content", "_file", "offsets", "position")

    def __init__(self, file: Flatbuffer, position: int, offsets: tuple[int, ...]) -> None:
        self._file, self._content = file, file.content
        self.position = position
        self.offsets = offsets  # of each field, or 0

    def number(self, field: int, code: str) -> int:
        """`code` is as for `struct`."""
        offset = self.offsets[field]
        return struct.unpack_from(code, self._content, self.position + offset)[0] if offset else 0

    def child(self, field: int) -> Table | None:
        offset = self.offsets[field]
        return self._file.table(self.position + offset) if offset else None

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
        return map(self._file.table, self.pointers(field))

    def inline_bytes(self) -> bytes:
        """The table's own fields, without what they point to."""
        vtable = self.position - _SIGNED(self._content, self.position)[0]
        size = max(_SHORT(self._content, vtable + 2)[0], max(self.offsets) + 1)
        return self._content[self.position + 4 : self.position + size]
