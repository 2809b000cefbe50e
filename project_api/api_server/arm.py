"""Building a bare-metal Cortex-M image."""

import re
from pathlib import Path

from api_server import tools
from api_server.build import FIRMWARE, Build
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import Board
from tvm_rnn.targets.cpus import find_cpu

_CORTEX_M = "firmware/cortex_m"


def needed_tools(build: Build) -> list[tools.Tool]:
    return [tools.ARM_GCC, tools.CLANG] if build.uses_clang else [tools.ARM_GCC]


def build_image(build: Build, firmware_flags: list[str]) -> None:
    """Link the port, the core and the model. Clang compiles only the model; GCC does the rest."""
    target = find_cpu(build.board.cpu).compiler_flags(str(build.board.fpu))
    target += ["-ffunction-sections", "-fdata-sections"]
    gcc = model_compiler = [tools.ARM_GCC.path(), *target]
    if not Path(build.run([*gcc, "-print-file-name=libc.a"]).strip()).is_absolute():
        raise tools.not_installed(tools.NEWLIB)
    if build.uses_clang:
        model_compiler = [tools.CLANG.path(), "--target=arm-none-eabi", *target]
        model_compiler += ["-fshort-enums", "-isystem", _libc_headers(build, gcc)]

    start_up = (f"{_CORTEX_M}/{name}.c" for name in ("startup", "stack"))
    objects = build.compile_firmware(gcc + firmware_flags, *start_up)
    objects += build.compile_model(model_compiler)
    (build.directory / "build/memory.ld").write_text(_memory_script(build.board))
    link = ["-nostartfiles", "-Wl,--gc-sections,-z,noexecstack", f"-T{_CORTEX_M}/firmware.ld"]
    try:
        build.run([*gcc, *link, *objects, "-lm", "-o", FIRMWARE])
    except TvmRnnError as error:
        full = re.search(r"region .(\w+). overflowed by (\d+) bytes", str(error))
        if full is None:
            raise
        raise TvmRnnError(
            f"the model needs {int(full[2]):,} bytes more {full[1]} than "
            f"{build.board.name} has. Use a smaller model or a larger board."
        ) from error


def _memory_script(board: Board) -> str:
    regions = "".join(
        f"    {name} : ORIGIN = {memory['origin']:#010x}, LENGTH = {memory['length']}\n"
        for name, memory in board.memories.items()
        if name in ("BOOT", "FLASH", "RAM")
    )
    vectors = "BOOT" if "BOOT" in board.memories else "FLASH"
    return f'MEMORY\n{{\n{regions}}}\nREGION_ALIAS("VECTORS", {vectors});\n'


def _libc_headers(build: Build, gcc: list[str]) -> str:
    """Clang brings no C library for bare metal, so it borrows the one that GCC will link."""
    preprocessed = build.run([*gcc, "-E", "-include", "newlib.h", "-xc", "-"])
    return str(re.findall(r'"(.*)/newlib\.h"', preprocessed)[0])
