"""Calling the readers that lie with the Project API servers, which must work without tvm-rnn."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import data_directory

_PACKAGE = "tvm_rnn._api_server"


def call_shared(module: str, function: str, *arguments: object) -> Any:
    """Call a function of `project_api/api_server`, and raise its refusal as a TvmRnnError."""
    try:
        return getattr(_load(module), function)(*arguments)
    except _load("errors").ProjectError as error:
        raise TvmRnnError(str(error)) from error


def _load(module: str) -> ModuleType:
    package = sys.modules.setdefault(_PACKAGE, ModuleType(_PACKAGE))
    package.__path__ = [str(data_directory("project_api") / "api_server")]
    return importlib.import_module(f"{_PACKAGE}.{module}")
