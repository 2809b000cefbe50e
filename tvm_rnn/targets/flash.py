"""How fast a board's flash is, for the compiler and the Project API servers alike.

`flashes.json` has each family of parts, under a pattern for the start of the part number. A later
row refines an earlier one. Wait states are for a supply of 2.7 V or more.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_FAMILIES = json.loads(Path(__file__).with_name("flashes.json").read_bytes())
_MAX_ROWS_IN_LINE = 32


@dataclass(frozen=True, kw_only=True)
class FlashTiming:
    """A flash behind two caches, each of which replaces its least recently used line."""

    #: The cycles that a read takes beyond one.
    wait_states: int
    #: What one read gives.
    row_bytes: int
    #: Of either cache. The rows of a line share a tag, and each is read when it is first needed.
    line_bytes: int
    code_cache_bytes: int = 0
    data_cache_bytes: int = 0
    #: The next row of code is read while one runs.
    prefetch: bool = True


def flash_timing(
    part: str | None, clock_hz: int | None, given: Mapping[str, Any]
) -> FlashTiming | None:
    """That of the part at this clock, with the fields that a board gives. None if it never waits.

    Raises ValueError where they do not describe a flash.
    """
    fields = _family(part)
    if fields.pop("mhz_per_wait_state", None) and part and clock_hz:
        fields["wait_states"] = least_wait_states(part, clock_hz)
    fields |= given
    if missing := [key for key in ("wait_states", "row_bytes") if key not in fields]:
        if given:
            raise ValueError(f"flash_timing lacks {', '.join(missing)}. Give what is missing")
        return None
    fields.setdefault("line_bytes", fields["row_bytes"])
    # JSON may spell a whole number as 4.0.
    whole: dict[str, Any] = {k: int(x) if isinstance(x, float) else x for k, x in fields.items()}
    timing = FlashTiming(**whole)
    if not timing.row_bytes <= timing.line_bytes <= _MAX_ROWS_IN_LINE * timing.row_bytes:
        raise ValueError(
            f"flash_timing has lines of {timing.line_bytes} bytes and rows of {timing.row_bytes}. "
            f"Give a line_bytes of 1 to {_MAX_ROWS_IN_LINE} rows"
        )
    for key in ("code_cache_bytes", "data_cache_bytes"):
        if getattr(timing, key) % timing.line_bytes:
            raise ValueError(
                f"flash_timing.{key} is {getattr(timing, key)}. "
                f"Give a multiple of the line's {timing.line_bytes} bytes"
            )
    return timing if timing.wait_states else None


def least_wait_states(part: str, clock_hz: int) -> int:
    """In cycles of that clock."""
    return int((clock_hz - 1) // (_family(part)["mhz_per_wait_state"] * 10**6))


def _family(part: str | None) -> dict[str, Any]:
    rows = (row for pattern, row in _FAMILIES.items() if re.match(pattern, part or ""))
    return {key: value for row in rows for key, value in row.items()}
