"""The table of cores, which the compiler and the servers both read."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.deploy.archives import needs_arm
from tvm_rnn import compile_model, run_archive
from tvm_rnn.package.archive import read_archive
from tvm_rnn.targets.cpus import find_cpu

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "benchmarks/models/kws_lstm_int8.tflite"


def test_compiler_flags_follow_the_fpu():
    flags = find_cpu("Cortex-M7").compiler_flags
    assert flags("none") == ["-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=soft"]
    assert flags("double") == ["-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard"]
    assert flags("single") == [*flags("double"), "-mfpu=fpv5-sp-d16"]


@needs_arm
def test_a_new_core_takes_one_row(tmp_path):
    """The Cortex-M35P has the instructions of the M33, so that core's machine can run its code."""
    for name in ("tvm_rnn", "relay_patterns", "kernels", "project_api"):
        shutil.copytree(ROOT / name, tmp_path / name)
    table = tmp_path / "tvm_rnn/targets/cores.json"
    row = {"isa": "dsp", "prices": "dsp", "fpus": {"single": ["-mfpu=fpv5-sp-d16"]}}
    table.write_text(json.dumps(json.loads(table.read_text()) | {"cortex-m35p": row}))
    board = {"mine": {"extends": "mps2-an505", "cpu": "cortex-m35p"}}
    (tmp_path / "b.json").write_text(json.dumps(board))

    def tvmc(*words):
        command = [sys.executable, "-m", "tvm_rnn", *words, "--board", "b.json"]
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stderr.decode()

    tvmc("compile", MODEL, "-o", "m.tar")
    assert read_archive(tmp_path / "m.tar").isa == "dsp"
    commands = tvmc("run", "m.tar", "-o", "out.npz", "--project-option", "verbose=true")
    assert "-mcpu=cortex-m35p -mthumb -mfloat-abi=hard -mfpu=fpv5-sp-d16" in commands
    compile_model(MODEL, tmp_path / "portable.tar")
    expected = run_archive(tmp_path / "portable.tar").outputs
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), expected)
