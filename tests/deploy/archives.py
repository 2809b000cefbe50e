"""Small hand-written archives, so that these tests do not depend on the compiler."""

from __future__ import annotations

import io
import json
import math
import shutil
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest

_MISSING = [tool for tool in ("arm-none-eabi-gcc", "qemu-system-arm") if not shutil.which(tool)]
needs_arm = pytest.mark.skipif(bool(_MISSING), reason=f"needs {' and '.join(_MISSING)}")
needs_clang = pytest.mark.skipif(
    not (shutil.which("clang-19") or shutil.which("clang")), reason="needs Clang"
)
M4, M55 = "mps2-an386", "mps3-an547"
ARM_BOARDS = [pytest.param(board, marks=needs_arm) for board in (M4, M55)]
BOARDS = ["host", *ARM_BOARDS]
ONE_PER_PLATFORM = BOARDS[:2]

#: Elements of `x`: enough for several frames.
LENGTH = 5000
#: A name that C, a shell, make or a markup language would trip over.
AWKWARD = 'a"*/ $(b) `c` [/bold]\x1b[2J'

HEADER = """
#include <stdint.h>
struct tvmgen_toy_inputs { void *x; void *gain; };
struct tvmgen_toy_outputs { void *sums; void *scaled; };
int32_t tvmgen_toy_run(struct tvmgen_toy_inputs *inputs, struct tvmgen_toy_outputs *outputs);
void tvmgen_toy_reset(void);
void tvmgen_toy_layer_begin(int32_t layer);
void tvmgen_toy_layer_end(int32_t layer, const void *output, uint32_t size);
"""

PRELUDE = """
#include <string.h>
#include "tvmgen_toy.h"
#ifdef TVMGEN_TOY_LAYER_HOOKS
#define BEGIN(layer) tvmgen_toy_layer_begin(layer)
#define END(layer) tvmgen_toy_layer_end(layer, 0, 0)
#else
#define BEGIN(layer)
#define END(layer)
#endif
"""

#: `sums` is the sum of every `x` since reset; `scaled` is `gain` times the invocations so far.
ACCUMULATOR = f"""
static int32_t state[{LENGTH}], invocations;
void tvmgen_toy_reset(void) {{ memset(state, 0, sizeof state); invocations = 0; }}
int32_t tvmgen_toy_run(struct tvmgen_toy_inputs *inputs, struct tvmgen_toy_outputs *outputs) {{
    const int8_t *x = inputs->x;
    const float *gain = inputs->gain;
    int32_t *sums = outputs->sums;
    float *scaled = outputs->scaled;
    for (int step = 0; step < 5; step++) {{
        BEGIN(0);
        for (int i = step; i < {LENGTH}; i += 5) sums[i] = state[i] += x[i];
        END(0);
    }}
    BEGIN(1);
    invocations++;
    for (int i = 0; i < 3; i++) scaled[i] = gain[i] * (float)invocations;
    END(1);
    return 0;
}}
"""


def running(body: str, declarations: str = "") -> str:
    """The source of a stateless model that runs `body`."""
    return f"""{declarations}
void tvmgen_toy_reset(void) {{}}
int32_t tvmgen_toy_run(struct tvmgen_toy_inputs *inputs, struct tvmgen_toy_outputs *outputs) {{
    (void)inputs, (void)outputs;
    {body}
    return 0;
}}
"""


def _tensor(name: str, shape: list[int], dtype: str, **quantisation: float) -> dict[str, Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    entry = {"name": name, "shape": shape, "dtype": dtype, "size": size}
    return entry | {"scale": None, "zero_point": None} | quantisation


def metadata(**changes: Any) -> dict[str, Any]:
    module = {
        "inputs": [
            _tensor("x:0", [1, LENGTH], "int8", scale=0.5, zero_point=-3),
            _tensor("gain", [1, 3], "float32"),
        ],
        "outputs": [_tensor(AWKWARD, [1, LENGTH], "int32"), _tensor("scaled", [1, 3], "float32")],
        "layers": [
            {"name": "sum0", "kind": "rnn", "macs": LENGTH, "kernels": ["portable.add"]},
            {"name": AWKWARD, "kind": "mul", "macs": 0, "kernels": []},
        ],
        "isa": "portable",
    }
    return {"version": 7, "modules": {"toy": module | changes}}


def write_archive(
    path: Path,
    source: str = ACCUMULATOR,
    members: dict[str, str | None] | None = None,
    **changes: Any,
) -> Path:
    """`members` adds, replaces or (with None) drops files; `changes` go into the metadata."""
    files = {
        "./metadata.json": json.dumps(metadata(**changes)),
        "./codegen/host/include/tvmgen_toy.h": HEADER,
        "./codegen/host/src/toy $(lib) 0.c": PRELUDE + source,
    } | (members or {})
    with tarfile.open(path, "w") as tar:
        for name, text in files.items():
            if text is not None:
                member = tarfile.TarInfo(name)
                member.size = len(text.encode())
                tar.addfile(member, io.BytesIO(text.encode()))
    return path


def sample_inputs(invocations: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(1)
    return {
        "x:0": generator.integers(-128, 128, (invocations, 1, LENGTH), np.int8),
        "gain": generator.normal(size=(invocations, 1, 3)).astype(np.float32),
    }
