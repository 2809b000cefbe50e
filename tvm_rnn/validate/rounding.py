"""Where a model's outputs can lie, given that float32 rounds, overflows and underflows.

The file's simple operators run again in float64, several times, each with a random error in what
would be its last bits. The results of all others are the runtime's. Nothing here comes from our
importers, so a fault of theirs cannot pass for rounding.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[Hashable, Array]

_ROUNDING, _PAIRS_OF_TRIALS = 2.0**-22, 8


@dataclass(frozen=True)
class Step:
    """An operator of either format, under the file's own names."""

    kind: str
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    options: Mapping[str, Any]


def _softmax(x: Array, axis: int = -1, beta: float = 1, **_: Any) -> Array:
    powers = np.exp(beta * (x - x.max(axis, keepdims=True)))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _along(function: Callable[..., Array], option: str) -> Callable[..., Array]:
    """For axes that are an operand or an option."""

    def apply(x: Array, axes: Any = None, **options: Any) -> Array:
        axes = options.get(option) if axes is None else axes
        return function(x, None if axes is None else tuple(np.ravel(axes)))

    return apply


def _plain(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *operands, **_: function(*operands)


def _table(functions: Mapping[str, Callable[..., Array]]) -> dict[str, Callable[..., Array]]:
    return {name: function for names, function in functions.items() for name in names.split()}


#: These round in proportion to their terms, however small the sum is.
_SUMS = _table({
    "ReduceMean MEAN": _along(np.mean, "axes"),
    "ReduceSum SUM": _along(np.sum, "axes"),
    "MatMul": np.matmul,
    "Gemm": lambda x, w, b=0, **options: x @ (w.T if options.get("transB") else w) + b,
    "FULLY_CONNECTED": _plain(lambda x, w, b=0: x.reshape(-1, w.shape[1]) @ w.T + b),
})  # fmt: skip
#: These can leave the range of float64 too.
_POWERS = _table({
    "Exp EXP": np.exp,
    "Sigmoid LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax SOFTMAX": _softmax,
})  # fmt: skip
_FUNCTIONS = _SUMS | _POWERS | _table({
    "Add ADD": _plain(np.add),
    "Sub SUB": _plain(np.subtract),
    "Mul MUL": _plain(np.multiply),
    "Div DIV": _plain(np.divide),
    "Neg NEG": np.negative,
    "Tanh TANH": np.tanh,
    "Log LOG": lambda x: np.log(np.maximum(x, 0)),
    "Transpose TRANSPOSE": _along(np.transpose, "perm"),
    "Concat CONCATENATION": lambda *parts, axis, **_: np.concatenate(parts, axis),
    "Identity Reshape RESHAPE Flatten Squeeze SQUEEZE Unsqueeze": _plain(lambda x, *_: x),
})  # fmt: skip


def rounding_ranges(
    steps: Sequence[Step], tensors: Tensors, outputs: Sequence[Hashable]
) -> list[Array]:
    """The least and the greatest value of each output, in an invocation that gave `tensors`."""
    wide = {k: x.astype(np.float64) if x.dtype.kind == "f" else x for k, x in tensors.items()}
    with np.errstate(all="ignore"):
        sizes = [_size(step, wide) for step in steps]
        trials = []
        for seed, sign in ((seed, sign) for seed in range(_PAIRS_OF_TRIALS) for sign in (-1, 1)):
            generator, known = np.random.default_rng(seed), dict(wide)
            for step, size in zip(steps, sizes, strict=True):
                for k in (k for k in step.outputs if k in wide and wide[k].dtype.kind == "f"):
                    y = wide[k] if size is None else _evaluate(step, known)
                    y = y.clip(1e-300, 1e300) if step.kind in _POWERS and sign > 0 else y
                    draw = generator.uniform(-0.5, 0.5, y.shape)
                    scale = size if size is not None and step.kind in _SUMS else np.abs(y)
                    error = sign * _ROUNDING * (draw + np.copysign(0.5, draw)) * scale
                    known[k] = np.where(np.isfinite(error), y + error, y)
            trials.append([known[k] for k in outputs])
    return [np.stack([np.fmin.reduce(y), np.fmax.reduce(y)]) for y in zip(*trials, strict=True)]


def _evaluate(step: Step, tensors: Tensors, each: Callable[[Array], Array] = np.asarray) -> Array:
    operands = (each(x) if x.dtype.kind == "f" else x for x in (tensors[k] for k in step.inputs))
    y = _FUNCTIONS[step.kind](*operands, **step.options)
    return np.reshape(y, tensors[step.outputs[0]].shape)


def _size(step: Step, tensors: Tensors) -> Array | None:
    """What a sum rounds in proportion to; none unless the function is what the runtime computed.

    That test stands in for reading every option, such as a fused activation.
    """
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):
        y, theirs = _evaluate(step, tensors), tensors[step.outputs[0]]
        size = _evaluate(step, tensors, np.abs) if step.kind in _SUMS else np.abs(y)
        finite = np.isfinite(y) & np.isfinite(theirs)
        if (np.abs(y - theirs)[finite] <= 1e-4 * size[finite].max(initial=0)).all():
            x = tensors[step.inputs[0]]
            terms = max(x.size // y.size, *x.shape[-1:], 4)
            return np.asarray(size * terms**0.5 / 2)
    return None
