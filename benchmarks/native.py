"""Run an archive inside this process, for streams that are too long to send to firmware."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.litert import Array
from tvm_rnn.package.archive import read_archive
from tvm_rnn.package.layout import HEADERS, SOURCES
from tvm_rnn.package.tar import unpack


def run_stream(path: Path, rows: Array) -> Array:
    """A model of one input and one output, called once for each row with no reset."""
    archive = read_archive(path)
    (x,), (y,) = archive.inputs, archive.outputs
    with tempfile.TemporaryDirectory() as directory:
        unpack(path, Path(directory))
        sources = [str(SOURCES / name) for name in archive.sources]
        command = ["cc", "-std=c11", "-O2", "-shared", "-fPIC", f"-I{HEADERS}", *sources]
        subprocess.run([*command, "-lm", "-o", "model.so"], cwd=directory, check=True)
        run = ctypes.CDLL(f"{directory}/model.so")[f"tvmgen_{archive.name}_run"]
    rows = np.ascontiguousarray(rows, x.dtype).reshape(len(rows), *x.shape)
    results = np.empty((len(rows), *y.shape), y.dtype)
    for pair in zip(rows, results, strict=True):
        # The structures of inputs and of outputs each hold one pointer.
        status = run(*(ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in pair))
        assert status == 0
    return results
