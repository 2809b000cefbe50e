"""The text of every exported file, by its path in the directory."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import jinja2

from tvm_rnn.code import c_text
from tvm_rnn.export.manifest import ModelEntry
from tvm_rnn.export.model import ALIGNMENT, Model
from tvm_rnn.export.requirements import LIBM
from tvm_rnn.version import __version__

#: For each kind of export, its build files and their templates.
BUILD_FILES = {
    "cubemx": {"tvm_rnn.cmake": "cubemx/tvm_rnn.cmake", "tvm_rnn.mk": "cubemx/tvm_rnn.mk"},
    "zephyr-module": {
        "CMakeLists.txt": "zephyr/CMakeLists.txt",
        **{
            f"zephyr/{name}": f"zephyr/{name}"
            for name in ("module.yml", "Kconfig", "tvm_rnn_math.h", "tvm_rnn_errno.c")
        },
    },
    "cmake": {"CMakeLists.txt": "cmake/CMakeLists.txt"},
}
_RUNTIME = (
    "include/ai_runtime_api.h",
    "include/ai_runtime_pool.h",
    "include/stai.h",
    "include/stai_debug.h",
    "include/tvm_rnn_buffers.h",
    "src/ai_runtime_api.c",
    "src/stai_runtime.c",
)
_PER_MODEL = {
    "include/{}.h": "model.h",
    "include/{}_config.h": "config.h",
    "include/{}_data.h": "data.h",
    "include/{}_stai.h": "stai.h",
    "src/{}.c": "model.c",
    "src/{}_data.c": "data.c",
    "src/{}_stai.c": "stai.c",
}
#: The linker can then drop the buffers of whichever API the application does not use.
_COMMON_FLAGS = "-std=c11 -ffunction-sections -fdata-sections"
#: Fused or reordered float arithmetic would give other results than `tvmc run` does.
_KERNEL_FLAGS = "-O2 -fno-fast-math -ffp-contract=off -DTVM_RNN_HAS_KERNEL_FLAGS"


@dataclass(frozen=True)
class Memory:
    instances: int
    static_arena: bool
    #: Linker sections for any of "weights", "arena" and "state".
    sections: dict[str, str]


def model_files(model: Model, memory: Memory) -> dict[str, str]:
    context = {"model": model, "memory": memory, "m": model.name, "M": model.name.upper()}
    files = {f"include/{name}": text for name, text in model.headers.items()}
    for path, template in _PER_MODEL.items():
        files[path.format(model.name)] = _render(f"model/{template}", **context)
    for index, source in enumerate(model.sources):
        text = _render("model/lib.c", source=source.rstrip(), **context)
        files[f"src/{model.name}_lib{index}.c"] = text
    return files


def shared_files(kind: str, models: Mapping[str, ModelEntry]) -> dict[str, str]:
    """The runtime and the build files, which list every model in the directory."""
    kernels = sorted(
        path
        for name, entry in models.items()
        for path in entry.files
        if re.fullmatch(rf"src/{name}_lib\d+\.c", path)
    )
    paths = [*_RUNTIME, *(path for entry in models.values() for path in entry.files)]
    libm = {function for entry in models.values() for function in entry.libm}
    context = {
        "names": sorted(models),
        "kernel_sources": kernels,
        "api_sources": sorted(p for p in paths if p.endswith(".c") and p not in kernels),
        "common_flags": _COMMON_FLAGS,
        "kernel_flags": _KERNEL_FLAGS,
        "uses_fpu": any(entry.uses_fpu for entry in models.values()),
        "libm": {function: count for function, count in LIBM.items() if function in libm},
    }
    templates = {path: f"runtime/{path.partition('/')[2]}" for path in _RUNTIME} | BUILD_FILES[kind]
    return {path: _render(template, **context) for path, template in templates.items()}


def _braces(items: Iterable[object]) -> str:
    return "{" + (", ".join(map(str, items)) or "0") + "}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tvm_rnn.export"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(braces=_braces, literal=c_text.literal, string=c_text.string_literal)
_TEMPLATES.globals.update(
    alignment=ALIGNMENT,
    notice="Written by tvmc export; do not edit.",
    release=tuple(map(int, re.findall(r"\d+", f"{__version__}.0.0")[:3])),
    version=__version__,
)


def _render(template: str, /, **context: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(context)
