"""Compile a model, run its C, and compare it with an oracle."""

import json
import shutil
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import tvm_rnn
from tests.support import oracles

STRICT = ["-std=c11", "-O2", "-Wall", "-Wextra", "-Werror"]
SANITISE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
BOARDS = {"cortex-m4": "mps2-an386", "cortex-m7": "mps2-an386", "cortex-m55": "mps3-an547"}

needs_arm = pytest.mark.skipif(
    not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")),
    reason="needs gcc-arm-none-eabi and qemu-system-arm",
)
#: One CPU for each instruction set. None is portable C on the host, under the sanitisers.
CPUS = [None, *(pytest.param(cpu, marks=needs_arm) for cpu in ("cortex-m4", "cortex-m55"))]


@dataclass
class Compiled:
    """An archive, unpacked beside itself."""

    archive: Path
    report: tvm_rnn.CompileReport

    def __post_init__(self):
        self.root = self.archive.with_suffix("")
        with tarfile.open(self.archive) as tar:
            for member in tar:
                (self.root / member.name).parent.mkdir(parents=True, exist_ok=True)
                (self.root / member.name).write_bytes(tar.extractfile(member).read())
        self.include = self.root / "codegen/host/include"
        (self.source,) = (self.root / "codegen/host/src").glob("*.c")
        (self.metadata,) = json.loads((self.root / "metadata.json").read_text())["modules"].values()

    @property
    def cells(self):
        return [(c["cell"], c["hidden"], c["steps"]) for c in self.metadata["recurrent_layers"]]

    @property
    def kinds(self):
        return [layer.kind for layer in self.report.layers]

    @property
    def kernels(self):
        return {kernel for layer in self.report.layers for kernel in layer.kernels}

    def run(self, inputs, compiler="gcc"):
        """On the emulated core that it was compiled for, or else on the host."""
        if self.report.cpu is None:
            return self.run_sanitised(inputs)
        named = {port["name"]: x for port, x in zip(self.metadata["inputs"], inputs, strict=True)}
        board, options = BOARDS[self.report.cpu], {"compiler": compiler}
        result = tvm_rnn.run_archive(self.archive, named, board=board, project_options=options)
        return list(result.outputs.values())

    def run_sanitised(self, inputs):
        """On the host, with every buffer exactly as large as the header says."""
        prefix, ins, outs = f"tvmgen_{self.report.module_name}", *self._ports()
        allocate = [f"void *{name} = malloc({size});" for name, size in ins + outs]
        read = " && ".join(f"fread({name}, {size}, 1, stdin)" for name, size in ins)
        main = f"""
            #include <stdio.h>
            #include <stdlib.h>
            #include "{prefix}.h"
            int main(void) {{
                {" ".join(allocate)}
                struct {prefix}_inputs in = {{{", ".join(name for name, _ in ins)}}};
                struct {prefix}_outputs out = {{{", ".join(name for name, _ in outs)}}};
                while ({read}) {{
                    if ({prefix}_run(&in, &out)) return 1;
                    {" ".join(f"fwrite({name}, {size}, 1, stdout);" for name, size in outs)}
                }}
                {" ".join(f"free({name});" for name, _ in ins + outs)}
                return 0;
            }}
        """
        feed = b"".join(x.tobytes() for row in zip(*inputs, strict=True) for x in row)
        ports = self.metadata["outputs"]
        record = np.dtype([(f"y{i}", p["dtype"], tuple(p["shape"])) for i, p in enumerate(ports)])
        rows = np.frombuffer(run_c(main, [self], feed), record)
        return [rows[name] for name in record.names]

    def _ports(self):
        return [
            [(f"{kind}{i}", port["size"]) for i, port in enumerate(self.metadata[kind])]
            for kind in ("inputs", "outputs")
        ]


def run_c(main, modules, feed=b"", flags=()):
    """Build `main` with these modules under the sanitisers, and return what it prints."""
    work = modules[0].root
    (work / "main.c").write_text(main)
    files = [arg for m in modules for arg in (f"-I{m.include}", m.source)]
    call(["cc", *STRICT, *SANITISE, *flags, *files, work / "main.c", "-lm", "-o", work / "main"])
    return call([work / "main"], feed)


def call(command, feed=b""):
    done = subprocess.run(command, input=feed, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout


def compile_to(directory, model, **options):
    """`model` is the bytes of a file, or an IRModule."""
    stem = f"model{len(list(directory.glob('*.tar')))}"
    if isinstance(model, bytes):
        (directory / f"{stem}.model").write_bytes(model)
        model = directory / f"{stem}.model"
    archive = directory / f"{stem}.tar"
    return Compiled(archive, tvm_rnn.compile_model(model, archive, **options))


def assert_same(got, expected, tolerance=1e-5):
    """Integers to the bit; floats to a tolerance, relative to the peak where that is above 1."""
    for actual, wanted in zip(got, expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            allowed = tolerance * max(1, np.abs(wanted).max())
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=allowed)
        else:
            np.testing.assert_array_equal(actual, wanted)


def check(directory, model, cpu=None, *, oracle=None, inputs=None, tolerance=1e-5, **options):
    """Compile, run and compare. The oracle is TFLM unless every port is float."""
    ports = [tensor for side in oracles.signature(model) for tensor in side]
    is_float = all(tensor.dtype == "float32" for tensor in ports)
    inputs = oracles.random_inputs(model) if inputs is None else inputs
    expected = (oracle or (oracles.litert if is_float else oracles.tflm))(model, inputs)
    # The runtimes carry all of a file's state.
    compiled = compile_to(directory, model, cpu=cpu, **{"state": "carry", **options})
    assert_same(compiled.run(inputs), expected, tolerance)
    return compiled
