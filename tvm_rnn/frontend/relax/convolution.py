"""Convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tvm_rnn import ops
from tvm_rnn.frontend.relax.fallback import IN_FLOAT, through_tvm
from tvm_rnn.frontend.shapes import require
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Value, constant
from tvm_rnn.ops import linear, windows
from tvm_rnn.relax.from_relax import ForeignCall


def _relayout(x: Value, source: str, target: str) -> Value:
    require(sorted(source) == sorted(target), f"its layout {source} or {target} is tiled")
    return ops.transpose(x, [source.index(axis) for axis in target])


def _space(call: ForeignCall) -> str:
    """The letters of the axes that the window moves along."""
    return "DHW"[-len(call.attrs.strides) :]


def _window(call: ForeignCall, size: Sequence[int]) -> windows.Window:
    attrs = call.attrs
    padding = [*map(int, attrs.padding)]
    pads = list(zip(padding[: len(size)], padding[len(size) :], strict=True))
    return windows.Window(size, [*map(int, attrs.strides)], [*map(int, attrs.dilation)], pads)


@IN_FLOAT.register("nn.conv1d nn.conv2d", False)
@IN_FLOAT.register("nn.conv1d_transpose nn.conv2d_transpose", True)
def _convolution(transposed: bool, call: ForeignCall) -> Any:
    if not call.args[1].is_constant:
        return through_tvm(call)
    attrs, space = call.attrs, _space(call)
    x = _relayout(call.args[0], attrs.data_layout, f"N{space}C")
    weights = _relayout(call.args[1], attrs.kernel_layout, f"O{space}I").array
    window = _window(call, weights.shape[1:-1])
    if transposed:
        # Here it is the axis of the inputs that spans the groups.
        weights = np.concatenate(np.split(weights, int(attrs.groups), -1))
        extras = zip(window.pads, map(int, attrs.output_padding), strict=True)
        window = replace(window, pads=[(before, after - n) for (before, after), n in extras])
    convolve = windows.convolve_transposed if transposed else windows.convolve
    return _relayout(convolve(x, linear.Linear(weights), window), f"N{space}C", attrs.out_layout)


@IN_FLOAT.register("nn.max_pool1d nn.max_pool2d", ops.maximum)
@IN_FLOAT.register("nn.avg_pool1d nn.avg_pool2d", ops.add)
def _pool(combine: ops.Elementwise, call: ForeignCall) -> Value:
    attrs, layout = call.attrs, f"N{_space(call)}C"
    x = _relayout(call.args[0], attrs.layout, layout)
    counts = _relayout(call.results[0], attrs.out_layout, layout).shape[1:-1]
    stated = _window(call, [*map(int, attrs.pool_size)])
    # With ceil_mode the last window may reach past the stated padding.
    axes = zip(counts, stated.strides, stated.extents, x.shape[1:-1], stated.pads, strict=True)
    beyond = [max((count - 1) * s + extent - n - sum(p), 0) for count, s, extent, n, p in axes]
    pads = [(before, after + n) for (before, after), n in zip(stated.pads, beyond, strict=True)]
    window = replace(stated, pads=pads)
    y = windows.pool(combine, x, window)
    if combine is ops.add:
        counted = stated.pads if attrs.count_include_pad else ()
        y = ops.divide(y, constant(windows.window_counts(x, window, counted), FLOAT32))
    return _relayout(y, layout, attrs.out_layout)
