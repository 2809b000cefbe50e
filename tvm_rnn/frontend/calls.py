"""Measure subgraphs and functions that call each other, without expanding them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tvm_rnn import limits

T = TypeVar("T", bound=Hashable)


def expanded_size(root: T, calls: Callable[[T], Iterable[Sequence[T]]]) -> int:
    """The operators of `root`, with those of a callee counted at each call.

    `calls` gives the callees of each operator. Of several, such as branches, the largest counts.
    """
    known: dict[tuple[T, int], int] = {}

    def size(caller: T, depth: int) -> int:
        limits.check_total(
            depth,
            limits.MAX_NESTING,
            "levels of subgraphs and functions, or one that calls itself",
        )
        if (caller, depth) not in known:
            known[caller, depth] = sum(
                1 + max(size(callee, depth + 1) for callee in callees) if callees else 1
                for callees in calls(caller)
            )
        return known[caller, depth]

    return size(root, 0)
