"""What tuning gains outside the database, what the cost model gains, and how long it takes."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks import tools
from benchmarks.cases import MODELS, Case, prepare_case
from benchmarks.errors import BenchmarkError
from benchmarks.markdown import cost, table
from benchmarks.measure import CORES, fastest
from benchmarks.progress import progress
from benchmarks.settings import Settings
from benchmarks.tune_db import COMPILERS, write_layer
from benchmarks.usage import usage_of
from tvm_rnn import TuningResult, compile_model, tune_model
from tvm_rnn.driver.choose.lookup import read_database
from tvm_rnn.driver.choose.records import read_records
from tvm_rnn.lower.schedule.workloads import MatvecWorkload
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.tune.tasks import Task, experience_of
from tvm_rnn.tune.tune import list_tasks
from tvm_rnn.tune.tuners import Tuner, make_tuner

#: Cell, type, inputs, units and steps.
_SHAPES = (
    ("lstm", "int8", 13, 37, 21),
    ("gru", "float32", 7, 23, 30),
    ("gru", "int8", 19, 51, 15),
    ("lstm", "float32", 9, 45, 11),
    ("lstm", "int8", 24, 96, 20),
    ("gru", "float32", 20, 80, 16),
)
_CLASSES, _TRIALS = 7, 32
#: The first shapes' costliest products are measured exhaustively, and searches replayed on that.
_REPLAYED_SHAPES, _REPLAYED_TRIALS, _REPLAYED_ROUND, _SEEDS = 2, 9, 4, 10
_TIMED_MODEL, _TIMED_TRIALS = "kws_gru_int8", 64


def run(settings: Settings) -> str:
    gains, replays = [], []
    for number, shape in enumerate(_SHAPES):
        model = write_layer(settings.directory, *shape, _CLASSES)
        case = prepare_case(model, settings.directory / model.stem)
        for core in settings.cores:
            progress(f"    {model.stem} on the {core}")
            compiler = COMPILERS[core] if COMPILERS[core] in settings.compilers else "gcc"
            tasks = list_tasks(model, cpu=core)
            known = {record.workload for record in read_database(find_cpu(core)).records}
            if any(task.workload in known for task in tasks):
                raise BenchmarkError(f"the database has a part of {model.stem}. Change its shape.")
            result = _tune(case, core, compiler, trials=_TRIALS)
            title = "{} {}, {} x {} x {}".format(shape[0].upper(), *shape[1:])
            gains.append([title, CORES[core].title, *_gain(case, core, compiler)])
            if number < _REPLAYED_SHAPES:
                # Many of a pass's configurations generate the same code, which leaves no search.
                products = [
                    t for t in result.tasks if isinstance(tasks[t.index].workload, MatvecWorkload)
                ]
                index = max(products, key=lambda task: task.before or 0).index
                replays.append(_replay_line(case, core, compiler, tasks[index], index))
    searches = ["random", "xgb, cold", "xgb, with the database"]
    return "\n\n".join(
        [
            f"Whole models (inputs x units x steps, and a dense head of {_CLASSES}), before and "
            f"after {_TRIALS} trials of `xgb`.",
            table(["Model", "Core", "Untuned", "Tuned", "Untuned costs"], gains),
            f"How much more than the best of a whole space each tuner's best costs after "
            f"{_REPLAYED_TRIALS} trials, the first of them the heuristic's: the mean of {_SEEDS} "
            "seeds, and in brackets how many found the best. The searches are replayed on one "
            "exhaustive run, of which a tuner sees only the trials that it has asked for.",
            table(["Task", "Core", "Distinct kernels", "Heuristic", *searches], replays),
            _timing(settings),
        ]
    )


def _log(case: Case, core: str) -> Path:
    return case.directory / f"{core}.json"


def _tune(
    case: Case, core: str, compiler: str, trials: int, only: int | None = None
) -> TuningResult:
    result = tune_model(
        case.model,
        _log(case, core),
        board=CORES[core].board,
        project_options={"compiler": compiler},
        trials=trials,
        tasks=None if only is None else [only],
        timeout=60,
    )
    if result.failures:
        raise BenchmarkError(f"{case.name} on the {core}: {result.failures[0]}")
    return result


def _gain(case: Case, core: str, compiler: str) -> list[str]:
    path, figures = case.directory / f"{core}.tar", []
    for records in ([], [_log(case, core)]):
        compile_model(case.model, path, cpu=core, state="carry", tuning_records=records)
        figures.append(fastest(case, [path], core, [compiler]))
    loss = figures[0].cost / figures[1].cost - 1
    return [*map(cost, figures), f"{loss:+.1%}"]


def _replay_line(case: Case, core: str, compiler: str, task: Task, index: int) -> list[str]:
    _tune(case, core, compiler, trials=len(task.space), only=index)
    records = [r for r in read_records([_log(case, core)]).records if r.workload == task.workload]
    records.sort(key=lambda record: record.config != task.workload.heuristic(record.cpu))
    space, answers = [r.config for r in records], [r.cost for r in records]
    cpu, best, cells = find_cpu(core), min(answers), []
    database = experience_of(read_database(cpu).records)
    for name, history in (("random", []), ("xgb", []), ("xgb", database)):
        found = [
            _replay(
                make_tuner(name, seed, cpu, history),
                replace(task, space=space, baselines=[0], costs={}, measured=[]),
                answers,
            )
            for seed in range(_SEEDS)
        ]
        cells.append(f"{fmean(x / best - 1 for x in found):+.1%} ({found.count(best)})")
    heuristic = f"{answers[0] / best - 1:+.1%}"
    return [str(task.workload), CORES[core].title, str(len(space)), heuristic, *cells]


def _replay(tuner: Tuner, task: Task, answers: Sequence[float]) -> float:
    task.add(0, answers[0])
    for _ in range((_REPLAYED_TRIALS - 1) // _REPLAYED_ROUND):
        tuner.learn([task])
        for index in list(itertools.islice(tuner.proposals(task), _REPLAYED_ROUND)):
            task.add(index, answers[index])
    return min(task.costs.values())


def _timing(settings: Settings) -> str:
    progress(f"    {_TIMED_TRIALS} trials")
    board, log = CORES[settings.cores[0]].board, settings.directory / "timed.json"
    command = [sys.executable, "-m", "tvm_rnn", "tune", str(MODELS[_TIMED_MODEL]), f"-o{log}"]
    seconds = usage_of([*command, f"--board={board}", f"--trials={_TIMED_TRIALS}"]).seconds
    trials = len(read_records([log]).records)
    return (
        f"`tvmc tune` made {trials} trials of `{_TIMED_MODEL}` on `{board}` in {seconds:.0f} s, "
        f"start-up included, on {tools.describe_host()}."
    )
