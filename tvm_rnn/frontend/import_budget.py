"""Count the work of an import, so that a small file cannot ask for any amount of it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tvm_rnn import limits
from tvm_rnn.ir.graph import Value

T = TypeVar("T", bound=Hashable)
_INDEX_BYTES = 4  # moving a narrower constant takes no less time


@dataclass
class ImportBudget:
    operators: int = 0
    folded_bytes: int = 0

    def converted(self, results: Iterable[object] = ()) -> None:
        """Count one operator, with those of its results that are new."""
        self.operators += 1
        for result in results:
            if isinstance(result, Value) and result.is_constant:
                self.folded_bytes += result.size * max(result.array.itemsize, _INDEX_BYTES)
        limits.check_total(
            self.folded_bytes, limits.MAX_FOLDED_BYTES, "bytes to compute from its constants"
        )


def expanded_size(root: T, calls: Callable[[T], Iterable[Sequence[T]]]) -> int:
    """The operators of `root`, with those of a callee counted at each call.

    `calls` gives the callees of each operator. Of several, such as branches, the largest counts.
    """
    known: dict[tuple[T, int], int] = {}

    def size(caller: T, depth: int) -> int:
        limits.check_total(
            depth, limits.MAX_NESTING, "levels of subgraphs and functions, or one that calls itself"
        )
        if (caller, depth) not in known:
            known[caller, depth] = sum(
                1 + max(size(callee, depth + 1) for callee in callees) if callees else 1
                for callees in calls(caller)
            )
        return known[caller, depth]

    return size(root, 0)
