"""Runners on the workers of a board farm. `farm/trials.py` is the other end."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from tvm_rnn.deploy.project import Progress, no_progress
from tvm_rnn.farm.client import Farm
from tvm_rnn.farm.runner import Facts, Outcome, Request, Runner
from tvm_rnn.targets.boards import Board
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.tune.image import image_bytes


@contextlib.contextmanager
def farm_runners(
    tracker: str | None,
    key: str | None,
    board: Board | None = None,
    platform: str | None = None,
    warn: Progress = no_progress,
) -> Iterator[list[Runner]]:
    """As many runners as `key` has workers. Leaving the block abandons their images."""
    with contextlib.closing(Farm(tracker, key, board, platform, warn)) as farm:
        yield [_FarmRunner(farm, farm.runner_facts) for _ in range(farm.size)]


@dataclass(frozen=True, eq=False)
class _FarmRunner:
    """It takes whichever worker is free, so it is never lost alone: its errors end the tuning."""

    farm: Farm
    facts: Facts

    def run(self, image: bytes, request: Request) -> Generator[Outcome, None, None]:
        left = list(request["candidates"])
        job = {
            "kind": "trials",
            "image": image,
            "empty_image": image_bytes(find_cpu(self.facts["cpu"]), []),
            "request": {**request, "candidates": left},
        }
        outcomes = self.farm.results(lambda: job if left else None, blame_worker=True)
        with contextlib.closing(outcomes):
            for outcome in outcomes:
                left.remove(outcome["candidate"])
                yield outcome

    def cancel(self) -> None:
        """From another thread: end `run`, even while it waits its turn."""
        self.farm.close()
