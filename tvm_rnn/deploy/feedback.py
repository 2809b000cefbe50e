"""State that passes from the outputs of one invocation to the inputs of the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.package.archive import TensorInfo

Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Feedback:
    inputs: Sequence[TensorInfo] = ()
    outputs: Sequence[TensorInfo] = ()
    #: For each input that is fed, the output that feeds it; both by position.
    pairs: Mapping[int, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def apply(self, given: Arrays, previous: Arrays | None) -> Arrays:
        """An invocation's inputs, with the state from the outputs of the one before, if any."""
        if previous is None:
            return given
        fed = {
            i: _converted(previous[o], self.outputs[o], self.inputs[i])
            for i, o in self.pairs.items()
        }
        return [fed.get(i, x) for i, x in enumerate(given)]


def zero_state(tensor: TensorInfo) -> NDArray[Any]:
    return np.full(tensor.shape, tensor.zero_point or 0, tensor.dtype)


def _converted(y: NDArray[Any], source: TensorInfo, target: TensorInfo) -> NDArray[Any]:
    """A file may give the two ends other scales. This rounds as `--state internal` does."""
    if (source.scale, source.zero_point) != (target.scale, target.zero_point):
        factor = Multiplier.of((source.scale or 1.0) / (target.scale or 1.0))
        steps = factor.apply(y.astype(np.int64) - (source.zero_point or 0))
        limits = np.iinfo(target.dtype)
        y = np.clip(steps + (target.zero_point or 0), limits.min, limits.max)
    return y.astype(target.dtype).reshape(target.shape)
