"""The largest model that is compiled. `docs/models.md` states these figures.

They lie far above what a microcontroller can run. Each is checked before time or memory is spent on
what it bounds, so that a damaged file is refused quickly.
"""

from collections.abc import Sequence

from tvm_rnn.errors import TvmRnnError

MIB = 2**20

MAX_FILE_BYTES = 128 * MIB
MAX_DESCRIPTION_BYTES = 32 * MIB  # names, shapes and scales in a TensorFlow Lite or circle file
MAX_CONSTANT_BYTES = 64 * MIB
MAX_FOLDED_BYTES = 256 * MIB  # all that is computed from constants on import
MAX_MEMORY_BYTES = 1024 * MIB  # scratch and state, whose offsets are 32 bits in the C
MAX_ELEMENTS = 2**24  # of one tensor, view or array of indices
MAX_AXES = 24  # some operators split every axis in two

MAX_PORTS = 1_000  # inputs and outputs
MAX_PORT_BYTES = 64 * MIB  # all of them together
MAX_PORT_AXES = 16

MAX_OPERATORS = 50_000  # in the file, with ONNX functions expanded
MAX_TENSORS = 200_000  # in a TensorFlow Lite or circle file
MAX_UNROLLED = 150_000  # operators, with calls expanded and loops that are no scans unrolled
MAX_SCHEDULED = 5_000  # operators, once repeated steps are loops again
MAX_SHARED_MATRICES = 128  # each may be a layer to roll, which rebuilds the whole graph
MAX_MOVES = 200  # rearrangements and conversions in a row, which later stages follow by recursion
MAX_NESTING = 16  # of subgraphs and functions
MAX_TRIPS = 1_000_000  # of a loop
MAX_LIST_ITEMS = 20_000  # in a list of tensors


class LimitError(TvmRnnError):
    """The whole model is too large, so there is no point in going on to its next operator."""


def exceeded(limit: int, what: str) -> LimitError:
    return LimitError(f"the model has more than {limit:,} {what}. Export a smaller one.")


def check_total(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise exceeded(limit, what)


def check_scheduled(count: int) -> None:
    check_total(count, MAX_SCHEDULED, "operators that are not steps of a loop")


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_AXES:
        raise TvmRnnError(f"a tensor has {len(shape):,} axes; the limit is {MAX_AXES}")
    count = 1
    for length in shape:
        if length < 0:
            raise TvmRnnError(f"the shape {list(shape)} has a negative length")
        count *= int(length) or 1  # an empty tensor's other axes still become ranges and loops
    if count > MAX_ELEMENTS:
        raise TvmRnnError(
            f"a tensor of {list(map(int, shape))} is over the limit of {MAX_ELEMENTS:,} elements"
        )
