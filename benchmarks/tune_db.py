"""Remake autotune_db/ by running the tuner on the emulated boards."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.cases import MODELS, draw_inputs
from benchmarks.errors import BenchmarkError
from benchmarks.measure import CORES, TARGETS
from benchmarks.progress import progress
from model_generators.tflite.models import recurrent_model
from tvm_rnn import TvmRnnError, compile_model, import_model, tune_model
from tvm_rnn.driver.choose.records import Record, encode, read_records
from tvm_rnn.lower.schedule.workloads import Workload
from tvm_rnn.package.archive import read_archive
from tvm_rnn.support.files import data_directory, write_atomically
from tvm_rnn.tune.tune import list_tasks

#: The one that makes the faster code for each core.
COMPILERS = {"cortex-m4": "gcc", "cortex-m55": "clang"}
#: Most Cortex-M4s run from flash, and what suits the STM32L4's caches suits the others.
_TIMED_ON = {"cortex-m4": TARGETS["stm32l4"], "cortex-m55": CORES["cortex-m55"]}
#: RAM is scarcer than time, so it is for whoever tunes a model to spend.
_HELD = {"weights": "flash"}

_QUANTISED = {"kws_gru_f32": ("int8", "int16x8"), "kws_lstm_f32": ("int8",)}
_STREAMED = ("kws_gru_f32", "kws_lstm_f32", "kws_lstm_int8")
#: Inputs and units. The suite has layers of 64.
_COMMON_SIZES = ((16, 32), (40, 128))
_STEPS, _CLASSES = 32, 10
_CALIBRATION_SAMPLES = 32
_KEPT = 3
#: Whoever has not tuned should not find the weights doubled for a few per cent of speed.
_MAX_FLASH_RATIO, _CODE_BYTES = 1.25, 2048


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune_db", description=__doc__)
    add = parser.add_argument
    add("--cores", nargs="+", choices=COMPILERS, default=list(COMPILERS), help="default: all")
    add("--only", default="", metavar="TEXT", help="only builds with this in their names")
    add("--trials", type=int, default=10, help="for each workload, on average (default: 10)")
    add("--output", type=Path, help="a directory (default: autotune_db)")
    options = parser.parse_args(argv)
    if options.only and not options.output:
        parser.error("--only makes a part of the database, so it needs --output")
    directory = options.output or data_directory("autotune_db")
    remake = partial(_remake, directory=directory, only=options.only, trials=options.trials)
    try:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
            print(*processes.map(remake, options.cores), sep="\n")
    except (BenchmarkError, TvmRnnError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _remake(core: str, directory: Path, only: str, trials: int) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="tvm-rnn-db-") as scratch,
        # The search must not start from the database that it replaces.
        mock.patch("tvm_rnn.driver.choose.lookup.data_directory", return_value=Path(scratch)),
    ):
        log = Path(scratch, "log.json")
        log.touch()
        for name, model, options in _builds(Path(scratch)):
            if only in name:
                progress(f"{core}: {name}")
                _tune(core, model, options, log, trials)
        records = read_records([log]).records
    kept, path = _kept(records), directory / f"{core}.jsonl"
    header = "# Remade by `make tune-db`. All costs are emulated."
    write_atomically(path, "\n".join([header, *map(encode, kept), ""]).encode())
    return f"{path}: {len(kept)} of {len(records)} records"


def _builds(scratch: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """Each one's name, model, and options of `compile_model`."""
    for name, model in MODELS.items():
        yield name, model, {}
    for name in _STREAMED:
        yield f"{name}, streaming", MODELS[name], {"streaming": True}
    for name, precisions in _QUANTISED.items():
        compile_model(MODELS[name], scratch / "float.tar")
        calibration = draw_inputs(read_archive(scratch / "float.tar"), _CALIBRATION_SAMPLES)
        for precision in precisions:
            options = {"quantize": precision, "calibration": calibration}
            yield f"{name}, {precision}", MODELS[name], options
            if precision == "int8":
                yield (
                    f"{name}, {precision}, streaming",
                    MODELS[name],
                    {**options, "streaming": True},
                )
    for inputs, hidden in _COMMON_SIZES:
        for cell in ("gru", "lstm"):
            for dtype in ("float32", "int8"):
                model = write_layer(scratch, cell, dtype, inputs, hidden, _STEPS, _CLASSES)
                yield model.stem, model, {}


def write_layer(
    directory: Path, cell: str, dtype: str, inputs: int, hidden: int, steps: int, classes: int
) -> Path:
    """In the form that the TensorFlow Lite converter gives each cell."""
    form, path = (
        "fused" if cell == "lstm" else "unrolled",
        f"{cell}-{dtype}-{inputs}x{hidden}.tflite",
    )
    sizes = {"inputs": inputs, "hidden": hidden, "steps": steps, "head": classes}
    (directory / path).write_bytes(recurrent_model(cell, form, dtype, **sizes))
    return directory / path


def _tune(core: str, model: Path, options: dict[str, Any], log: Path, trials: int) -> None:
    """Tune the workloads that no earlier build has had."""
    module, seen = import_model(model), {record.workload for record in read_records([log]).records}
    tasks = list_tasks(module, cpu=core, **options)
    if fresh := [n for n, task in enumerate(tasks) if task.workload not in seen]:
        result = tune_model(
            module,
            log,
            board=_TIMED_ON[core].board,
            platform="qemu",
            knobs=_HELD,
            project_options={"compiler": COMPILERS[core]},
            tasks=fresh,
            trials=trials * len(fresh),
            parallel=1,
            timeout=60,
            **options,
        )
        if result.failures:
            raise BenchmarkError(f"{model.name} on the {core}: {result.failures[0]}")


def _kept(records: Sequence[Record]) -> list[Record]:
    """Of each workload: the fastest few, the heuristic's to compare them with, and the smallest."""
    groups: dict[Workload, list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.cost, str(record.config))):
        groups[record.workload].append(record)
    kept = []
    for workload in sorted(groups, key=lambda workload: (workload.name, workload.args)):
        group = groups[workload]
        heuristic = workload.heuristic(group[0].cpu)
        usual = next(record.flash or 0 for record in group if record.config == heuristic)
        group = [r for r in group if (r.flash or 0) <= _MAX_FLASH_RATIO * usual + _CODE_BYTES]
        smallest = min(group, key=lambda record: record.flash or 0)
        kept += [
            record
            for place, record in enumerate(group)
            if place < _KEPT or record.config == heuristic or record is smallest
        ]
    return kept


if __name__ == "__main__":
    sys.exit(main())
