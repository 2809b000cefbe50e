"""Element-wise operators and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.relax.fallback import NUMBERS, if_float, if_typed, through_tvm
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import binary, composites, linear, statistics
from tvm_rnn.ops.composites import unary
from tvm_rnn.relax.from_relax import Converter, ForeignCall

_ANY_TYPE = (*NUMBERS, "bool")
_SELU = (1.6732632423543772, 1.0507009873554805)


def _of_tensors(function: Callable[..., Value]) -> Converter:
    return lambda call: function(*call.args)


def _elementwise(op: str) -> Converter:
    return lambda call: ops.elementwise(op, call.args)


def _clip(call: ForeignCall) -> Value:
    x: Value = call.args[0]
    for op, bound in zip(("maximum", "minimum"), call.args[1:], strict=True):
        if not isinstance(bound, Value) and x.dtype != "float32":
            limits = np.iinfo(x.dtype)
            bound = int(min(max(bound, limits.min), limits.max))
        x = binary(op, x, bound)
    return x


def _leaky_relu(call: ForeignCall) -> Value:
    (x,), slope = call.args, float(call.attrs.alpha)
    return binary("maximum" if slope <= 1 else "minimum", x, binary("multiply", x, slope))


def _softplus(call: ForeignCall) -> Value:
    (x,), beta = call.args, float(call.attrs.beta)
    scaled = binary("multiply", x, beta)
    is_linear = binary("less", constant(float(call.attrs.threshold), x.dtype), scaled)
    return composites.select(is_linear, x, binary("divide", composites.softplus(scaled), beta))


def _floor_divide(call: ForeignCall) -> Any:
    is_float = call.args[0].dtype == "float32"
    return through_tvm(call) if is_float else composites.floor_divide(*call.args)


def _astype(call: ForeignCall) -> Any:
    (x,), dtype = call.args, call.results[0].dtype
    if dtype in _ANY_TYPE and (x.is_constant or x.dtype in _ANY_TYPE):
        return ops.cast(x, dtype)
    if x.is_constant:
        return constant(x.array.astype(dtype))
    return x if x.dtype == dtype else through_tvm(call)


_FLOAT: dict[str, Converter] = {
    **{op: _elementwise(op) for op in ("sigmoid", "tanh", "sqrt", "exp", "log")},
    "rsqrt": _of_tensors(lambda x: statistics.reciprocal(unary("sqrt", x))),
    "nn.leakyrelu": _leaky_relu,
    "nn.silu": _of_tensors(lambda x: binary("multiply", x, unary("sigmoid", x))),
    "nn.softplus": _softplus,
    "nn.selu": _of_tensors(lambda x: composites.selu(x, *_SELU)),
    "nn.gelu": _of_tensors(partial(composites.gelu, approximate=False)),
    "nn.gelu_tanh": _of_tensors(partial(composites.gelu, approximate=True)),
    "matmul": _of_tensors(linear.matmul),
}
_NUMERIC: dict[str, Converter] = {
    **{op: _elementwise(op) for op in ("add", "subtract", "multiply", "divide", "abs")},
    **{op: _elementwise(op) for op in ("minimum", "maximum")},
    "mod": _elementwise("remainder"),
    "floor_mod": _of_tensors(composites.floor_remainder),
    "floor_divide": _floor_divide,
    "negative": _of_tensors(composites.negative),
    "square": _of_tensors(lambda x: binary("multiply", x, x)),
    "clip": _clip,
    "nn.relu": _of_tensors(lambda x: binary("maximum", x, 0)),
}
_CHOICES: dict[str, Converter] = {
    **{op: _elementwise(op) for op in ops.COMPARISONS},
    "greater": _of_tensors(lambda a, b: binary("less", b, a)),
    "greater_equal": _of_tensors(lambda a, b: binary("less_equal", b, a)),
    "not_equal": _of_tensors(lambda a, b: binary("equal", binary("equal", a, b), False)),
    "where": _of_tensors(lambda flags, a, b: composites.select(ops.cast(flags, "bool"), a, b)),
}

CONVERTERS: dict[str, Converter] = {
    **{name: if_float(convert) for name, convert in _FLOAT.items()},
    **{name: if_typed(NUMBERS, convert) for name, convert in _NUMERIC.items()},
    **{name: if_typed(_ANY_TYPE, convert) for name, convert in _CHOICES.items()},
    "astype": _astype,
}
