"""Spending a number of trials on a model's tasks, a round at a time."""

import contextlib
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from tvm_rnn.code.lanes import Config
from tvm_rnn.driver.choose.records import Record
from tvm_rnn.tune.measurer import Candidate, Measurer
from tvm_rnn.tune.tasks import Task
from tvm_rnn.tune.tuners import Tuner

#: The trials between two lessons of a tuner. More share an image better, and learn more slowly.
ROUND = 16
_MIN_PER_RUNNER = 4


class Search:
    def __init__(
        self, tasks: Sequence[Task], tuner: Tuner, measurer: Measurer, early_stopping: int | None
    ) -> None:
        self._tasks, self._tuner, self._measurer = tasks, tuner, measurer
        self._early_stopping = early_stopping
        self._cpu = measurer.pool.cpu
        #: Of each task, the first configuration that generated some code, by that code's digest.
        self._originals: dict[Task, dict[str, int]] = {}
        self._digests: dict[tuple[Task, int], str] = {}

    def run(self, trials: int) -> Generator[Record, None, None]:
        """Measure until the tasks have `trials` between them, or none has more to try."""
        while (left := trials - sum(len(task.measured) for task in self._tasks)) > 0:
            size = max(ROUND, _MIN_PER_RUNNER * self._measurer.pool.runner.parallel)
            twins: list[tuple[Task, int, int]] = []
            candidates = self._baselines(left, size) or self._proposed(min(left, size), twins)
            if candidates:
                yield from self._measure(candidates)
            for task, index, original in twins:
                task.costs[index] = task.costs[original]
            if not candidates:
                return

    def _measure(self, candidates: Sequence[Candidate]) -> Generator[Record, None, None]:
        with contextlib.closing(self._measurer.measure(candidates)) as records:
            for candidate, record in records:
                candidate.task.add(candidate.index, record.cost)
                yield replace(record, twins=self._twins(candidate)) if record.error_no else record
        # Runners finish in any order, which must not change what a seed leads to.
        for candidate in candidates:
            candidate.task.measured.remove(candidate.index)
            candidate.task.measured.append(candidate.index)

    def _twins(self, candidate: Candidate) -> tuple[Config, ...]:
        task = candidate.task
        return tuple(
            config
            for index, config in enumerate(task.space)
            if index != candidate.index and self._digest(task, index) == candidate.code.digest
        )

    def _digest(self, task: Task, index: int) -> str:
        if (task, index) not in self._digests:
            self._digests[task, index] = Candidate(self._cpu, task, index).code.digest
        return self._digests[task, index]

    def _baselines(self, left: int, size: int) -> list[Candidate]:
        """A task's are measured together: some of them alone could mislead `compile`."""
        candidates: list[Candidate] = []
        for task in sorted(self._tasks, key=lambda task: -task.work):
            missing = [index for index in task.baselines if index not in task.measured]
            if len(candidates) < size and len(candidates) + len(missing) <= left:
                candidates += [Candidate(self._cpu, task, index) for index in missing]
        return candidates

    def _proposed(self, size: int, twins: list[tuple[Task, int, int]]) -> list[Candidate]:
        """Each trial goes to the task with the most at stake for the trials that it has had."""
        self._tuner.learn(self._tasks)
        offers = {task: self._distinct(task, twins) for task in self._tasks if self._is_open(task)}
        had = Counter({task: len(task.measured) for task in offers})
        candidates: list[Candidate] = []
        while offers and len(candidates) < size:
            task = max(offers, key=lambda task: task.stake / had[task])
            candidate = next(offers[task], None) if had[task] < self._limit(task) else None
            if candidate:
                candidates.append(candidate)
                had[task] += 1
            else:
                del offers[task]
        return candidates

    def _is_open(self, task: Task) -> bool:
        return all(index in task.measured for index in task.baselines)

    def _limit(self, task: Task) -> int:
        """The most trials that it may have had after this round."""
        if self._early_stopping is None:
            return len(task.space)
        return len(task.measured) - task.trials_since_best + self._early_stopping

    def _distinct(self, task: Task, twins: list[tuple[Task, int, int]]) -> Iterator[Candidate]:
        """The tuner's proposals. Those whose code is that of an earlier one go to `twins`."""
        for index in self._tuner.proposals(task):
            if task not in self._originals:
                self._originals[task] = {self._digest(task, n): n for n in task.measured}
            candidate = Candidate(self._cpu, task, index)
            original = self._originals[task].setdefault(candidate.code.digest, index)
            if original == index:
                yield candidate
            else:
                twins.append((task, index, original))
