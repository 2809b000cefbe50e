"""Read a module into the graph that the later stages work on."""

from typing import Any

import tvm

from tvm_rnn.frontend.relax import arithmetic, convolution, movement, reductions
from tvm_rnn.frontend.relax.fallback import through_tvm
from tvm_rnn.ir.graph import Model
from tvm_rnn.relax.from_relax import CompositeRule, Converter, ForeignCall, from_relax

#: The operators that run on our own kernels. Any other goes through TVM's C generator.
CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **reductions.CONVERTERS,
    **convolution.CONVERTERS,
    **movement.CONVERTERS,
}


def read_module(mod: tvm.IRModule, rule: CompositeRule | None = None) -> Model:
    """Read a module of `rnn.*` operators, Relax's own, or both."""
    return from_relax(mod, _convert, rule)


def _convert(call: ForeignCall) -> Any:
    return CONVERTERS.get(call.name, through_tvm)(call)
