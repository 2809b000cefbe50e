"""Hooks into TVM: the `rnn-mcu` target, the pattern tables and the BYOC code generator.

TVM calls `register` while it is being imported, so this module must not import it at top level.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from tvm_rnn.targets.cpus import TARGET


def register() -> None:
    import tvm

    tvm.target.register_tag(TARGET, {"kind": "c", "keys": [TARGET, "cpu"]}, override=True)
    tvm.register_global_func("relax.ext.rnn_mcu", _generate, override=True)
    import_module("relay_patterns")


def _generate(
    functions: Sequence[Any], options: Mapping[str, Any] | None, _names: Any
) -> list[Any]:
    """For `RunCodegen`: each offloaded function becomes a C module with the usual API."""
    import tvm

    from tvm_rnn.driver.compiler import compile_offloaded

    cpu = str(options["mcpu"]) if options and "mcpu" in options else None
    create = tvm.get_global_func("runtime.CSourceModuleCreate")
    modules = []
    for function in functions:
        symbol = str(function.attrs["global_symbol"])
        modules.append(create(compile_offloaded(function, cpu, symbol), "c", [symbol], []))
    return modules
