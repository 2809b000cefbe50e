"""The largest model that is compiled. `docs/models.md` states these figures.

They lie far above what a microcontroller can run. Each is checked before time or memory is spent on
what it bounds, so that a damaged file is refused quickly.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvm_rnn.errors import TvmRnnError

MIB = 2**20

MOST_FILE_BYTES = 128 * MIB
MOST_DESCRIPTION_BYTES = 32 * MIB  # names, shapes and scales in a TensorFlow Lite or circle file
MOST_CONSTANT_BYTES = 64 * MIB
MOST_FOLDED_BYTES = 256 * MIB  # all that is computed from constants on import
MOST_MEMORY_BYTES = 1024 * MIB  # scratch and state, whose offsets are 32 bits in the C
MOST_ELEMENTS = 2**24  # of one tensor, view or array of indices
MOST_AXES = 24  # some operators split every axis in two

MOST_PORTS = 1_000  # inputs and outputs
MOST_PORT_BYTES = 64 * MIB  # all of them together
MOST_PORT_AXES = 16

MOST_OPERATORS = 50_000  # in the file, with ONNX functions expanded
MOST_TENSORS = 200_000  # in a TensorFlow Lite or circle file
MOST_UNROLLED = 150_000  # operators, with every loop unrolled
MOST_SCHEDULED = 5_000  # operators, once repeated steps are loops again
MOST_SHARED_MATRICES = 128  # each may be a layer to roll, which rebuilds the whole graph
MOST_MOVES = 200  # rearrangements and conversions in a row, which later stages follow by recursion
MOST_NESTING = 16  # of subgraphs and functions
MOST_TRIPS = 20_000  # of a loop, times those of the loops around it
MOST_COUNTING = 10_000  # operators that find the trips of loops whose counters are not plain


class LimitError(TvmRnnError):
    """The whole model is too large, so there is no point in going on to its next operator."""


def exceeded(limit: int, what: str) -> LimitError:
    return LimitError(f"the model has more than {limit:,} {what}. Export a smaller one.")


def check_total(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise exceeded(limit, what)


def check_scheduled(count: int) -> None:
    check_total(count, MOST_SCHEDULED, "operators that are not steps of a loop")


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MOST_AXES:
        raise TvmRnnError(f"a tensor has {len(shape):,} axes; the limit is {MOST_AXES}")
    count = 1
    for length in shape:
        if length < 0:
            raise TvmRnnError(f"the shape {list(shape)} has a negative length")
        count *= int(length) or 1  # an empty tensor's other axes still become ranges and loops
    if count > MOST_ELEMENTS:
        raise TvmRnnError(
            f"a tensor of {list(map(int, shape))} is over the limit of {MOST_ELEMENTS:,} elements"
        )
