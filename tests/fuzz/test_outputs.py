"""A write that fails half-way leaves what was there, and `-f` deletes nothing of the user's."""

import contextlib
import resource
from pathlib import Path

import numpy as np
import pytest

from tvm_rnn import TvmRnnError, compile_model, create_project, export_archive
from tvm_rnn.cli.main import main
from tvm_rnn.driver.choose.records import Record, append_records, read_records
from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.lower.schedule.workloads import MatvecWorkload
from tvm_rnn.support.npz import write_npz
from tvm_rnn.targets.cpus import ANY_CPU
from tvm_rnn.targets.weights import SYMMETRIC_WEIGHTS

ROOT = Path(__file__).parents[2]
ARCHIVE = ROOT / "tests/fixtures/0.1/model.tar.gz"
MODEL = ROOT / "benchmarks/models/har_lstm2_int8.tflite"
ON_HOST = {"project_type": "host_driven", "board": "host"}


@contextlib.contextmanager
def disk_that_fills(size):
    """No file can grow past `size`. Python ignores the signal, so the write fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(TvmRnnError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


WRITERS = {
    "archive": lambda path, n: compile_model(MODEL, path, module_name=f"m{n}"),
    "arrays": lambda path, n: write_npz(path, {"x": np.full(10_000, n)}),
    "export": lambda path, n: export_archive(ARCHIVE, path, kind="cmake", name=f"m{n}"),
    "project": lambda path, n: create_project(
        path, ARCHIVE, "host", project_options=ON_HOST, force=True
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_full_disk_leaves_the_earlier_output_and_no_litter(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # a server inherits the limit
    WRITERS[kind](tmp_path / "out", 1)
    before = contents(tmp_path)
    with disk_that_fills(20_000):
        WRITERS[kind](tmp_path / "out", 2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("victim", ["model.tar", "in.npz"])
def test_run_does_not_overwrite_what_it_reads(tmp_path, monkeypatch, capsys, victim):
    monkeypatch.chdir(tmp_path)
    Path("model.tar").write_bytes(ARCHIVE.read_bytes())
    write_npz(Path("in.npz"), {"x": np.zeros(1)})
    before = contents(tmp_path)
    assert main(["run", "model.tar", "-i", "in.npz", "-o", f"./{victim}"]) == 4
    assert "Choose another output path" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_odd_module_names_stay_distinct_and_can_be_exported(tmp_path):
    names = ["модель", "детект", "1st", "main", "x" * 300, "x" * 301]
    for name in names:
        compile_model(MODEL, tmp_path / "m.tar", module_name=name)
        export_archive(tmp_path / "m.tar", tmp_path / "ai", kind="cmake")
    assert len(list(tmp_path.rglob("tvmgen_*_weights.h"))) == len(names)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "out").touch(0o600)
    write_npz(tmp_path / "out", {"x": np.zeros(1)})
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_a_record_that_was_cut_off_costs_no_other(tmp_path):
    path, workload = tmp_path / "log", MatvecWorkload(INT8, SYMMETRIC_WEIGHTS, 8, 8, 1, False)
    config = workload.heuristic(ANY_CPU)
    record = Record(cpu=ANY_CPU, board="host", workload=workload, config=config, costs=(1.0,))
    append_records(path, [record])
    with disk_that_fills(path.stat().st_size + 50):
        append_records(path, [record])
    append_records(path, [record])
    assert read_records([path]).records == [record, record]


@pytest.mark.parametrize(
    "files",
    [
        ["model.tar"],
        ["microtvm_api_server.py", "main.c"],
        ["microtvm_api_server.py", "model.tar"],
        ["microtvm_api_server.py", "model.tar/notes"],
        ["inner/microtvm_api_server.py", "inner/model.tar"],
        [".git/HEAD"],
    ],
)
def test_force_deletes_only_a_generated_project(tmp_path, files):
    for name in files:
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text("mine")
    (tmp_path / "link").symlink_to("mine")
    before = contents(tmp_path)
    for target in ("mine", "link", "link/new/..", f"mine/{files[0]}"):
        with pytest.raises(TvmRnnError, match="even -f will not"):
            create_project(tmp_path / target, ARCHIVE, "host", project_options=ON_HOST, force=True)
    assert contents(tmp_path) == before
