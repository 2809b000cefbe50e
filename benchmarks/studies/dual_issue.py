"""The int8 matrix kernels on a Cortex-M7, by LLVM's model of its pipes."""

from __future__ import annotations

import re
import shutil
import subprocess
from dataclasses import replace

from benchmarks.errors import SkippedError
from benchmarks.markdown import table
from benchmarks.settings import Settings
from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.lower.emit.kernels import kernel_function
from tvm_rnn.lower.schedule.program import Kernel
from tvm_rnn.targets.cpus import CPUS, Target
from tvm_rnn.targets.variants import VARIANTS, Variant

_KERNELS = ("dsp.int8_pairs", "dsp.int8_two_steps")
_ROWS, _COLUMNS, _PASSES = 256, (64, 256), 20


def run(settings: Settings) -> str:
    program = shutil.which("llvm-mca-19") or shutil.which("llvm-mca")
    if program is None:
        raise SkippedError("it needs llvm-mca, which Debian has in llvm-19")
    m7 = CPUS["cortex-m7"]
    orders = replace(m7, dual_issue=False), m7
    lines = [
        [f"`{v.name}`", str(n), *(f"{_per_mac(program, v, n, cpu):.2f}" for cpu in orders)]
        for v in VARIANTS
        if v.name in _KERNELS
        for n in _COLUMNS
    ]
    version = re.search(
        r"version (\S+)", subprocess.check_output([program, "--version"], text=True)
    )
    figures = table(["Kernel", "Columns", "The Cortex-M4's order", "Its own order"], lines)
    return f"Cycles per MAC, by llvm-mca {version[1] if version else ''}.\n\n{figures}"


def _per_mac(program: str, variant: Variant, columns: int, cpu: Target) -> float:
    """Of a whole pass over the rows, with its stores. llvm-mca follows no branch."""
    knobs = variant.default_knobs(cpu, _ROWS, columns)
    kernel = Kernel(variant, variant.name, INT8, columns, tuple(knobs.items()), _ROWS)
    text = kernel_function("kernel", kernel, cpu).text
    assert text
    assembly = "\n".join(re.findall(r'"(.*)\\n"', text(""))).replace("; ", "\n")
    trace = assembly[assembly.index("1:") + 2 : assembly.index("bne 1b")] + "bne 1b"
    trips = variant.loops(cpu, columns, knobs).trips
    trace = re.sub(r"(?s)2:(.*bne 2b)", lambda loop: loop[1] * trips, trace)
    options = ["-mtriple=thumbv7em", f"-mcpu={cpu.name}", f"-iterations={_PASSES}"]
    report = subprocess.check_output(
        [program, *options], input=re.sub(r"bne \db", "bne .\n", trace), text=True
    )
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0])
    return cycles / (_PASSES * knobs["rows"] * columns * variant.vectors)
