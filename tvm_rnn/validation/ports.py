"""The ports of a model file, where streaming or quantising has given its archive other ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tvm_rnn.deploy.inputs import Feed
from tvm_rnn.package.archive import Archive, TensorInfo
from tvm_rnn.report import CompileReport
from tvm_rnn.transform.quantise.formats import Format
from tvm_rnn.validation.runtimes import Arrays


@dataclass(frozen=True)
class Ports:
    archive: Archive
    report: CompileReport

    @property
    def calls(self) -> int:
        """How many calls of the archive make one invocation of the file."""
        return self.report.streaming.steps if self.report.streaming else 1

    @property
    def is_integer(self) -> bool:
        """Whether the quantiser left nothing in float."""
        accuracy, tensors = self.report.accuracy, (*self.archive.inputs, *self.archive.outputs)
        if (
            accuracy is None
            or accuracy.float_operators
            or any(t.dtype.kind == "f" for t in tensors)
        ):
            return False
        return all(layer.precision != "float32" for layer in accuracy.layers)

    @property
    def inputs(self) -> list[TensorInfo]:
        tensors = zip(self.archive.inputs, self._input_axes, strict=True)
        return [self._original(tensor, axis, self.calls) for tensor, axis in tensors]

    @property
    def states(self) -> set[str]:
        """The inputs that the quantiser fed back. Their scales would not hold random values."""
        outputs = self.report.accuracy.outputs if self.report.accuracy else ()
        return {y.feeds for y in outputs if y.feeds}

    @property
    def _input_axes(self) -> tuple[int | None, ...]:
        stream = self.report.streaming
        return stream.input_axes if stream else (None,) * len(self.archive.inputs)

    def _original(self, tensor: TensorInfo, axis: int | None, length: int) -> TensorInfo:
        shape = tuple(length if k == axis else n for k, n in enumerate(tensor.shape))
        if self._is_ours(tensor):
            return TensorInfo(tensor.name, shape, np.dtype("float32"), None, None)
        return replace(tensor, shape=shape)

    def _is_ours(self, tensor: TensorInfo) -> bool:
        """Whether it was the quantiser that made it integer."""
        return self.report.accuracy is not None and tensor.scale is not None

    def feed(self, invocations: list[Arrays]) -> Feed:
        ports = list(zip(self.archive.inputs, self._input_axes, strict=True))
        calls = [
            [
                self._stored(tensor, x if axis is None else x.take([step], axis))
                for (tensor, axis), x in zip(ports, arrays, strict=True)
            ]
            for arrays in invocations
            for step in range(self.calls)
        ]
        return Feed(calls, stacked=True, reset_every=self.calls if self.report.streaming else None)

    def _stored(self, tensor: TensorInfo, real: NDArray[Any]) -> NDArray[Any]:
        if tensor.scale is None or not self._is_ours(tensor):
            return real
        return Format.of_port(tensor.dtype.name, tensor.scale, tensor.zero_point).encode(real)

    def results(self, outputs: Arrays) -> Arrays:
        """From each output's values on every call, to those of every invocation of the file."""
        found = []
        for index, (tensor, y) in enumerate(zip(self.archive.outputs, outputs, strict=True)):
            if self._is_ours(tensor):
                y = (y.astype(np.float32) - (tensor.zero_point or 0)) * np.float32(tensor.scale)
            by_call = y.reshape(-1, self.calls, *tensor.shape).swapaxes(0, 1)
            timing = self.report.streaming.outputs[index] if self.report.streaming else None
            if timing and timing.axis is not None:
                steps = by_call[timing.first_call :: timing.period]
                found.append(np.concatenate(list(steps), timing.axis + 1))
            else:
                found.append(by_call[-1])
        return found
