"""The fastest known configuration: from records, the database, the nearest shape or a heuristic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from tvm_rnn.driver.choose.records import (
    ConfigKey,
    ErrorNo,
    Log,
    Record,
    Setup,
    config_key,
    model_name,
    read_records,
    space_of,
)
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.lower.schedule.workloads import Decision, Workload
from tvm_rnn.support.files import data_directory
from tvm_rnn.targets.cpus import DEFAULT_COMPILER, Target

#: A configuration must cost less than this share of the usual one: anything closer may be noise.
_CLEAR_GAIN = 0.997
#: The same, when it was measured only on other shapes.
_CLEAR_GAIN_NEARBY = 0.98
#: How many other shapes are consulted, and from how many doublings away.
_NEIGHBOURS = 3
_FARTHEST = 1.0


@dataclass(frozen=True)
class Timings:
    """What one setup measured for one workload."""

    setup: Setup
    costs: dict[ConfigKey, float]


@dataclass(frozen=True)
class _Pick:
    key: ConfigKey
    source: str
    #: Its cost as a share of the usual configuration's; None if that was not measured beside it.
    share: float | None

    def beats(self, other: _Pick) -> bool:
        return self.share is not None and other.share is not None and self.share < other.share


def read_database(cpu: Target) -> Log:
    path = data_directory("autotune_db") / f"{cpu.name}.jsonl"
    return read_records([path], cpu) if path.is_file() else Log()


class Lookup:
    """A `Chooser`. Its answers do not depend on the order of the records."""

    def __init__(
        self,
        cpu: Target,
        board: str | None = None,
        records: Iterable[Record] = (),
        compiler: str | None = None,
    ) -> None:
        database = read_database(cpu)
        own = [record for record in records if record.cpu == cpu]
        self.warnings = database.warnings
        self._cpu, self._board = cpu, model_name(board or "")
        self._compiler = compiler or DEFAULT_COMPILER
        self._own, self._shipped = _by_workload(own), _by_workload(database.records)
        self._wrong = {
            (record.workload, key)
            for record in (*own, *database.records)
            if record.error_no == ErrorNo.WRONG_ANSWER
            for key in record.keys
        }
        self._allowed: dict[Workload, list[ConfigKey]] = {}

    def __call__(self, cpu: Target, workload: Workload) -> Decision:
        assert cpu == self._cpu
        if shipped := self._timings(workload, self._shipped):
            pick = self._best(workload, shipped, "database")
        else:
            pick = self._nearest(workload) or _Pick(self._usual(workload), "heuristic", 1.0)
        if own := self._timings(workload, self._own):
            best = self._best(workload, own, "records")
            # A run that was cut short may never have tried what it would displace.
            if pick.key in own.costs or best.beats(pick):
                pick = best
        return Decision(space_of(workload, cpu)[pick.key], pick.source)

    def allowed(self, workload: Workload) -> list[ConfigKey]:
        """In their order, the configurations that no trial speaks against.

        If every one failed, the cause is more likely the board or the build than the kernels.
        Then only wrong answers count.
        """
        if workload not in self._allowed:
            space = space_of(workload, self._cpu)
            right = [key for key in space if (workload, key) not in self._wrong]
            if not right:
                raise TvmRnnError(
                    f"the tuning records say that every kernel for {workload} gave a wrong answer. "
                    "Check the compiler with tvmc validate, then delete their lines and tune again."
                )
            failed = self._failed(workload)
            self._allowed[workload] = [key for key in right if key not in failed] or right
        return self._allowed[workload]

    def timings(self, workload: Workload) -> list[Timings]:
        """Of this very shape: the user's and then the database's."""
        found = (self._timings(workload, records) for records in (self._own, self._shipped))
        return [timings for timings in found if timings]

    def _failed(self, workload: Workload) -> set[ConfigKey]:
        """What failed anywhere, unless the setup whose costs count has seen it work."""
        records = self._own.get(workload, ())
        failed = {key for record in records if record.blames_code for key in record.keys}
        timings = self._most_relevant(workload, records) if failed else None
        return failed - timings.costs.keys() if timings else failed

    def _usual(self, workload: Workload) -> ConfigKey:
        """The heuristic's configuration, or the allowed one that is most like it."""
        key = config_key(workload.heuristic(self._cpu))
        return min(self.allowed(workload), key=lambda other: len(other ^ key))

    def _timings(self, workload: Workload, records: dict[Workload, list[Record]]) -> Timings | None:
        timings = self._most_relevant(workload, records.get(workload, ()))
        if timings is None:
            return None
        costs = {key: timings.costs[key] for key in self.allowed(workload) if key in timings.costs}
        return Timings(timings.setup, costs) if costs else None

    def _most_relevant(self, workload: Workload, records: Sequence[Record]) -> Timings | None:
        """Of the setups that tried the heuristic's configuration, the one most like the user's."""
        heuristic = config_key(workload.heuristic(self._cpu))
        samples: dict[Setup, dict[ConfigKey, list[float]]] = defaultdict(lambda: defaultdict(list))
        comparable = set()
        for record in records:
            key = config_key(record.config)
            if not record.error_no and (workload, key) not in self._wrong:
                samples[record.setup][key].append(record.cost)
            if heuristic in record.keys and (record.blames_code or not record.error_no):
                comparable.add(record.setup)

        def rank(setup: Setup) -> tuple[object, ...]:
            count = len(samples[setup])
            is_foreign = setup.board != self._board, setup.compiler != self._compiler
            return is_foreign, count == 1, setup.emulated, setup.unit != "cycles", -count, setup

        usable = [s for s in samples if s in comparable or (workload, heuristic) in self._wrong]
        if not usable:
            return None
        setup = min(usable, key=rank)
        return Timings(setup, {key: median(costs) for key, costs in samples[setup].items()})

    def _best(self, workload: Workload, timings: Timings, source: str) -> _Pick:
        costs, usual = timings.costs, self._usual(workload)
        best = min(costs, key=costs.__getitem__)
        if usual not in costs:
            return _Pick(best, source, None)
        share = costs[best] / costs[usual]
        return _Pick(best, source, share) if share < _CLEAR_GAIN else _Pick(usual, source, 1.0)

    def _nearest(self, workload: Workload) -> _Pick | None:
        """What clearly beats this shape's usual configuration on each of the nearest shapes.

        Only the database is asked. The user's records may be from a run on this very model that
        was cut short, and guesses from them could be slower than no records at all.
        """
        near = [other for other in self._shipped if workload.distance(other) <= _FARTHEST]
        near.sort(key=lambda other: (workload.distance(other), repr(other)))
        usual = self._usual(workload)
        found = (self._most_relevant(other, self._shipped[other]) for other in near)
        tables = [t.costs for t in found if t and usual in t.costs][:_NEIGHBOURS]
        shares = {
            key: max(costs[key] / costs[usual] for costs in tables if key in costs)
            for key in self.allowed(workload)
            if tables and key in tables[0]
        }
        best = min(shares, key=shares.__getitem__, default=None)
        if best is None or shares[best] >= _CLEAR_GAIN_NEARBY:
            return None
        return _Pick(best, "nearest", shares[best])


def _by_workload(records: Sequence[Record]) -> dict[Workload, list[Record]]:
    groups: dict[Workload, list[Record]] = {}
    for record in records:
        groups.setdefault(record.workload, []).append(record)
    return groups
