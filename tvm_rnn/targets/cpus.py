"""The table of cores, for the compiler and the Project API servers alike."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from tvm_rnn.errors import TvmRnnError

TARGET = "rnn-mcu"
DEFAULT_COMPILER = "gcc"
COMPILERS = (DEFAULT_COMPILER, "clang")

#: The directories of `kernels/`. A core also runs those before its own.
Isa = Literal["portable", "dsp", "helium"]
ISAS: tuple[Isa, ...] = get_args(Isa)


@dataclass(frozen=True)
class Target:
    """A row of `cores.json`."""

    #: Its `-mcpu` name; None for portable C that may be built for any core.
    name: str | None
    isa: Isa
    #: Which fitted prices of instructions, code and stack its estimates use.
    prices: str
    #: The FPUs that it can come with, and the flags that each adds to the compiler's.
    fpus: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    #: The module of `api_server` that counts its cycles. Without one, a cost is in instructions.
    cycle_model: str | None = None
    #: VFMA beats VMUL followed by VADD. On the Cortex-M4 and M33 it takes three cycles to two.
    fast_fma: bool = False
    #: It starts a load or a shift together with a multiplication, if they are neighbours.
    dual_issue: bool = False
    #: The instruction cache of its usual chips, where that is small enough to limit a loop.
    loop_bytes: int | None = None

    @property
    def lanes(self) -> int:
        """The 32-bit elements that one instruction works on."""
        return 4 if self.isa == "helium" else 1

    def compiler_flags(self, fpu: str) -> list[str]:
        """For GCC and Clang alike. `fpu` is one of `fpus`, or `none`."""
        floats = ["-mfloat-abi=soft"] if fpu == "none" else ["-mfloat-abi=hard", *self.fpus[fpu]]
        return [f"-mcpu={self.name}", "-mthumb", *floats]


ANY_CPU = Target(None, "portable", prices="thumb2")
CPUS = {
    name: Target(name, **row)
    for name, row in json.loads(Path(__file__).with_name("cores.json").read_bytes()).items()
}


def cpu_of_target(target: Any) -> str | None:
    if TARGET not in list(target.keys):
        raise TvmRnnError(f"the target {target} is not ours. Use Target({TARGET!r}).")
    return str(target.attrs["mcpu"]) if "mcpu" in target.attrs else None


def find_cpu(name: str | None) -> Target:
    """Look up an `-mcpu` name; none means portable C."""
    if not name:
        return ANY_CPU
    if name.lower() not in CPUS:
        raise TvmRnnError(
            f"unknown CPU {name!r}. Choose one of {', '.join(CPUS)}, or name none for portable C."
        )
    return CPUS[name.lower()]
