"""Make a model from its number, and hold each build of it against the host's."""

import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from tests.fuzz.compilers.firmware import Build, BuildFailure
from tests.fuzz.compilers.onnx_graphs import random_net
from tests.fuzz.compilers.tflite_graphs import random_layers, random_recurrent
from tests.support import oracles
from tests.support.harness import compile_to
from tvm_rnn import TvmRnnError
from tvm_rnn.driver.choose import plan
from tvm_rnn.driver.choose.lookup import Lookup
from tvm_rnn.lower.emit.module import emit_module
from tvm_rnn.lower.schedule.workloads import Decision

#: As `tvmc` builds and budgets assume; then in GNU C, where GCC fuses more float operations.
FLAGS = ("-std=c11 -O2", "-O3", "-Os")
_IMPORTED = ("float32", "int8", "int16x8", "hybrid")
#: The family of the model, the type in its file, and the options that quantise it.
KINDS = [
    *((family, dtype, {}) for family in ("recurrent", "layers") for dtype in _IMPORTED),
    *[("onnx", "float32", {})] * 3,
    *(
        (family, "float32", {"quantize": mode, "quantize_io": integer_ports})
        for family in ("onnx", "recurrent")
        for mode, integer_ports in (
            *(("int8", False), ("int8", True), ("int16x8", False), ("int16x8", True)),
            ("hybrid", False),
        )
    ),
]
_CALLS, _CALIBRATION_SAMPLES = 4, 64
#: Shares of an output's peak. Builds differ in which multiplications and additions they fuse, and
#: where a float is then rounded to 8 bits, its last bit can move the result by a whole step.
_FLOAT_TOLERANCE, _ROUNDING_TOLERANCE = 1e-4, 0.02


@dataclass(frozen=True)
class Case:
    number: int
    seed: int
    family: str
    dtype: str
    content: bytes
    options: dict

    def __str__(self):
        flags = [f"{k}={self.options[k]}" for k in ("quantize", "quantize_io") if k in self.options]
        return " ".join([f"model {self.number}:", self.family, self.dtype, *flags])

    @property
    def float_tolerance(self):
        rounds = self.dtype == "hybrid" or "quantize" in self.options
        return _ROUNDING_TOLERANCE if rounds else _FLOAT_TOLERANCE


@dataclass(frozen=True)
class Outcome:
    build: Build
    #: "agrees", "refused" (by tvm-rnn, so nothing was built), "fails", "differs" or "too large".
    verdict: str
    detail: str = ""


def make_case(number, seed=0):
    rng = np.random.default_rng([seed, number])
    family, dtype, quantisation = KINDS[number % len(KINDS)]
    if family == "onnx":
        net = random_net(rng, smooth=bool(quantisation))
        content, shapes = net.content(), {name: x.shape[1:] for name, x in net.feeds.items()}
    else:
        content = (random_recurrent if family == "recurrent" else random_layers)(rng, dtype)
        shapes = {tensor.name: tensor.shape for tensor in oracles.signature(content)[0]}
    options = {"state": "carry", **quantisation}
    if quantisation:
        samples = {n: rng.standard_normal((_CALIBRATION_SAMPLES, *s)) for n, s in shapes.items()}
        options |= {"calibration": samples, "min_snr": 0}
    return Case(number, seed, family, dtype, content, options)


def compile_case(case, core, directory):
    """Some models get random kernels, and some the rolled loops of a tight budget."""
    rng = np.random.default_rng([case.seed, case.number, 1])

    def choose(_lookup, cpu, workload):
        space = workload.space(cpu)
        return Decision(space[rng.integers(len(space))])

    def rolled(*arguments, **_):
        return emit_module(*arguments, may_unroll=False)

    with (
        mock.patch.object(Lookup, "__call__", choose) if rng.integers(2) else nullcontext(),
        mock.patch.object(plan, "emit_module", rolled) if rng.random() < 0.3 else nullcontext(),
    ):
        return compile_to(directory, case.content, cpu=core, **case.options)


def random_inputs(compiled, rng):
    def draw(dtype, shape):
        if dtype == "float32":
            return rng.standard_normal(shape, dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    return [draw(port["dtype"], (_CALLS, *port["shape"])) for port in compiled.metadata["inputs"]]


def difference(got, expected, float_tolerance):
    """What is wrong with the first output that differs, if any does."""
    for index, (actual, wanted) in enumerate(zip(got, expected, strict=True)):
        peak = np.abs(wanted.astype("f8")).max()
        error = np.abs(actual.astype("f8") - wanted).max()
        if not error <= (float_tolerance * peak if wanted.dtype.kind == "f" else 0):
            return (
                f"output {index} ({wanted.dtype}) is off by {error:.3g}, and its peak is {peak:.3g}"
            )
    return ""


def check_case(case, builds, firmware):
    """An outcome for each build."""
    for core in dict.fromkeys(build.core for build in builds):
        group = [build for build in builds if build.core == core]
        with tempfile.TemporaryDirectory() as directory:
            try:
                compiled = compile_case(case, core, Path(directory))
                inputs = random_inputs(compiled, np.random.default_rng([case.seed, case.number, 2]))
                expected = compiled.run_sanitised(inputs)
            except TvmRnnError as error:
                yield from (Outcome(build, "refused", str(error)) for build in group)
            except AssertionError as error:
                yield from (Outcome(build, "fails", f"on the host: {error}") for build in group)
            else:
                for build in group:
                    yield _judge(case, compiled, build, firmware, inputs, expected)


def _judge(case, compiled, build, firmware, inputs, expected):
    try:
        outputs, memory = firmware.run(compiled, build, inputs)
    except BuildFailure as error:
        return Outcome(build, "fails", str(error))
    if detail := difference(outputs, expected, case.float_tolerance):
        return Outcome(build, "differs", detail)
    footprint = compiled.report.footprint
    ram = memory.ram + memory.stack + footprint.io
    if build.flags == FLAGS[0] and (
        memory.flash > footprint.flash_bound or ram > footprint.ram_bound
    ):
        bounds = f"{footprint.flash_bound} and {footprint.ram_bound}"
        return Outcome(build, "too large", f"flash {memory.flash} and RAM {ram}, for {bounds}")
    return Outcome(build, "agrees")
