"""Building a bare-metal Cortex-M image."""

from __future__ import annotations

import re
from pathlib import Path

from api_server import tools
from api_server.build import FIRMWARE, Build
from api_server.errors import ProjectError


def needed_tools(build: Build) -> list[tools.Tool]:
    return [tools.ARM_GCC, tools.CLANG] if build.compiler == "clang" else [tools.ARM_GCC]


def build_image(build: Build, firmware_flags: list[str]) -> None:
    """Link the image with port/firmware.ld. Clang compiles only the model; GCC does the rest."""
    target = [f"-mcpu={build.board['cpu']}", "-mthumb", f"-mfloat-abi={build.board['float_abi']}"]
    target += ["-ffunction-sections", "-fdata-sections"]
    gcc = model_compiler = [tools.ARM_GCC.path(), *target]
    if not Path(build.run([*gcc, "-print-file-name=libc.a"]).strip()).is_absolute():
        raise tools.not_installed(tools.NEWLIB)
    if build.compiler == "clang":
        model_compiler = [tools.CLANG.path(), "--target=arm-none-eabi", *target]
        model_compiler += ["-fshort-enums", "-isystem", _libc_headers(build, gcc)]

    objects = build.compile_firmware(gcc + firmware_flags) + build.compile_model(model_compiler)
    regions = "".join(
        f"    {name} : ORIGIN = {memory['origin']}, LENGTH = {memory['length']}\n"
        for name, memory in build.board["memories"].items()
    )
    (build.directory / "build/memory.ld").write_text(f"MEMORY\n{{\n{regions}}}\n")
    link = ["-nostartfiles", "-Wl,--gc-sections,-z,noexecstack", "-Tport/firmware.ld"]
    try:
        build.run([*gcc, *link, *objects, "-lm", "-o", FIRMWARE])
    except ProjectError as error:
        full = re.search(r"region .(\w+). overflowed by (\d+) bytes", str(error))
        if full is None:
            raise
        raise ProjectError(
            f"the model needs {int(full[2]):,} bytes more {full[1]} than the board has. "
            "Use a smaller model or a larger board."
        ) from error


def _libc_headers(build: Build, gcc: list[str]) -> str:
    """Clang brings no C library for bare metal, so it borrows the one that GCC will link."""
    preprocessed = build.run([*gcc, "-E", "-include", "newlib.h", "-xc", "-"])
    return str(re.findall(r'"(.*)/newlib\.h"', preprocessed)[0])
