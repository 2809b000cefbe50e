"""Compile recurrent networks to exact, fast C for microcontrollers.

The names below are the public API; every submodule is private.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.version import __version__

__all__ = [
    "Accuracy",
    "Board",
    "BoardFit",
    "CellStep",
    "CellTensor",
    "CompileReport",
    "Consumer",
    "CustomCell",
    "ExportResult",
    "Footprint",
    "Inspection",
    "LayerAccuracy",
    "LayerCost",
    "LayerFootprint",
    "LayerInspection",
    "LayerReport",
    "Memory",
    "MemoryUse",
    "NearMiss",
    "OutputAccuracy",
    "OutputCheck",
    "RunResult",
    "Saturation",
    "Saving",
    "StatePair",
    "StreamedOutput",
    "Streaming",
    "Stretch",
    "TaskResult",
    "TuningResult",
    "TvmRnnError",
    "UnsupportedOperator",
    "ValidationResult",
    "__version__",
    "build_project",
    "compile_model",
    "create_project",
    "export_archive",
    "flash_project",
    "import_model",
    "inspect_model",
    "list_boards",
    "partition_for_rnn_mcu",
    "run_archive",
    "run_project",
    "serve_board",
    "template_directory",
    "tune_model",
    "validate_model",
]

# Importing TVM takes seconds, which `tvmc --help` and `tvmc run` should not pay.
_HOMES = {
    "Accuracy": "report",
    "Board": "targets.boards",
    "BoardFit": "inspect.result",
    "CellStep": "passes.recognise.plugins",
    "CellTensor": "passes.recognise.plugins",
    "CompileReport": "report",
    "Consumer": "report",
    "CustomCell": "passes.recognise.plugins",
    "ExportResult": "export.export",
    "Footprint": "report",
    "Inspection": "inspect.result",
    "LayerAccuracy": "report",
    "LayerCost": "deploy.result",
    "LayerFootprint": "report",
    "LayerInspection": "inspect.result",
    "LayerReport": "report",
    "Memory": "deploy.result",
    "MemoryUse": "report",
    "NearMiss": "report",
    "OutputAccuracy": "report",
    "OutputCheck": "validate.result",
    "RunResult": "deploy.result",
    "Saturation": "validate.result",
    "Saving": "report",
    "StatePair": "report",
    "StreamedOutput": "report",
    "Streaming": "report",
    "Stretch": "validate.result",
    "TaskResult": "tune.result",
    "TuningResult": "tune.result",
    "UnsupportedOperator": "inspect.result",
    "ValidationResult": "validate.result",
    "build_project": "deploy.micro",
    "compile_model": "driver.compiler",
    "create_project": "deploy.micro",
    "export_archive": "export.export",
    "flash_project": "deploy.micro",
    "import_model": "frontend.load",
    "inspect_model": "inspect.inspect",
    "list_boards": "targets.boards",
    "partition_for_rnn_mcu": "driver.compiler",
    "run_archive": "deploy.run",
    "run_project": "deploy.micro",
    "serve_board": "farm.worker",
    "template_directory": "deploy.platforms",
    "tune_model": "tune.tune",
    "validate_model": "validate.validate",
}

if TYPE_CHECKING:
    from tvm_rnn.deploy.micro import build_project, create_project, flash_project, run_project
    from tvm_rnn.deploy.platforms import template_directory
    from tvm_rnn.deploy.result import LayerCost, Memory, RunResult
    from tvm_rnn.deploy.run import run_archive
    from tvm_rnn.driver.compiler import compile_model, partition_for_rnn_mcu
    from tvm_rnn.export.export import ExportResult, export_archive
    from tvm_rnn.farm.worker import serve_board
    from tvm_rnn.frontend.load import import_model
    from tvm_rnn.inspect.inspect import inspect_model
    from tvm_rnn.inspect.result import BoardFit, Inspection, LayerInspection, UnsupportedOperator
    from tvm_rnn.passes.recognise.plugins import CellStep, CellTensor, CustomCell
    from tvm_rnn.report import (
        Accuracy,
        CompileReport,
        Consumer,
        Footprint,
        LayerAccuracy,
        LayerFootprint,
        LayerReport,
        MemoryUse,
        NearMiss,
        OutputAccuracy,
        Saving,
        StatePair,
        StreamedOutput,
        Streaming,
    )
    from tvm_rnn.targets.boards import Board, list_boards
    from tvm_rnn.tune.result import TaskResult, TuningResult
    from tvm_rnn.tune.tune import tune_model
    from tvm_rnn.validate.result import OutputCheck, Saturation, Stretch, ValidationResult
    from tvm_rnn.validate.validate import validate_model
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
