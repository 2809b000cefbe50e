"""Several trials in one archive, behind a dispatcher that `runner.py` drives."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from tvm_rnn.farm.runner import crowded_flash, module_name
from tvm_rnn.lower.schedule.arena import ALIGNMENT
from tvm_rnn.package.tar import tar_bytes
from tvm_rnn.targets.boards import Board
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.tune.trial import Trial

#: Stands for the module's name, which depends on the trial's place in an image.
_UNNAMED = "unnamed_trial"
_HOOKS = f"#define TVMGEN_{_UNNAMED.upper()}_LAYER_HOOKS\n"
#: Guesses, in bytes. An image that still proves too large is split.
_FIRMWARE_FLASH, _FIRMWARE_RAM, _CODE_FLASH = 24 * 1024, 4 * 1024, 6 * 1024

_HEADER = """\
#include <stdint.h>

struct tvmgen_image_inputs { void *request; };
struct tvmgen_image_outputs { void *state; };

int32_t tvmgen_image_run(struct tvmgen_image_inputs *inputs, struct tvmgen_image_outputs *outputs);
void tvmgen_image_reset(void);
"""


@dataclass(frozen=True)
class Code:
    """A trial with its C, which is slow enough to write that it is kept."""

    trial: Trial
    #: By path in the archive.
    files: dict[str, str]
    constant_bytes: int

    @staticmethod
    def of(trial: Trial) -> Code:
        module = trial.module(_UNNAMED)
        c = module.sources
        files = {f"include/{name}": text for name, text in c.headers.items()}
        files |= {f"src/{name}": text for name, text in c.sources.items()}
        return Code(trial, files, module.constant_bytes)

    @property
    def digest(self) -> str:
        """Equal for configurations that differ only in knobs which change nothing here."""
        text = re.sub(r"/\*.*?\*/", "", "".join(self.files.values()), flags=re.DOTALL)
        return hashlib.sha256(text.encode()).hexdigest()[:12]


def fits(codes: Sequence[Code], flash: int | None, ram: int | None) -> bool:
    """Whether one image of them is likely to fit a board."""
    starts = sum(map(len, {code.trial.start for code in codes}))
    stored = _FIRMWARE_FLASH + starts + sum(code.constant_bytes + _CODE_FLASH for code in codes)
    return (not flash or stored <= flash) and (not ram or _FIRMWARE_RAM + sum(_ram(codes)) <= ram)


def _ram(codes: Sequence[Code]) -> tuple[int, int]:
    """The sizes of the state and the workspace, which the trials take turns to use."""
    programs = [code.trial.program for code in codes]
    state = max([ALIGNMENT, *(program.state_bytes for program in programs)])
    return state, max([ALIGNMENT, *(program.workspace_bytes for program in programs)])


def image_bytes(board: Board, codes: Sequence[Code]) -> bytes:
    """With no trials, candidate 0 does nothing, which shows whether a board works at all."""
    state_bytes, workspace_bytes = _ram(codes)
    crowded = crowded_flash(board)
    template = Path(__file__).with_name("image.c.j2").read_text(encoding="utf-8")
    dispatcher = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        trials={module_name(n): code.trial for n, code in enumerate(codes)},
        starts=list(dict.fromkeys(code.trial.start for code in codes)),
        state_bytes=state_bytes,
        workspace_bytes=workspace_bytes,
        alignment=ALIGNMENT,
        crowded=crowded,
    )
    files = {"include/tvmgen_image.h": _HEADER, "src/image_lib0.c": dispatcher}
    for n, code in enumerate(codes):
        for path, text in code.files.items():
            files[_named(path, n)] = _named(
                _HOOKS + text if crowded and path.endswith(".c") else text, n
            )
    module = {
        "isa": find_cpu(board.target_cpu).isa,
        "inputs": [{"name": "request", "shape": [2], "dtype": "int32", "size": 8}],
        "outputs": [
            {"name": "state", "shape": [state_bytes], "dtype": "uint8", "size": state_bytes}
        ],
    }
    members = {f"codegen/host/{path}": text for path, text in files.items()}
    members["metadata.json"] = json.dumps({"version": 7, "modules": {"image": module}})
    return tar_bytes({path: text.encode() for path, text in members.items()})


def _named(text: str, candidate: int) -> str:
    name = module_name(candidate)
    return text.replace(_UNNAMED, name).replace(_UNNAMED.upper(), name.upper())
