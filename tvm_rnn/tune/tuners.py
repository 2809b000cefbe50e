"""The ways of deciding which configuration to try next. None knows what a knob means."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.cpus import Target
from tvm_rnn.tune.tasks import Experience, Task

#: AutoTVM's names for its losses and for features of TIR loops. There is one cost model here.
XGB_ALIASES = tuple(
    f"xgb{loss}{features}"
    for loss in ("", "_rank", "_rank_binary")
    for features in ("", "_knob", "_itervar", "_curve")
)

#: The share of the cost model's trials that are random, so that it cannot shut a good region out.
_EXPLORATION = 0.1
_POPULATION, _MUTATION = 6, 0.2


class Tuner:
    """Tries configurations in the order of the space. The others refine it."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def learn(self, tasks: Sequence[Task]) -> None:
        """Called before each round of proposals."""

    def proposals(self, task: Task) -> Iterator[int]:
        """Every untried configuration once, the most wanted first."""
        return iter(task.untried)

    def _shuffled(self, task: Task) -> list[int]:
        untried = task.untried
        return self._random.sample(untried, len(untried))


class RandomTuner(Tuner):
    def proposals(self, task: Task) -> Iterator[int]:
        return iter(self._shuffled(task))


class GeneticTuner(Tuner):
    """Crosses and mutates the fastest so far. A child is the untried configuration most like it."""

    def proposals(self, task: Task) -> Iterator[int]:
        untried = self._shuffled(task)
        working = [index for index in task.measured if math.isfinite(task.costs[index])]
        parents = sorted(working, key=task.costs.__getitem__)[:_POPULATION]
        while len(parents) > 1 and untried:
            fitness = [1 / rank for rank in range(1, len(parents) + 1)]
            pair = [task.space[n] for n in self._random.choices(parents, fitness, k=2)]
            stranger = task.space[self._random.choice(untried)]
            genes = {
                (knob, self._gene(knob, pair, stranger))
                for knob in {**pair[0], **pair[1], **stranger}
            }
            likeness = [len(genes & task.space[index].items()) for index in untried]
            yield untried.pop(likeness.index(max(likeness)))
        yield from untried

    def _gene(
        self, knob: str, pair: Sequence[Mapping[str, object]], stranger: Mapping[str, object]
    ) -> object:
        mutates = self._random.random() < _MUTATION
        return (stranger if mutates else self._random.choice(pair)).get(knob)


class ModelTuner(Tuner):
    """Tries first what a cost model, trained on all tasks and earlier records, thinks fastest."""

    def __init__(self, seed: int, cpu: Target, history: Sequence[Experience]) -> None:
        from tvm_rnn.tune.cost_model import CostModel

        super().__init__(seed)
        self._model = CostModel(cpu, history, seed)

    def learn(self, tasks: Sequence[Task]) -> None:
        self._model.fit(tasks)

    def proposals(self, task: Task) -> Iterator[int]:
        untried = self._shuffled(task)  # which breaks ties
        predicted = self._model.predict(task.workload, [task.space[index] for index in untried])
        untried.sort(key=dict(zip(untried, predicted, strict=True)).__getitem__)
        while untried:
            explores = self._random.random() < _EXPLORATION
            yield untried.pop(self._random.randrange(len(untried)) if explores else 0)


_PLAIN_TUNERS = {"random": RandomTuner, "gridsearch": Tuner, "ga": GeneticTuner}


def check_tuner(name: str) -> None:
    """Fail before any slow work, on an unknown name or a missing package."""
    if name in XGB_ALIASES:
        import tvm_rnn.tune.cost_model  # noqa: F401
    elif name not in _PLAIN_TUNERS:
        raise TvmRnnError(f"unknown tuner {name!r}. Choose xgb, random, gridsearch or ga.")


def make_tuner(name: str, seed: int, cpu: Target, history: Sequence[Experience] = ()) -> Tuner:
    return ModelTuner(seed, cpu, history) if name in XGB_ALIASES else _PLAIN_TUNERS[name](seed)
