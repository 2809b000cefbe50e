"""Compile recurrent networks to exact, fast C for microcontrollers.

The names below are the public API; every submodule is private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.version import __version__

if TYPE_CHECKING:
    from tvm_rnn.compiler import compile_model
    from tvm_rnn.deploy.run import RunResult, run_archive
    from tvm_rnn.frontend.load import import_model
    from tvm_rnn.recognise.extensions import CellStep, CellTensor, CustomCell
    from tvm_rnn.recognise.partition import partition_for_rnn_mcu
    from tvm_rnn.report import CompileReport

__all__ = [
    "CellStep",
    "CellTensor",
    "CompileReport",
    "CustomCell",
    "RunResult",
    "TvmRnnError",
    "__version__",
    "compile_model",
    "import_model",
    "partition_for_rnn_mcu",
    "run_archive",
]

# Importing TVM takes seconds, which `tvmc --help` and `tvmc run` should not pay.
_HOMES = {
    "CellStep": "recognise.extensions",
    "CellTensor": "recognise.extensions",
    "CompileReport": "report",
    "CustomCell": "recognise.extensions",
    "RunResult": "deploy.run",
    "compile_model": "compiler",
    "import_model": "frontend.load",
    "partition_for_rnn_mcu": "recognise.partition",
    "run_archive": "deploy.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
