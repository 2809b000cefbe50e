"""Build an archive with any compiler and flags, and run it on QEMU.

`run_archive` builds with fixed flags, and spends seconds on a project for each run.
"""

import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tvm_rnn.deploy.result import Memory
from tvm_rnn.support.files import data_directory
from tvm_rnn.targets.boards import find_board

GCC = "arm-none-eabi-gcc"
CLANG = shutil.which("clang-19") or shutil.which("clang")
#: The emulated board of each core. A Cortex-M0's code runs on an M3, which has more memory.
BOARDS = {
    "cortex-m0": "mps2-an385",
    "cortex-m3": "mps2-an385",
    "cortex-m4": "mps2-an386",
    "cortex-m7": "mps2-an500",
    "cortex-m33": "mps2-an505",
    "cortex-m55": "mps3-an547",
}

_FIRMWARE = data_directory("project_api") / "firmware"
_SOURCES = [_FIRMWARE / "cortex_m/startup.c", _FIRMWARE / "cortex_m/stack.c"]
_DRIVER = Path(__file__).with_name("driver.c")
_WARNINGS = ["-Wall", "-Wextra", "-Werror"]
_FILLER, _GAP_BYTES = 0x5A, 32
_TIMEOUT_SECONDS = 600


class BuildFailure(Exception):
    """The C did not compile, link or run."""


@dataclass(frozen=True)
class Build:
    core: str
    compiler: str
    flags: str

    def __str__(self):
        return f"{self.compiler} -mcpu={self.core} {self.flags}"

    @property
    def float_abi(self):
        if self.core in ("cortex-m0", "cortex-m3"):
            return "soft"
        return "softfp" if "-mfloat-abi=softfp" in self.flags else "hard"

    @property
    def target(self):
        sections = ["-ffunction-sections", "-fdata-sections"]
        return [f"-mcpu={self.core}", "-mthumb", f"-mfloat-abi={self.float_abi}", *sections]

    @property
    def command(self):
        """Clang compiles only the model, with the headers of the library that GCC links."""
        clang = [CLANG, "--target=arm-none-eabi", "-fshort-enums", "-isystem", _libc_headers()]
        program = clang if self.compiler == "clang" else [GCC]
        return [*program, *self.target, *_WARNINGS, *self.flags.split()]


class Firmware:
    """Keeps in `directory` the objects that all models share."""

    def __init__(self, directory):
        self._directory = directory

    def run(self, compiled, build, inputs):
        """The outputs, with a row for each call as in `inputs`, and the model's `Memory`."""
        work = self.directory_of(build)
        _call(
            [*build.command, f"-I{compiled.include}", "-c", compiled.source, "-o", "model.o"], work
        )
        objects = sorted(path.relative_to(work) for path in work.glob("build/firmware/*.o"))
        script = [
            "-nostartfiles",
            "-Wl,--gc-sections,-z,noexecstack",
            f"-T{_FIRMWARE}/cortex_m/firmware.ld",
        ]
        _call([GCC, *build.target, *script, *objects, "model.o", "-lm", "-o", "image.elf"], work)

        record = _record([*compiled.metadata["inputs"], *compiled.metadata["outputs"]])
        fed = np.full(len(inputs[0]) * record.itemsize, _FILLER, np.uint8)
        for name, values in zip(record.names, inputs, strict=False):
            fed.view(record)[name] = values
        offsets = [record.fields[name][1] for name in record.names]
        header = np.uint32([record.itemsize, len(inputs), len(offsets), *offsets])
        (work / "feed").write_bytes(header.tobytes() + fed.tobytes())
        _call(emulator(build), work)

        blocks, sizes = np.split(np.fromfile(work / "results", np.uint8), [fed.size])
        names = record.names[len(inputs) :]
        for name in names:
            fed.view(record)[name] = blocks.view(record)[name]
        if not np.array_equal(fed, blocks):
            raise BuildFailure("it wrote outside its outputs")
        flash, ram, stack = sizes.view(np.uint32).tolist()
        outputs = [blocks.view(record)[name] for name in names]
        return outputs, Memory(flash=flash, ram=ram, stack=stack)

    def directory_of(self, build):
        """Where a run leaves `model.o` and `image.elf`."""
        work = self._directory / f"{build.core}-{build.float_abi}"
        if not work.exists():
            (work / "build/firmware").mkdir(parents=True)
            (work / "build/memory.ld").write_text(_memory_script(BOARDS[build.core]))
            flags = [*build.target, "-O2", *_WARNINGS, f"-I{_FIRMWARE}"]
            _call([GCC, *flags, "-c", *_SOURCES, _DRIVER], work / "build/firmware")
        return work


def emulator(build):
    """The command that runs `image.elf`."""
    quiet = ["-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
    machine = ["-M", BOARDS[build.core], "-semihosting", "-kernel", "image.elf"]
    return ["qemu-system-arm", *machine, *quiet]


def _record(ports):
    """One call's buffers, apart from each other and with no more than their elements' alignment."""
    offsets, end = [], 0
    for port in ports:
        offsets.append(end - end % _GAP_BYTES + 2 * _GAP_BYTES + np.dtype(port["dtype"]).itemsize)
        end = offsets[-1] + port["size"]
    return np.dtype(
        {
            "names": [f"port{i}" for i in range(len(ports))],
            "formats": [(port["dtype"], tuple(port["shape"])) for port in ports],
            "offsets": offsets,
            "itemsize": end + _GAP_BYTES,
        }
    )


def _memory_script(board):
    memories = find_board(board).memories
    regions = (
        "{} : ORIGIN = {origin}, LENGTH = {length}".format(n, **m) for n, m in memories.items()
    )
    vectors = "BOOT" if "BOOT" in memories else "FLASH"
    return "\n".join(["MEMORY {", *regions, "}", f'REGION_ALIAS("VECTORS", {vectors});\n'])


@cache
def _libc_headers():
    dependencies = _call([GCC, "-M", "-include", "newlib.h", "-xc", "/dev/null"]).split()
    return next(Path(name).parent for name in dependencies if name.endswith("/newlib.h"))


def _call(command, directory=None):
    options = {"capture_output": True, "text": True, "timeout": _TIMEOUT_SECONDS}
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, cwd=directory, stdin=subprocess.DEVNULL, check=False, **options
        )
    except subprocess.TimeoutExpired:
        raise BuildFailure(f"{name} did not finish") from None
    if done.returncode:
        errors = [
            line
            for line in done.stderr.splitlines()
            if "error: " in line and "collect2" not in line
        ]
        raise BuildFailure(
            f"{name} exited with {done.returncode}: {errors[:1] or done.stderr[-300:]}"
        )
    return done.stdout
