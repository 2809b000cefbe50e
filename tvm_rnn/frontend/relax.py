"""Import a module that a user built from Relax's own float operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tvm

from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir import indexing, linear, ops, statistics, windows
from tvm_rnn.ir.foreign import foreign
from tvm_rnn.ir.from_relax import CompositeRule, ForeignCall, from_relax
from tvm_rnn.ir.graph import Model, Value, constant

_ELEMENTWISE = (
    *("add", "subtract", "multiply", "divide", "minimum", "maximum"),
    *("sigmoid", "tanh", "sqrt", "exp", "log", "abs"),
)
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
#: TVM's loops for these trust their indices, so a wrong one would touch other memory.
_UNCHECKED = {
    *("gather_elements", "gather_nd", "scatter_elements", "scatter_nd", "index_tensor"),
    *("index_put", "dynamic_strided_slice", "nn.nll_loss", "reverse_sequence"),
}


def read_module(mod: tvm.IRModule, rule: CompositeRule | None = None) -> Model:
    """Read a module of `rnn.*` operators, Relax's own, or both."""
    return from_relax(mod, _convert, rule)


def _convert(call: ForeignCall) -> Any:
    return CONVERTERS.get(call.name, _through_tvm)(call)


def _through_tvm(call: ForeignCall) -> Value | list[Value]:
    """Make the same call again in a function of its own, which TVM's C generator compiles."""
    require(call.name not in _UNCHECKED, "its indices cannot be checked; use take")
    require(not call.name.startswith("call_"), "it calls code from outside Relax")
    tensors = list(_tensors(call.args))
    is_other_float = any(x.dtype in ("float16", "float64") for x in tensors + call.results)
    require(not is_other_float, "the only float type supported is float32")

    def body(_builder: Any, operands: list[Any]) -> Any:
        def rebuilt(arg: Any, expr: Any) -> Any:
            if isinstance(arg, Value):
                return operands[tensors.index(arg)]
            if isinstance(arg, list) and any(_tensors(arg)):
                return tvm.relax.Tuple([rebuilt(field, None) for field in arg])
            return tvm.relax.ShapeExpr(arg) if isinstance(arg, tuple) else expr

        args = [rebuilt(*pair) for pair in zip(call.args, call.expr.args, strict=True)]
        return tvm.relax.Call(call.expr.op, args, call.attrs, call.expr.ty_args)

    results = foreign(call.name.rpartition(".")[2], tensors, body)
    return results if isinstance(call.expr.ty, tvm.ir.TupleType) else results[0]


def _tensors(args: Sequence[Any]) -> Iterator[Value]:
    for arg in args:
        if isinstance(arg, Value):
            yield arg
        elif isinstance(arg, list):
            yield from _tensors(arg)


def _if_float(convert: Callable[[ForeignCall], Any]) -> Callable[[ForeignCall], Any]:
    """Our forms of the arithmetic operators are for float32. TVM compiles the rest."""

    def either(call: ForeignCall) -> Any:
        is_float = all(x.dtype == "float32" for x in (*_tensors(call.args), *call.results))
        return convert(call) if is_float else _through_tvm(call)

    return either


def _floats(call: ForeignCall) -> list[Value]:
    return [arg if isinstance(arg, Value) else constant(arg, "float32") for arg in call.args]


def _numbers(attr: Any) -> list[int]:
    return [int(number) for number in attr]


def _elementwise(op: str, call: ForeignCall) -> Value:
    return ops.elementwise(op, _floats(call))


def _with_scalar(op: str, scalar: float, call: ForeignCall) -> Value:
    return ops.elementwise(op, [*_floats(call), constant(scalar, "float32")])


def _clip(call: ForeignCall) -> Value:
    x, low, high = _floats(call)
    return ops.elementwise("minimum", [ops.elementwise("maximum", [x, low]), high])


def _square(call: ForeignCall) -> Value:
    return ops.binary("multiply", call.args[0], call.args[0])


def _rsqrt(call: ForeignCall) -> Value:
    return statistics.reciprocal(ops.elementwise("sqrt", call.args))


def _silu(call: ForeignCall) -> Value:
    return ops.binary("multiply", call.args[0], ops.elementwise("sigmoid", call.args))


def _leaky_relu(call: ForeignCall) -> Value:
    (x,), slope = call.args, float(call.attrs.alpha)
    return ops.binary("maximum" if slope <= 1 else "minimum", x, ops.binary("multiply", x, slope))


def _compare(op: str, order: int, call: ForeignCall) -> Any:
    if call.args[0].dtype != "float32":
        return _through_tvm(call)
    return ops.elementwise(op, _floats(call)[::order])


def _where(call: ForeignCall) -> Any:
    is_plain = (call.args[0].dtype, call.results[0].dtype) == ("bool", "float32")
    return ops.elementwise("select", call.args) if is_plain else _through_tvm(call)


def _astype(call: ForeignCall) -> Any:
    (x,), dtype = call.args, call.results[0].dtype
    if x.is_constant:
        return constant(x.array.astype(dtype))
    return x if x.dtype == dtype else _through_tvm(call)


def _axes(call: ForeignCall) -> list[int]:
    axes = call.attrs.axis
    return list(range(len(call.args[0].shape))) if axes is None else _numbers(axes)


def _reduce(kind: str, call: ForeignCall) -> Value:
    x, axes = call.args[0], _axes(call)
    if not axes:
        return ops.binary("multiply", x, float(kind != "variance"))
    if kind == "mean":
        y = statistics.mean([x], axes)
    elif kind == "variance":
        y = statistics.mean([ops.binary("subtract", x, statistics.mean([x], axes))] * 2, axes)
    else:
        y = ops.reduce(kind, [x], axes)
    return ops.reshape(y, call.results[0].shape)


def _along(parameter: Value, x: Value, axes: Sequence[int]) -> Value:
    """A tensor with one entry for each position on some axes of `x`, shaped to broadcast."""
    kept = [axis % len(x.shape) for axis in axes]
    ordered = ops.transpose(parameter, np.argsort(kept).tolist())
    return ops.reshape(ordered, [n if axis in kept else 1 for axis, n in enumerate(x.shape)])


def _gain_and_bias(y: Value, gain: Value, bias: Value, attrs: Any) -> Value:
    y = ops.binary("multiply", y, gain) if attrs.scale else y
    return ops.binary("add", y, bias) if attrs.center else y


def _layer_norm(call: ForeignCall) -> Value:
    x, axes = call.args[0], _numbers(call.attrs.axes)
    gain, bias = (_along(parameter, x, axes) for parameter in call.args[1:])
    y = statistics.standardise(x, axes, float(call.attrs.epsilon))
    return _gain_and_bias(y, gain, bias, call.attrs)


def _batch_norm(call: ForeignCall) -> list[Value]:
    require(not call.attrs.training, "it is in training mode; pass training=False")
    x, axes = call.args[0], [int(call.attrs.axis)]
    gain, bias, mean, variance = (_along(parameter, x, axes) for parameter in call.args[1:])
    deviation = ops.elementwise("sqrt", [ops.binary("add", variance, float(call.attrs.epsilon))])
    y = ops.binary("multiply", ops.binary("subtract", x, mean), statistics.reciprocal(deviation))
    return [_gain_and_bias(y, gain, bias, call.attrs), *call.args[3:]]


def _pad(call: ForeignCall) -> Value:
    widths, mode = _numbers(call.attrs.pad_width), str(call.attrs.pad_mode)
    require(mode in _PAD_MODES, f"its mode {mode} is not one of {', '.join(_PAD_MODES)}")
    pads = list(zip(widths[::2], widths[1::2], strict=True))
    return windows.pad(call.args[0], pads, float(call.attrs.pad_value), _PAD_MODES[mode])


def _relayout(x: Value, source: str, target: str) -> Value:
    require(sorted(source) == sorted(target), f"its layout {source} or {target} is tiled")
    return ops.transpose(x, [source.index(axis) for axis in target])


def _space(call: ForeignCall) -> str:
    """The letters of the axes that the window moves along."""
    return "DHW"[-len(call.attrs.strides) :]


def _window(call: ForeignCall, size: Sequence[int]) -> windows.Window:
    attrs = call.attrs
    padding = _numbers(attrs.padding)
    pads = list(zip(padding[: len(size)], padding[len(size) :], strict=True))
    return windows.Window(size, _numbers(attrs.strides), _numbers(attrs.dilation), pads)


def _convolution(transposed: bool, call: ForeignCall) -> Any:
    if not call.args[1].is_constant:
        return _through_tvm(call)
    attrs, space = call.attrs, _space(call)
    x = _relayout(call.args[0], attrs.data_layout, f"N{space}C")
    weights = _relayout(call.args[1], attrs.kernel_layout, f"O{space}I").array
    window = _window(call, weights.shape[1:-1])
    if transposed:
        # Here it is the axis of the inputs that spans the groups.
        weights = np.concatenate(np.split(weights, int(attrs.groups), -1))
        extras = zip(window.pads, _numbers(attrs.output_padding), strict=True)
        window = replace(window, pads=[(before, after - n) for (before, after), n in extras])
    convolve = windows.convolve_transposed if transposed else windows.convolve
    return _relayout(convolve(x, linear.Linear(weights), window), f"N{space}C", attrs.out_layout)


def _pool(kind: str, call: ForeignCall) -> Value:
    attrs, layout = call.attrs, f"N{_space(call)}C"
    x = _relayout(call.args[0], attrs.layout, layout)
    counts = _relayout(call.results[0], attrs.out_layout, layout).shape[1:-1]
    stated = _window(call, _numbers(attrs.pool_size))
    # With ceil_mode the last window may reach past the stated padding.
    axes = zip(counts, stated.strides, stated.extents, x.shape[1:-1], stated.pads, strict=True)
    beyond = [max((count - 1) * s + extent - n - sum(p), 0) for count, s, extent, n, p in axes]
    pads = [(before, after + n) for (before, after), n in zip(stated.pads, beyond, strict=True)]
    window = replace(stated, pads=pads)
    y = windows.pool(kind, x, window)
    if kind == "sum":
        if attrs.count_include_pad:
            x = windows.pad(x, [(0, 0), *stated.pads])
            window = replace(stated, pads=[(0, n) for n in beyond])
        y = ops.binary("divide", y, constant(windows.window_counts(x, window), "float32"))
    return _relayout(y, layout, attrs.out_layout)


def _matmul(call: ForeignCall) -> Value:
    return linear.matmul(*call.args)


def _softmax(call: ForeignCall) -> Value:
    return statistics.softmax(_floats(call)[0], int(call.attrs.axis))


def _log_softmax(call: ForeignCall) -> Value:
    return statistics.log_softmax(call.args[0], int(call.attrs.axis))


def _reshape(call: ForeignCall) -> Value:
    return ops.reshape(call.args[0], call.results[0].shape)


def _permute_dims(call: ForeignCall) -> Value:
    x, axes = call.args[0], call.attrs.axes
    return ops.transpose(x, range(len(x.shape))[::-1] if axes is None else [int(a) for a in axes])


def _broadcast_to(call: ForeignCall) -> Value:
    return ops.broadcast(call.args[0], call.results[0].shape)


def _flip(call: ForeignCall) -> Value:
    return ops.slice_axis(call.args[0], int(call.attrs.axis), slice(None, None, -1))


def _split(call: ForeignCall) -> Value | list[Value]:
    axis = int(call.attrs.axis)
    return ops.split(call.args[0], axis, [part.shape[axis] for part in call.results])


def _strided_slice(call: ForeignCall) -> Value:
    x, axes, begin, end, *strides = call.args
    for i, axis in enumerate(axes):
        x = ops.slice_axis(x, axis, slice(begin[i], end[i], strides[0][i] if strides else 1))
    return ops.reshape(x, call.results[0].shape)


def _take(call: ForeignCall) -> Value:
    x, indices = call.args
    indices = indices if isinstance(indices, Value) else constant(indices)
    if call.attrs.axis is None:
        x = ops.reshape(x, [x.size])
    axis, mode = int(call.attrs.axis or 0), str(call.attrs.mode)
    length = x.shape[axis]
    require(mode in ("fast", "clip", "wrap"), f"its mode {mode} is not fast, clip or wrap")
    if mode != "fast":
        indices = ops.cast(indices, "int32")
    if mode == "clip":
        indices = ops.clamp(indices, 0, length - 1)
    elif mode == "wrap":  # a negative remainder counts from the end
        whole = ops.binary("multiply", ops.binary("divide", indices, length), length)
        indices = ops.binary("subtract", indices, whole)
    return indexing.gather(x, indices, axis, from_end=mode == "wrap")


def _concat(call: ForeignCall) -> Value:
    return ops.concat(call.args[0], int(call.attrs.axis or 0))


def _stack(call: ForeignCall) -> Value:
    return ops.stack(call.args[0], int(call.attrs.axis or 0))


def _filled(number: float, call: ForeignCall) -> Value:
    return constant(np.full(call.results[0].shape, number, call.results[0].dtype))


_ARITHMETIC: dict[str, Callable[[ForeignCall], Any]] = {
    **{op: partial(_elementwise, op) for op in _ELEMENTWISE},
    "negative": partial(_with_scalar, "multiply", -1),
    "square": _square,
    "rsqrt": _rsqrt,
    "clip": _clip,
    "nn.relu": partial(_with_scalar, "maximum", 0),
    "nn.leakyrelu": _leaky_relu,
    "nn.silu": _silu,
    "matmul": _matmul,
    **{kind: partial(_reduce, kind) for kind in ("sum", "mean", "variance", "max", "min")},
    "nn.softmax": _softmax,
    "nn.log_softmax": _log_softmax,
    "nn.layer_norm": _layer_norm,
    "nn.batch_norm": _batch_norm,
    **{f"nn.conv{n}d": partial(_convolution, False) for n in (1, 2)},
    **{f"nn.conv{n}d_transpose": partial(_convolution, True) for n in (1, 2)},
    **{f"nn.max_pool{n}d": partial(_pool, "max") for n in (1, 2)},
    **{f"nn.avg_pool{n}d": partial(_pool, "sum") for n in (1, 2)},
}

#: The operators that run on our own kernels. Any other goes through TVM's C generator.
CONVERTERS: dict[str, Callable[[ForeignCall], Any]] = {
    **{name: _if_float(convert) for name, convert in _ARITHMETIC.items()},
    **{op: partial(_compare, op, 1) for op in ("less", "less_equal", "equal")},
    "greater": partial(_compare, "less", -1),
    "greater_equal": partial(_compare, "less_equal", -1),
    "where": _where,
    "astype": _astype,
    "nn.pad": _pad,
    **dict.fromkeys(("reshape", "squeeze", "expand_dims", "flatten"), _reshape),
    "permute_dims": _permute_dims,
    "broadcast_to": _broadcast_to,
    "flip": _flip,
    "split": _split,
    "strided_slice": _strided_slice,
    "take": _take,
    "concat": _concat,
    "stack": _stack,
    **dict.fromkeys(("zeros", "zeros_like"), partial(_filled, 0)),
    **dict.fromkeys(("ones", "ones_like"), partial(_filled, 1)),
}
