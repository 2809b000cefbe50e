"""Running an archive on a board, and measuring it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from tvm_rnn.boards import find_board
from tvm_rnn.deploy.device import Device, Invocation
from tvm_rnn.deploy.inputs import Feed, prepare_feed
from tvm_rnn.deploy.npz import read_npz
from tvm_rnn.deploy.project import temporary_project
from tvm_rnn.deploy.result import LayerCost, Memory, RunResult
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.package.archive import Archive, read_archive

__all__ = ["RunResult", "run_archive"]


def run_archive(
    archive: str | os.PathLike[str],
    inputs: Mapping[str, ArrayLike] | str | os.PathLike[str] | None = None,
    *,
    board: str = "host",
    fill_mode: str = "random",
    time: bool = False,
    profile: bool = False,
    repeat: int = 1,
    number: int = 1,
    project_options: Mapping[str, str | int | bool] | None = None,
) -> RunResult:
    """Build an archive for a board and run it from its power-on state.

    Parameters
    ----------
    archive
        A Model Library Format file from `compile_model`.
    inputs
        Arrays by input name, or the path of an `.npz` file of them. An extra leading axis means
        several invocations in order, with no reset between them.
    board
        `host`, `mps2-an386` or `mps3-an547`.
    fill_mode
        `zeros`, `ones` or `random`, for the inputs that are not given.
    time
        Measure the cost of an invocation and, on an Arm board, the model's memory.
    profile
        Measure each layer, in a build of its own so that the hooks do not count towards `time`.
    repeat, number
        Take `repeat` measurements, each the mean of `number` passes over the inputs. They do not
        change the outputs. An emulator makes one pass, since all would agree.
    project_options
        Options of the board's Project API server, such as `{"compiler": "clang"}`.

    Raises
    ------
    TvmRnnError
        For unusable files or arguments, a missing tool, or a model that crashes or hangs.
    """
    if repeat < 1 or number < 1:
        raise TvmRnnError(f"repeat is {repeat} and number {number}. Both must be at least 1.")
    target = find_board(board)
    model = read_archive(Path(archive))
    if profile and not model.layers:
        raise TvmRnnError(f"{model.path} lists no layers. Run it without profiling.")
    if isinstance(inputs, str | os.PathLike):
        feed = prepare_feed(model.inputs, read_npz(Path(inputs)), fill_mode, os.fspath(inputs))
    else:
        feed = prepare_feed(model.inputs, inputs or {}, fill_mode, "inputs")

    with temporary_project(model, target, project_options or {}) as project:
        device = project.start(layer_hooks=profile and not time)
        result, first_pass = _compute_outputs(device, feed)
        if time:
            costs = _time(device, feed, first_pass, repeat, number)
            result = replace(result, costs=costs, memory=_memory(device, first_pass))
        if time and profile:
            device = project.start(layer_hooks=True)
            _run_pass(device, feed)
        if profile:
            result = replace(result, layers=_profile(device, feed, model, repeat * number))
    return result


def _compute_outputs(device: Device, feed: Feed) -> tuple[RunResult, list[Invocation]]:
    device.reset()
    invocations, rows = [], []
    for arrays in feed.invocations:
        invocations.append(device.invoke(arrays))
        rows.append(device.outputs())
    outputs = {
        f"output_{i}": np.stack(column) if feed.stacked else column[0]
        for i, column in enumerate(zip(*rows, strict=True))
    }
    return RunResult(outputs=outputs, unit=device.unit, emulated=device.emulated), invocations


def _run_pass(device: Device, feed: Feed) -> float:
    """Run every invocation from the power-on state; return their mean cost."""
    device.reset()
    return fmean(device.invoke(arrays).cost for arrays in feed.invocations)


def _time(
    device: Device, feed: Feed, first_pass: list[Invocation], repeat: int, number: int
) -> tuple[float, ...]:
    """An emulator's first pass is its figure. Elsewhere that pass only warms the caches."""
    if device.emulated:
        return (fmean(invocation.cost for invocation in first_pass),) * repeat
    return tuple(fmean(_run_pass(device, feed) for _ in range(number)) for _ in range(repeat))


def _memory(device: Device, invocations: list[Invocation]) -> Memory | None:
    if not device.flash:
        return None
    stack = max(invocation.stack for invocation in invocations)
    return Memory(flash=device.flash, ram=device.ram, stack=stack)


def _profile(device: Device, feed: Feed, model: Archive, passes: int) -> tuple[LayerCost, ...]:
    """Average the layers' costs. The device has made one pass, which counts as in `_time`."""
    totals = []
    for _ in range(1 if device.emulated else passes):
        if not device.emulated:
            _run_pass(device, feed)
        totals.append([device.layer_cost(index) for index in range(len(model.layers))])
    means = np.mean(totals, axis=0) / len(feed.invocations)
    return tuple(
        LayerCost(**asdict(layer), cost=cost, calls=calls)
        for layer, (cost, calls) in zip(model.layers, means.tolist(), strict=True)
    )
