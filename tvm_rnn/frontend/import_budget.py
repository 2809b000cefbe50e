"""Keep the work of importing a model within the limits, judging each loop before it is unrolled."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tvm_rnn import limits
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.rolled_size import RolledSize
from tvm_rnn.ir.graph import Value

T = TypeVar("T")

_UNROLLED = "operators once its loops and calls are unrolled"
_INDEX_BYTES = 4  # moving a narrower constant takes no less time
#: A survey unrolls loops up to this many operators in all, so most models are converted only once.
_UNROLLED_IN_A_SURVEY = 2_000
#: The trips that a survey makes of a loop that it skips.
SAMPLED_TRIPS = 2


def surveyed(convert: Callable[[ImportBudget], T]) -> T:
    """Convert a model, but first without unrolling its long loops, to judge them all together."""
    survey = ImportBudget(may_skip=True)
    try:
        result = convert(survey)
        if not survey.has_skipped:
            return result
    except TvmRnnError as error:
        # Any other complaint may be about what stands in for a loop's results.
        if isinstance(error, limits.LimitError) or not survey.has_skipped:
            raise
    return convert(ImportBudget())


class ImportBudget:
    def __init__(self, may_skip: bool = False) -> None:
        self._may_skip = may_skip
        self.has_skipped = False
        self._operators = 0
        self._counting = 0  # operators in dry runs
        self._is_dry = False
        self._folded_bytes = 0
        self._rolled_size = RolledSize()
        self._repeats = 1  # how often the code now being converted runs, by the loops around it
        self._passes = 1  # likewise, with the trials

    def converted(self, results: Iterable[object] = ()) -> None:
        """Count one operator, with those of its results that are new."""
        computed = []
        for result in results:
            if isinstance(result, Value) and result.is_constant:
                self._folded_bytes += result.size * max(result.array.itemsize, _INDEX_BYTES)
            elif isinstance(result, Value):
                computed.append(result)
        limits.check_total(
            self._folded_bytes, limits.MAX_FOLDED_BYTES, "bytes to compute from its constants"
        )
        if computed and not self._is_dry:
            self._rolled_size.add(computed)
            limits.check_scheduled(self._rolled_size.count)
            limits.check_total(
                len(self._rolled_size.shared_matrices),
                limits.MAX_SHARED_MATRICES,
                "matrices that unrolled steps share",
            )
        self._spend(1)

    def _spend(self, operators: int) -> None:
        if self._is_dry:
            self._counting += operators
        else:
            self._operators += operators
        self.foresee(0)

    def foresee(self, operators: int) -> None:
        limits.check_total(self._operators + operators, limits.MAX_UNROLLED, _UNROLLED)
        if self._counting > limits.MAX_COUNTING:
            raise limits.LimitError(
                f"a loop has not ended after {limits.MAX_COUNTING:,} operators that decide its "
                "trips. If it is meant to be that long, count its trips in an integer of its own."
            )

    def allow_trips(self, trips: int) -> None:
        if trips * self._repeats > limits.MAX_TRIPS:
            around = ", with the loops around it" if self._repeats > 1 else ""
            cause = (
                f"makes more than {limits.MAX_TRIPS:,} trips{around}; "
                "run the model on shorter pieces"
            )
            if self.has_skipped:
                raise limits.LimitError(f"a loop {cause}.")
            raise TvmRnnError(f"it {cause}")

    @contextmanager
    def dry_run(self) -> Iterator[Callable[[], None]]:
        """Around work that only counts trips. It gives a function that forgives the work so far."""
        was_dry, counting = self._is_dry, self._counting

        def forgive() -> None:
            self._counting = counting

        self._is_dry = True
        try:
            yield forgive
        finally:
            self._is_dry = was_dry

    @contextmanager
    def loop(self, trips: int, operators: int, trials: int = 0) -> Iterator[bool]:
        """Around `trips` trips, each of this many operators. Gives whether to skip them.

        `trials` are further conversions of the body, whose results are dropped.
        """
        self.allow_trips(trips)
        self._spend(trips)  # a body may be empty
        self.foresee((trips + trials) * operators)
        repeats, passes = self._repeats, self._passes
        self._repeats *= max(trips, 1)
        self._passes *= max(trips, 1) + trials
        work = self._passes * operators
        limits.check_total(work, limits.MAX_UNROLLED, _UNROLLED)
        is_long = trips > SAMPLED_TRIPS and self._operators + work > _UNROLLED_IN_A_SURVEY
        try:
            yield self._may_skip and is_long and not self._is_dry
        finally:
            self._repeats, self._passes = repeats, passes

    def sample(self, trips: int, trip: Callable[[int], T]) -> list[T]:
        """The results of the first trips of a loop. The rest only count, each as the cheapest."""
        results, operators, counting = [], [], []
        for number in range(SAMPLED_TRIPS):
            before = self._operators, self._counting
            results.append(trip(number))
            operators.append(self._operators - before[0])
            counting.append(self._counting - before[1])
        self.has_skipped = True
        self._counting += (trips - SAMPLED_TRIPS) * min(counting)
        self._spend((trips - SAMPLED_TRIPS) * min(operators))
        return results
