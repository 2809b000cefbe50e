"""Keep undefined behaviour out of the integer arithmetic that TVM's loops do on data."""

from typing import Any

from tvm import ir, tirx
from tvm_ffi import structural_map, structural_walk

from tvm_rnn.errors import TvmRnnError


def with_defined_integers(function: Any) -> Any:
    """Results wrap. A divisor or a shift that comes from the data is refused."""
    refused: list[str] = []

    def checked(expr: Any) -> Any:
        if _is_integer(expr) and _reads_data(expr.b):
            refused.append("divides" if isinstance(expr, tirx.Div | tirx.Mod) else "shifts")
        return _wrapping(expr) if isinstance(expr, tirx.LShift) else expr

    rules = [
        ((tirx.Add, tirx.Sub, tirx.Mul), _wrapping),
        ((tirx.Div, tirx.Mod, tirx.LShift, tirx.RShift), checked),
    ]
    body = structural_map(function.body, rules)
    # Only now: an exception that passes through structural_map corrupts TVM's heap.
    if refused:
        raise TvmRnnError(f"it {refused[0]} by the integers of a tensor, which it cannot check")
    return function.with_body(body)


def _is_integer(expr: Any) -> bool:
    return "int" in str(expr.ty)


def _reads_data(expr: Any) -> bool:
    loads: list[Any] = []
    structural_walk(expr, (ir.TensorLoad, loads.append))
    return bool(loads)


def _wrapping(expr: Any) -> Any:
    dtype = str(expr.ty)
    unsigned = "uint64" if dtype.endswith("64") else "uint32"
    if dtype == unsigned or not (_is_integer(expr) and _reads_data(expr)):
        return expr
    return tirx.Cast(dtype, type(expr)(tirx.Cast(unsigned, expr.a), tirx.Cast(unsigned, expr.b)))
