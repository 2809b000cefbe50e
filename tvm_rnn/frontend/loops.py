"""What a loop will do, found far more cheaply than by unrolling it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import numpy as np

from tvm_rnn.frontend.import_budget import SAMPLED_TRIPS, ImportBudget
from tvm_rnn.ir.dtypes import INT64
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.limits import MAX_TRIPS

#: From the trip's number and the counters, to the condition for another trip and the next counters.
Trip = Callable[[Value, list[Any]], tuple[Any, list[Any]]]


def count_trips(
    budget: ImportBudget,
    trip: Trip,
    counters: list[Any],
    *,
    holds: Callable[[Any], bool],
    is_elementwise: Callable[[list[int]], bool],
    most: int = MAX_TRIPS + 1,
) -> int:
    """Of a loop that makes from one to `most` trips. The counters are all that decides them.

    `is_elementwise` is given the positions of the counters that move. It tells whether `trip`
    computes each element from the same element of those, and of the trip's number.
    """
    most = min(most, MAX_TRIPS + 1)
    with budget.dry_run() as forgive:
        for number in range(most - 1):
            condition, later = trip(constant(number, INT64), counters)
            if not holds(condition):
                if not number:
                    forgive()
                return number + 1
            if not number:
                moving = [k for k, x in enumerate(counters) if x is not later[k]]
                if is_elementwise(moving) and (trips := _at_once(trip, counters, later, most)):
                    forgive()
                    return trips
            budget.allow_trips(number + 2)
            counters = later
    return most


def _is_number(item: object) -> TypeGuard[Value]:
    return isinstance(item, Value) and item.is_constant and item.size == 1


def _at_once(trip: Trip, first: Sequence[Any], second: Sequence[Any], most: int) -> int:
    """Guess that each counter keeps its stride, and check that for all trips in one go."""
    numbers, guesses = np.arange(most + 1), {}
    for k, (a, b) in enumerate(zip(first, second, strict=True)):
        if a is b:
            continue
        if not (_is_number(a) and _is_number(b)):
            return 0
        start, stride = a.array.reshape(()), np.diff([a.array.flat[0], b.array.flat[0]])
        steps = numbers if start.dtype.kind == "f" else numbers.astype(a.dtype)
        guesses[k] = (start + steps * stride).astype(a.dtype)
    counters = [constant(guesses[k][:-1]) if k in guesses else x for k, x in enumerate(first)]
    condition, later = trip(constant(numbers[:-1], INT64), counters)
    going = np.broadcast_to(condition.array.reshape(-1), most).astype(bool)
    trips = most if going.all() else int(going.argmin()) + 1
    is_right = all(
        (x.array.reshape(-1) == guesses[k][1:])[:trips].all() if k in guesses else x is first[k]
        for k, x in enumerate(later)
    )
    return trips if is_right else 0


def skip_loop(
    budget: ImportBudget, trips: int, states: list[Any], trip: Callable[[int, list[Any]], list[Any]]
) -> tuple[list[Any], list[Any]]:
    """Stand-ins for the final states, from the first trips; and what else one trip gives."""
    history, count = [states], len(states)

    def advance(number: int) -> list[Any]:
        results = trip(number, history[-1])
        history.append(results[:count])
        return results[count:]

    rows = budget.sample(trips, advance)[-1]
    remaining = trips - SAMPLED_TRIPS
    return [_carried_on(each, remaining) for each in zip(*history, strict=True)], rows


def _carried_on(states: Sequence[Any], trips: int) -> Any:
    """A state after further trips, if its size or its number grows steadily."""

    def grown(a: int, b: int, c: int) -> int:
        return c + (c - b) * trips if b - a == c - b else c

    first, second, third = states
    if all(isinstance(x, list) for x in states):
        return third[-1:] * grown(*map(len, states))
    if third is second or not all(isinstance(x, Value) for x in states):
        return third
    if all(_is_number(x) and x.array.dtype.kind == "i" for x in states):
        a, b, c = (x.array.item() for x in states)
        if b - a == c - b and abs(grown(a, b, c)) <= np.iinfo(third.dtype).max:
            return constant(np.full(third.shape, grown(a, b, c), third.dtype))
    if len({len(x.shape) for x in states}) > 1:
        return Value(third.shape, third.dtype)
    return Value(tuple(map(grown, first.shape, second.shape, third.shape)), third.dtype)
