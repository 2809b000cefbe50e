"""Boosted trees that predict how a configuration compares with the heuristic's."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import xgboost

from tvm_rnn.code.lanes import Config
from tvm_rnn.lower.schedule.workloads import Workload
from tvm_rnn.targets.cpus import Target
from tvm_rnn.targets.weights import WeightFormat
from tvm_rnn.tune.tasks import Experience, Task

_Features = dict[str, float]
#: Features, label and weight.
_Sample = tuple[_Features, float, float]

_TREES = 60
_PARAMETERS = {"max_depth": 5, "eta": 0.2, "subsample": 0.8, "colsample_bynode": 0.5, "nthread": 1}
#: How much slower a configuration is stops mattering here, which is also what a failure counts as.
_HOPELESS = 2.0
#: Earlier records may be of another board or compiler, so they count for less.
_HISTORY_WEIGHT = 0.3


class CostModel:
    """One set of trees for each kind of workload, shared by all of its shapes."""

    def __init__(self, cpu: Target, history: Sequence[Experience], seed: int) -> None:
        self._cpu, self._seed = cpu, seed
        self._history = [(e[0].name, list(self._samples(e, _HISTORY_WEIGHT))) for e in history]
        self._trees: dict[str, tuple[xgboost.Booster, list[str]]] = {}

    def fit(self, tasks: Sequence[Task]) -> None:
        known = list(self._history)
        for task in tasks:
            costs = [(task.space[index], cost) for index, cost in task.costs.items()]
            known.append((task.workload.name, list(self._samples((task.workload, costs), 1.0))))
        for kind in {task.workload.name for task in tasks}:
            if samples := [sample for name, group in known if name == kind for sample in group]:
                rows, labels, weights = zip(*samples, strict=True)
                # A tree that draws only features that never vary learns nothing.
                found = sorted(set().union(*rows))
                names = [x for x in found if len({row.get(x, 0) for row in rows}) > 1] or found
                data = xgboost.DMatrix(_matrix(rows, names), labels, weight=weights, nthread=1)
                parameters = {**_PARAMETERS, "min_child_weight": 0, "seed": self._seed % 2**31}
                self._trees[kind] = xgboost.train(parameters, data, _TREES), names

    def predict(self, workload: Workload, configs: Sequence[Config]) -> list[float]:
        """Lower is faster."""
        if workload.name not in self._trees or not configs:
            return [0.0] * len(configs)
        trees, names = self._trees[workload.name]
        heuristic = workload.heuristic(self._cpu)
        rows = [_features(workload, config, heuristic) for config in configs]
        return list(map(float, trees.inplace_predict(_matrix(rows, names))))

    def _samples(self, experience: Experience, weight: float) -> Iterator[_Sample]:
        workload, costs = experience
        heuristic = workload.heuristic(self._cpu)
        working = [(config, cost) for config, cost in costs if 0 < cost < math.inf]
        if working:
            _, usual = min(working, key=lambda pair: (pair[0] != heuristic, pair[1]))
            for config, cost in costs:
                label = math.log(min(cost / usual, _HOPELESS) or 1)
                yield _features(workload, config, heuristic), label, weight


def _features(workload: Workload, config: Config, heuristic: Config) -> _Features:
    shape, features = vars(workload), {}
    for group, values in (("shape", shape), ("knob", config)):
        for name, value in values.items():
            if isinstance(value, int | float):
                features[f"{group} {name}"] = float(value)
            else:
                # A word may say how often it counts, as in "add.int16*5".
                for word, times in re.findall(r"([^\s*]+)\*?(\d*)", _words(value)):
                    features[f"{group} {name} {word}"] = float(times or 1)
    sizes = {name: size for name, size in shape.items() if type(size) is int and size > 1}
    for knob, value in config.items():
        features[f"{knob} changed"] = value != heuristic.get(knob)
        if isinstance(value, int) and value > 1:
            # A number is mostly a tile or an unrolling, which pays if it divides some size well.
            for name, size in sizes.items():
                features[f"{name} per {knob}"] = size / value
                features[f"{name} left by {knob}"] = size % value / size
    return features


def _words(value: object) -> str:
    return value.name if isinstance(value, WeightFormat) else str(value)


def _matrix(rows: Sequence[_Features], names: Sequence[str]) -> np.ndarray:
    return np.array([[row.get(name, 0.0) for name in names] for row in rows], np.float32)
