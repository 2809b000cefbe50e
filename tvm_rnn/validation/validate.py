"""Compile, run on a board, and compare with the reference."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tvm_rnn.boards import find_board
from tvm_rnn.compiler import compile_model
from tvm_rnn.cpus import COMPILERS
from tvm_rnn.deploy.measure import Plan
from tvm_rnn.deploy.project import no_progress
from tvm_rnn.deploy.run import run_feed
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.options import with_compiler
from tvm_rnn.package.archive import read_archive
from tvm_rnn.validation.compare import Tolerance, check, with_noise
from tvm_rnn.validation.data import Data, invocations_for, stated_outputs, typical_inputs
from tvm_rnn.validation.locate import Tracer
from tvm_rnn.validation.ports import Ports
from tvm_rnn.validation.reference import Reference, run_reference
from tvm_rnn.validation.result import ValidationResult
from tvm_rnn.validation.runtimes import Arrays

_UNMEASURED = Plan(time=False, profile=False, repeat=1, number=1)


def validate_model(
    model: str | os.PathLike[str],
    inputs: Data | None = None,
    *,
    board: str = "host",
    platform: str | None = None,
    expected: Data | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    project_options: Mapping[str, str | int | bool] | None = None,
    progress: Callable[[str], None] = no_progress,
    **compile_options: Any,
) -> ValidationResult:
    """Compile a model file, run it on a board, and compare it with the reference runtime.

    `inputs`, `board`, `platform` and `project_options` are as for `run_archive`; inputs that are
    not given are random, from `seed`. `expected` holds the right outputs, in place of a runtime,
    and `tolerance` the largest error to allow, in place of the documented one. `progress` is told
    of each long step. Other keywords go to `compile_model`.
    A mismatch raises nothing: see `passed`.
    """
    if tolerance is not None and not tolerance >= 0:
        raise TvmRnnError(f"the tolerance is {tolerance}. Give 0 or more.")
    if seed < 0:
        raise TvmRnnError(f"the seed is {seed}. Give 0 or more.")
    target = find_board(board, platform)
    options = with_compiler(project_options, compile_options.get("compiler"))
    if options.get("compiler") in COMPILERS:  # any other is refused as a project option
        compile_options["compiler"] = options["compiler"]
    with _temporary_archive(model) as path:
        progress(f"Compiling {model}")
        report = compile_model(model, path, board=target, progress=progress, **compile_options)
        ports = Ports(read_archive(path), report)
        if inputs is None and compile_options.get("calibration") is not None:
            inputs = typical_inputs(ports, compile_options["calibration"])
        invocations = invocations_for(ports.inputs, inputs, seed, zeros=ports.states)
        feed, names = ports.feed(invocations), [tensor.name for tensor in ports.archive.outputs]
        arithmetic = "float" if report.accuracy else report.arithmetic
        if expected is None:
            progress("Running the reference")
            reference = run_reference(
                Path(model),
                [tensor.name for tensor in ports.inputs],
                invocations,
                constants=compile_options.get("constant_inputs") or {},
                integer=arithmetic == "integer",
                reset_state=report.state == "reset" or report.streaming is not None,
            )
        plan = Plan(time=True, profile=bool(report.layers), repeat=1, number=1)
        run = run_feed(ports.archive, feed, target, plan, options, progress)
        results = ports.results(list(run.outputs.values()))
        if expected is not None:
            reference = stated_outputs(names, results, expected)

        if report.accuracy:
            # Rounding hides a small fault, so the board is held to the same C on this machine.
            twin = run_feed(ports.archive, feed, find_board("host"), _UNMEASURED, {}, progress)
            allowed = (
                Tolerance(absolute=tolerance or 0)
                if ports.is_integer
                else Tolerance(True, tolerance)
            )
            checks = check(names, results, ports.results(list(twin.outputs.values())), allowed)
            checks = with_noise(checks, results, _like(results, reference), report.accuracy)
        else:
            is_exact = arithmetic == "integer" and reference.exact
            allowed = Tolerance(arithmetic != "float" and not is_exact, tolerance)
            checks = check(names, results, _like(results, reference), allowed)
        layer, notes = None, reference.notes
        if report.layers and (
            wrong := [c.first_wrong for c in checks if c.first_wrong is not None]
        ):
            progress("Looking for the first layer that differs")
            tracer = Tracer(ports, invocations[: min(wrong) + 1])
            layer, note = tracer.first_difference(target, options, reference, allowed)
            notes = [*notes, note]
    return ValidationResult(
        report=report,
        run=run,
        invocations=len(invocations),
        reference=reference.name,
        outputs=tuple(checks),
        first_differing_layer=layer,
        notes=tuple(notes),
    )


@contextmanager
def _temporary_archive(model: str | os.PathLike[str]) -> Iterator[Path]:
    """Errors name the model in its place, since the user never sees the archive."""
    with tempfile.TemporaryDirectory(prefix="tvm-rnn-") as directory:
        path = Path(directory, "model.tar")
        try:
            yield path
        except TvmRnnError as error:
            message = str(error).replace(f"the model of {path}", str(path))
            raise TvmRnnError(message.replace(str(path), os.fspath(model))) from error


def _like(results: Arrays, reference: Reference) -> Arrays:
    """The reference's outputs, in the shapes of ours."""
    columns = [np.stack(column) for column in zip(*reference.outputs, strict=True)]
    for index, (ours, theirs) in enumerate(zip(results, columns, strict=True)):
        if ours.size != theirs.size:
            raise TvmRnnError(
                f"{reference.name} gives output {index} the shape {theirs.shape[1:]}, and the "
                f"compiled model {ours.shape[1:]}. Check --input-shapes."
            )
    return [theirs.reshape(ours.shape) for ours, theirs in zip(results, columns, strict=True)]
