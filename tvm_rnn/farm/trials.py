"""The worker's half of `tune/farm.py`: measuring the candidates of one image."""

from __future__ import annotations

from collections.abc import Iterator

from tvm_rnn.driver.choose.records import ErrorNo
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm.job import Bench, Job
from tvm_rnn.farm.runner import LocalRunner, Outcome


def do_job(job: Job, bench: Bench) -> Iterator[Outcome]:
    runner, request = LocalRunner(bench.board, bench.options), job["request"]
    outcomes = runner.run(job["image"], request)
    first = next(outcomes)
    if first["error_no"] == ErrorNo.DEVICE_COMPILE:
        # The tuner cannot ask a chosen worker whether its own tools are to blame.
        (control,) = runner.run(job["empty_image"], request | {"candidates": [0]})
        if control["error_no"]:
            raise TvmRnnError(control["message"])
    yield first
    yield from outcomes
