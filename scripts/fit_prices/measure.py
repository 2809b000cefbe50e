"""What a module's C really takes: built with -O2, linked, and run on QEMU."""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from api_server import costs
from tests.fuzz.compilers.firmware import Build, Firmware, emulator
from tvm_rnn.ir.graph import Array
from tvm_rnn.lower.emit.interface import Interface, TensorInfo
from tvm_rnn.support.files import data_directory, write_atomically
from tvm_rnn.targets.cpus import CPUS

#: The second call is timed, up to the start of the third.
_CALLS = 3
#: A probe leaves some of its module unused.
_FLAGS = "-std=c11 -O2 -fstack-usage -w"


@dataclass(frozen=True)
class Measurement:
    #: From each entry of the marker to the next, in one call. Cycles only where they have a model.
    instructions: list[int]
    cycles: list[int]
    flash: int
    ram: int
    stack: int
    #: By function.
    code_bytes: dict[str, int]
    frame_bytes: dict[str, int]


class Bench:
    """Keeps its measurements in `directory`, so that only changed C is built again."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._own = directory, threading.local()
        self._plugin = directory / "clock.so"
        sources = data_directory("project_api") / "qemu/plugin"
        plugin = costs.plugin_build_arguments(sources, _output("qemu-system-arm", "--version"))
        _output("cc", "-O2", *plugin, "-o", self._plugin)

    @property
    def _firmware(self) -> Firmware:
        """Each thread builds in a directory of its own, which goes when the thread does."""
        if not hasattr(self._own, "scratch"):
            self._own.scratch = tempfile.TemporaryDirectory(dir=self._directory)
        return Firmware(Path(self._own.scratch.name))

    def measure(
        self, text: str, interface: Interface, core: str, compiler: str, marker: str
    ) -> Measurement:
        """`text` is a whole module, and `marker` one of its functions."""
        build = Build(core, compiler, _FLAGS)
        key = hashlib.sha256(f"{build}{CPUS[core].cycle_model}{marker}{text}".encode()).hexdigest()
        if not (kept := self._directory / f"{key}.json").exists():
            found = self._run(text, interface, build, marker)
            write_atomically(kept, json.dumps(asdict(found)).encode())
        return Measurement(**json.loads(kept.read_text()))

    def _run(self, text: str, interface: Interface, build: Build, marker: str) -> Measurement:
        work = self._firmware.directory_of(build)
        (work / "model.c").write_text(text)
        ports = {"inputs": _ports(interface.inputs), "outputs": _ports(interface.outputs)}
        compiled = SimpleNamespace(include=work, source=work / "model.c", metadata=ports)
        _, memory = self._firmware.run(compiled, build, list(map(_draw, interface.inputs)))

        model = CPUS[build.core].cycle_model
        flags = costs.objdump_flags(model)
        listing = costs.disassemble(_output("arm-none-eabi-objdump", *flags, work / "image.elf"))
        symbols = _output("arm-none-eabi-nm", "-S", work / "model.o")
        sizes = {n: int(size, 16) for size, n in re.findall(r"(?m)^\w+ (\w+) [tT] (\w+)$", symbols)}
        frames = Counter({name: _pushed(listing, name, size) for name, size in sizes.items()})
        # Compilers know nothing of the frame of a function in assembly.
        known = re.findall(r":(\w+)\t(\d+)\t", (work / "model.su").read_text())
        frames |= Counter({name: int(size) for name, size in known})
        return Measurement(
            self._time(build, listing, marker, None),
            self._time(build, listing, marker, model) if model else [],
            **asdict(memory),
            code_bytes=sizes,
            frame_bytes={name: frames[name] for name in sizes},
        )

    def _time(
        self, build: Build, listing: costs.Listing, marker: str, cycle_model: str | None
    ) -> list[int]:
        work = self._firmware.directory_of(build)
        (work / "costs.bin").write_bytes(costs.cost_table(listing, cycle_model))
        counted = costs.counting_arguments(cycle_model)
        options = f"costs=costs.bin,{counted},sample={listing.symbols[marker]},fd=1"
        command = [*emulator(build), "-plugin", f"{self._plugin},{options}"]
        done = subprocess.run(
            command, cwd=work, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )
        clock = np.frombuffer(done.stdout, np.uint64)
        return list(map(int, np.diff(clock)[len(clock) // _CALLS :][: len(clock) // _CALLS]))


def _pushed(listing: costs.Listing, name: str, size: int) -> int:
    """The bytes of the registers that a function saves."""
    start = listing.symbols.get(name, -size)
    code = [each for at, each in listing.instructions.items() if start <= at < start + size]
    return 4 * sum(each.listed_words for each in code if re.match("v?push|stmdb", each.mnemonic))


def _ports(tensors: Sequence[TensorInfo]) -> list[dict[str, object]]:
    return [{"dtype": str(x.dtype), "shape": x.shape, "size": x.size} for x in tensors]


def _draw(tensor: TensorInfo) -> Array:
    """Like normalised features. An integer with no scale may be an index, so it is zero."""
    values = np.random.default_rng(0).standard_normal((_CALLS, *tensor.shape))
    if tensor.scale and not tensor.dtype.is_float:
        values = np.clip(values / tensor.scale + (tensor.zero_point or 0), *tensor.dtype.limits)
    return (values * bool(tensor.scale or tensor.dtype.is_float)).astype(tensor.dtype)


def _output(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
