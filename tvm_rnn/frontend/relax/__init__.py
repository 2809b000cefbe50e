"""Import a module that a user built from Relax's own float operators."""

from typing import Any

import tvm

from tvm_rnn.frontend.checks import check_float16
from tvm_rnn.frontend.converters import register_all
from tvm_rnn.frontend.relax import fallback
from tvm_rnn.ir.dtypes import BOOL, FLOAT32, DType
from tvm_rnn.ir.graph import Model
from tvm_rnn.relax.from_relax import CompositeRule, ForeignCall, from_relax

register_all(__package__)
_TABLES = (
    ({FLOAT32}, fallback.IN_FLOAT),
    ({*fallback.NUMBERS}, fallback.IN_NUMBERS),
    ({*fallback.NUMBERS, BOOL}, fallback.IN_NUMBERS_OR_BOOL),
    ({*DType}, fallback.IN_ANY_TYPE),
)
CONVERTERS = {name: convert for _, table in _TABLES for name, convert in table.items()}


def read_module(mod: tvm.IRModule, rule: CompositeRule | None = None) -> Model:
    """Read a module of `rnn.*` operators, Relax's own, or both."""
    model = from_relax(mod, _convert, rule)
    check_float16(model.graph)
    return model


def _convert(call: ForeignCall) -> Any:
    found = {x.dtype for x in (*fallback.tensors_in(call.args), *call.results)}
    is_ours = any(call.name in table and found <= dtypes for dtypes, table in _TABLES)
    return CONVERTERS[call.name](call) if is_ours else fallback.through_tvm(call)
