"""A runner on the workers of a board farm. `do_job` of `farm/runner.py` is the other end."""

import contextlib
from collections.abc import Generator
from dataclasses import asdict

from tvm_rnn.farm.client import Farm
from tvm_rnn.farm.job import Job
from tvm_rnn.farm.runner import Outcome, Request, Timing
from tvm_rnn.targets.boards import Board


class FarmRunner:
    """Each image goes to whichever worker is free."""

    def __init__(self, farm: Farm) -> None:
        self._farm, self.parallel = farm, farm.size
        self.board, self.compiler = Board(**farm.facts["board"]), str(farm.facts["compiler"])

    def run(self, request: Request, timing: Timing) -> Generator[Outcome, None, None]:
        job: Job = {"kind": "trials", "request": asdict(request), "timing": asdict(timing)}
        left = job["request"]["candidates"]
        outcomes = self._farm.results(lambda: job if left else None, blame_worker=True)
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                left.remove(outcome["candidate"])
                yield Outcome(**outcome)

    def cancel(self) -> None:
        self._farm.close()
