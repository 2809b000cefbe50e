"""An operator of the window model, with what it reads at each time."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tvm_rnn.ir.dtypes import DType
from tvm_rnn.ir.graph import Layer, Node, Port, Value
from tvm_rnn.ir.layout import Indices


@dataclass(frozen=True)
class Operand:
    #: As [frame, ...].
    numbers: Indices
    dtype: DType
    #: Whether the operator would broadcast it.
    broadcasts: bool = False


@dataclass(eq=False)
class Operation:
    """It runs once on each call of the streaming model."""

    node: Node
    operands: list[Operand]
    #: Regular. There is only one for a step of an unrolled layer, or for a head on the last step.
    times: Indices
    #: The sources that it makes.
    results: list[int]
    #: From one frame of each operand to one of each result.
    build: Callable[[list[Value], Layer | None], list[Value]]
    #: Equal for operations of one frame that may be steps of the same layer.
    key: Hashable = None

    @property
    def last_read(self) -> Indices:
        """The numbers in the last frame of all its operands."""
        return np.concatenate([x.numbers[-1].ravel() for x in self.operands])


@dataclass(frozen=True)
class Output:
    port: Port
    operand: Operand
    times: Indices
    axis: int | None
