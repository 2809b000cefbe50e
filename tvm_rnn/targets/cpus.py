"""The processors that code can be generated for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from tvm_rnn.errors import TvmRnnError

TARGET = "rnn-mcu"
DEFAULT_COMPILER = "gcc"
COMPILERS = (DEFAULT_COMPILER, "clang")

Isa = Literal["portable", "dsp", "helium"]


@dataclass(frozen=True)
class Cpu:
    """A core, and the directory of `kernels/` that serves it."""

    name: str | None
    isa: Isa
    #: VFMA beats VMUL followed by VADD. On the Cortex-M4 and M33 it takes three cycles to two.
    fast_fma: bool = False


ANY_CPU = Cpu(None, "portable")

CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("cortex-m0", "portable"),
        Cpu("cortex-m0plus", "portable"),
        Cpu("cortex-m3", "portable"),
        Cpu("cortex-m23", "portable"),
        Cpu("cortex-m4", "dsp"),
        Cpu("cortex-m7", "dsp", fast_fma=True),
        Cpu("cortex-m33", "dsp"),
        Cpu("cortex-m55", "helium", fast_fma=True),
        Cpu("cortex-m85", "helium", fast_fma=True),
    )
}


def cpu_of_target(target: Any) -> str | None:
    if TARGET not in list(target.keys):
        raise TvmRnnError(f"the target {target} is not ours. Use Target({TARGET!r}).")
    return str(target.attrs["mcpu"]) if "mcpu" in target.attrs else None


def find_cpu(name: str | None) -> Cpu:
    """Look up an `-mcpu` name; none means portable C."""
    if not name:
        return ANY_CPU
    if name.lower() not in CPUS:
        raise TvmRnnError(
            f"unknown CPU {name!r}. Choose one of {', '.join(map(str, CPUS))}, "
            "or name none for portable C."
        )
    return CPUS[name.lower()]
