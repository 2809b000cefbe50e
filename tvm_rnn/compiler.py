"""The whole pipeline, from a model to an archive."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import tvm
from numpy.typing import ArrayLike

from tvm_rnn.build import build
from tvm_rnn.cpus import find_cpu
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.files import write_atomically
from tvm_rnn.frontend.load import import_model
from tvm_rnn.package.mlf import archive_bytes
from tvm_rnn.plugin import cpu_of_target
from tvm_rnn.recognise.partition import partition_for_rnn_mcu
from tvm_rnn.report import CompileReport


def compile_model(
    model: str | os.PathLike[str] | tvm.IRModule,
    output: str | os.PathLike[str],
    *,
    cpu: str | None = None,
    target: tvm.target.Target | None = None,
    module_name: str = "default",
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    constant_inputs: Mapping[str, ArrayLike] | None = None,
    state: Literal["carry", "reset"] = "carry",
) -> CompileReport:
    """Compile a model file or a Relax module to C, and write it as a Model Library Format archive.

    The core is `cpu`, such as "cortex-m4", or the `mcpu` of an `rnn-mcu` `target`; with neither,
    the C is portable. `state="reset"` clears on every run the state that would carry over.
    `input_shapes` and `constant_inputs` are as for `import_model`.
    On any `TvmRnnError` an existing `output` stays as it was.
    """
    if state not in ("carry", "reset"):
        raise TvmRnnError(f"state is {state!r}. Choose 'carry' or 'reset'.")
    if cpu and target is not None:
        raise TvmRnnError("both cpu and target are given. Pass one of them.")
    core = find_cpu(cpu if target is None else cpu_of_target(target))
    if isinstance(model, tvm.IRModule):
        if input_shapes or constant_inputs:
            raise TvmRnnError(
                "input_shapes and constant_inputs apply to files. Bind the module's own."
            )
        mod, origin = model, ""
    else:
        mod = import_model(model, input_shapes=input_shapes, constant_inputs=constant_inputs)
        origin = f"{model}: "
        if Path(output).exists() and Path(output).samefile(model):
            raise TvmRnnError(f"{output} is the model itself. Choose another output path.")
    try:
        partitioned = partition_for_rnn_mcu(mod)
        built = build(partitioned, core, module_name, reset_state=state == "reset")
    except TvmRnnError as error:
        raise TvmRnnError(f"{origin}{error}") from error
    content = archive_bytes(
        built.report, built.interface, built.sources, core, partitioned.script()
    )
    write_atomically(Path(output), content)
    return built.report
