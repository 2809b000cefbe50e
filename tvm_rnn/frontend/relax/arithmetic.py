"""Element-wise operators and matrix products."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tvm_rnn import ops
from tvm_rnn.frontend import activations
from tvm_rnn.frontend.relax.fallback import NUMBERS, if_float, if_typed, through_tvm
from tvm_rnn.ir.dtypes import BOOL, FLOAT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import composites, linear, statistics
from tvm_rnn.relax.from_relax import Converter, ForeignCall

_ANY_TYPE = (*NUMBERS, BOOL)
_SELU = (1.6732632423543772, 1.0507009873554805)


def _of_tensors(function: Callable[..., Value]) -> Converter:
    return lambda call: function(*call.args)


def _same_names(*operators: ops.Elementwise) -> dict[str, Converter]:
    return {op.name: _of_tensors(op) for op in operators}


def _clip(call: ForeignCall) -> Value:
    x: Value = call.args[0]
    for op, bound in zip((ops.maximum, ops.minimum), call.args[1:], strict=True):
        if not isinstance(bound, Value) and x.dtype != FLOAT32:
            bound = int(min(max(bound, x.dtype.limits.low), x.dtype.limits.high))
        x = op(x, bound)
    return x


def _leaky_relu(call: ForeignCall) -> Value:
    (x,), slope = call.args, float(call.attrs.alpha)
    return (ops.maximum if slope <= 1 else ops.minimum)(x, ops.multiply(x, slope))


def _softplus(call: ForeignCall) -> Value:
    (x,), beta = call.args, float(call.attrs.beta)
    scaled = ops.multiply(x, beta)
    is_linear = ops.less(constant(float(call.attrs.threshold), x.dtype), scaled)
    return ops.select(is_linear, x, ops.divide(composites.softplus(scaled), beta))


def _floor_divide(call: ForeignCall) -> Any:
    is_float = call.args[0].dtype == FLOAT32
    return through_tvm(call) if is_float else composites.floor_divide(*call.args)


def _astype(call: ForeignCall) -> Any:
    (x,), dtype = call.args, call.results[0].dtype
    if dtype in _ANY_TYPE and (x.is_constant or x.dtype in _ANY_TYPE):
        return ops.cast(x, dtype)
    if x.is_constant:
        return constant(x.array.astype(dtype))
    return x if x.dtype == dtype else through_tvm(call)


_FLOAT: dict[str, Converter] = {
    **_same_names(ops.sigmoid, ops.tanh, ops.sqrt, ops.exp, ops.log),
    "rsqrt": _of_tensors(lambda x: statistics.reciprocal(ops.sqrt(x))),
    "nn.leakyrelu": _leaky_relu,
    "nn.silu": _of_tensors(activations.swish),
    "nn.softplus": _softplus,
    "nn.selu": _of_tensors(lambda x: composites.selu(x, *_SELU)),
    "nn.gelu": _of_tensors(partial(composites.gelu, approximate=False)),
    "nn.gelu_tanh": _of_tensors(partial(composites.gelu, approximate=True)),
    "matmul": _of_tensors(linear.matmul),
}
_NUMERIC: dict[str, Converter] = {
    **_same_names(ops.add, ops.subtract, ops.multiply, ops.divide, ops.absolute),
    **_same_names(ops.minimum, ops.maximum),
    "mod": _of_tensors(ops.remainder),
    "floor_mod": _of_tensors(composites.floor_remainder),
    "floor_divide": _floor_divide,
    "negative": _of_tensors(composites.negative),
    "square": _of_tensors(lambda x: ops.multiply(x, x)),
    "clip": _clip,
    "nn.relu": _of_tensors(lambda x: ops.maximum(x, 0)),
}
_CHOICES: dict[str, Converter] = {
    **_same_names(ops.less, ops.less_equal, ops.equal),
    "greater": _of_tensors(lambda a, b: ops.less(b, a)),
    "greater_equal": _of_tensors(lambda a, b: ops.less_equal(b, a)),
    "not_equal": _of_tensors(lambda a, b: ops.equal(ops.equal(a, b), False)),
    "where": _of_tensors(lambda flags, a, b: ops.select(ops.cast(flags, BOOL), a, b)),
}

CONVERTERS: dict[str, Converter] = {
    **{name: if_float(convert) for name, convert in _FLOAT.items()},
    **{name: if_typed(NUMBERS, convert) for name, convert in _NUMERIC.items()},
    **{name: if_typed(_ANY_TYPE, convert) for name, convert in _CHOICES.items()},
    "astype": _astype,
}
