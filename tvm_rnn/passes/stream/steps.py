"""Merge the operations of an unrolled layer, one for each step, into one with a frame for each.

Merging is a guess, and needs no proof: `History.read` checks every frame of every operand. So a
first step that the exporter has simplified merges as far as it goes, and the rest stays beside it.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import reachable
from tvm_rnn.ir.layout import Indices
from tvm_rnn.passes.stream.operation import Operand, Operation, Output
from tvm_rnn.passes.stream.timeline import TIMELESS, Timeline, sources_of


def merge_steps(
    operations: Sequence[Operation], outputs: Iterable[Output], timeline: Timeline
) -> list[Operation]:
    """A merged operation takes the place of its last step."""
    links = _Links([each for each in operations if each.key], timeline)
    links.follow_recurrences()
    sequences = [x for each in operations if len(each.times) > 1 for x in each.operands]
    for operand in [*sequences, *(y.operand for y in outputs if len(y.times) > 1)]:
        links.follow_sequence(operand.numbers)
    links.add_first_steps()

    runs = []
    for last in operations:
        if last not in links.later:
            steps = [last]
            while steps[-1] in links.earlier:
                steps.append(links.earlier[steps[-1]])
            runs.append(steps[::-1])
            if len(steps) > 1:
                timeline.merge([step.results[0] for step in runs[-1]])
    return [_merged(steps, timeline) if len(steps) > 1 else steps[0] for steps in runs]


def _merged(steps: list[Operation], timeline: Timeline) -> Operation:
    last, rows = steps[-1], [step.operands for step in steps]
    if _commutes(last):  # exporters put a constant last, also where it is an initial state
        usual = [_identity(x.numbers, timeline) for x in last.operands]

        def agreement(operands: list[Operand]) -> int:
            found = (_identity(x.numbers, timeline) for x in operands)
            return sum(map(np.array_equal, found, usual))

        rows = [max(row, row[::-1], key=agreement) for row in rows]
    operands = [
        replace(each[-1], numbers=np.concatenate([x.numbers for x in each]))
        for each in zip(*rows, strict=True)
    ]
    return replace(last, operands=operands, times=np.concatenate([step.times for step in steps]))


def _commutes(operation: Operation) -> bool:
    return operation.node.op.is_commutative and not operation.node.op.is_quantised


def _identity(numbers: Indices, timeline: Timeline) -> Indices:
    """What is the same in every step that reads the same."""
    return np.stack([timeline.owners(numbers), timeline.slots(numbers)])


class _Links:
    """Each operation of one frame, with the one that does the same a step earlier or later."""

    def __init__(self, operations: Sequence[Operation], timeline: Timeline) -> None:
        self.earlier: dict[Operation, Operation] = {}
        self.later: dict[Operation, Operation] = {}
        self._operations, self._timeline = operations, timeline
        self._makers = {each.results[0]: each for each in operations}
        self._time = {each: int(each.times[0]) for each in operations}
        self._inputs = {
            each: [self._makers_of(x.numbers) for x in each.operands] for each in operations
        }
        self._signature = self._signatures()
        #: The operations of each signature, by time.
        self._alike: dict[int, dict[int, list[Operation]]] = defaultdict(lambda: defaultdict(list))
        for each in operations:
            self._alike[self._signature[each]][self._time[each]].append(each)

    def follow_recurrences(self) -> None:
        """Start from each operation that depends on an earlier one just like itself."""
        for each in reversed(self._operations):
            if each not in self.earlier:
                alike = self._alike[self._signature[each]]
                if times := [time for time in alike if time < self._time[each]]:
                    twins = alike[max(times)]
                    ancestors = self._ancestors(each, since=max(times))
                    if twin := next((x for x in ancestors if x in twins), None):
                        self._link(each, twin)

    def follow_sequence(self, numbers: Indices) -> None:
        """Start from the operations whose results are read as a sequence."""
        by_time: dict[int, list[Operation]] = defaultdict(list)
        for each in self._makers_of(numbers):
            by_time[self._time[each]].append(each)
        for later, earlier in itertools.pairwise(sorted(by_time, reverse=True)):
            for pair in zip(by_time[later], by_time[earlier], strict=False):
                self._link(*pair)

    def add_first_steps(self) -> None:
        """Go on where a first step does the same as the second, but uses the result otherwise."""
        # A product is known by its matrix, whatever became of the operators in front of it.
        products = {
            (x.key, self._time[x]): x for x in self._operations if isinstance(x.node.op, ops.Dense)
        }
        for each in reversed(self._operations):
            if each in self.later and each not in self.earlier:
                time = 2 * self._time[each] - self._time[self.later[each]]
                twins = self._alike[self._signature[each]].get(time, [])
                for twin in filter(None, (*twins, products.get((each.key, time)))):
                    self._link(each, twin)

    def _makers_of(self, numbers: Indices) -> list[Operation]:
        sources, first = np.unique(sources_of(numbers), return_index=True)
        in_order = sources[np.argsort(first)].tolist()
        return [self._makers[source] for source in in_order if source in self._makers]

    def _ancestors(self, operation: Operation, since: int) -> list[Operation]:
        def makers(each: Operation) -> Iterable[Operation]:
            return (x for x in itertools.chain(*self._inputs[each]) if self._time[x] >= since)

        return reachable(makers(operation), makers)

    def _signatures(self) -> dict[Operation, int]:
        """Equal for operations that do the same within their own step."""
        signatures: dict[Operation, int] = {}
        known: dict[Hashable, int] = {}
        for each in self._operations:
            parts: list[Hashable] = [each.key]
            for operand, makers in zip(each.operands, self._inputs[each], strict=True):
                is_new = [self._time[x] == self._time[each] for x in makers]
                parts += [signatures[x] for x in itertools.compress(makers, is_new)]
                parts += [] if makers else [sources_of(operand.numbers).tobytes()]
                parts += [self._timeline.slots(operand.numbers).tobytes()]
            signatures[each] = known.setdefault(hash((*parts, *self._lags(each))), len(known))
        return signatures

    def _lags(self, operation: Operation) -> list[int | None]:
        """How old the newest element of each operand is."""
        newest = (int(self._timeline.times(x.numbers).max()) for x in operation.operands)
        return [None if time == TIMELESS else self._time[operation] - time for time in newest]

    def _link(self, later: Operation, earlier: Operation) -> None:
        """Link two operations, then those that make their operands, and so on back to the start."""
        period, pending = self._time[later] - self._time[earlier], deque([(later, earlier)])
        while pending:
            a, b = pending.popleft()
            if a in self.earlier or b in self.later or a.key != b.key:
                continue
            steps = [self.earlier.get(b), b, a, self.later.get(a)]
            times = [self._time[step] for step in steps if step]
            if any(t - s != period for s, t in itertools.pairwise(times)):
                continue
            self.earlier[a], self.later[b] = b, a
            others = self._inputs[b][::-1] if _commutes(a) else [[] for _ in b.operands]
            for ours, theirs, swapped in zip(self._inputs[a], self._inputs[b], others, strict=True):
                by_role = defaultdict(list)
                for maker in (*swapped, *theirs):
                    by_role[maker.key, self._time[maker] + period].append(maker)
                for maker in reversed(ours):
                    if alike := by_role[maker.key, self._time[maker]]:
                        pending.append((maker, alike.pop()))
