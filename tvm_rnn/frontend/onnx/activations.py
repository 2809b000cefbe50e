"""Activation functions, as operators and as options of the recurrent layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tvm_rnn import ops
from tvm_rnn.frontend import activations
from tvm_rnn.frontend.onnx.call import CONVERTERS, Call, alike, converts
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import composites, statistics


@dataclass(frozen=True)
class Activation:
    function: Callable[..., Value]
    defaults: Mapping[str, float] = field(default_factory=dict)  # of its parameters, in order

    def bound(self, parameters: Sequence[float]) -> Callable[[Value], Value]:
        return lambda x: self.function(x, *parameters)

    def convert(self, call: Call) -> Value:
        parameters = [call.option(name, default) for name, default in self.defaults.items()]
        return self.function(call.floating(0), *parameters)


#: Those that LSTM, GRU and RNN accept.
RECURRENT = {
    "Sigmoid": Activation(ops.sigmoid),
    "Tanh": Activation(ops.tanh),
    "Relu": Activation(lambda x: ops.clamp(x, 0, None)),
    "LeakyRelu": Activation(activations.leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": Activation(activations.thresholded_relu, {"alpha": 1.0}),
    "HardSigmoid": Activation(activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "Elu": Activation(composites.elu, {"alpha": 1.0}),
    "Softsign": Activation(lambda x: ops.divide(x, ops.add(ops.absolute(x), 1))),
    "Softplus": Activation(composites.softplus),
    "Affine": Activation(activations.affine, {"alpha": 1.0, "beta": 0.0}),
    "ScaledTanh": Activation(
        lambda x, alpha, beta: ops.multiply(ops.tanh(ops.multiply(x, beta)), alpha),
        {"alpha": 1.0, "beta": 1.0},
    ),
}
_OPERATORS = {
    **{name: each for name, each in RECURRENT.items() if name not in ("Affine", "ScaledTanh")},
    "Selu": Activation(composites.selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "Celu": Activation(lambda x, alpha: composites.elu(x, alpha, alpha), {"alpha": 1.0}),
    "HardSwish": Activation(activations.hard_swish),
    "Swish": Activation(activations.swish, {"alpha": 1.0}),
    "Mish": Activation(lambda x: ops.multiply(x, ops.tanh(composites.softplus(x)))),
}


@converts("Gelu")
def _gelu(call: Call) -> Value:
    return composites.gelu(call.floating(0), call.choice("approximate", ("none", "tanh")) == "tanh")


@converts("Clip")
def _clip(call: Call) -> Value:
    x = call.value(0)
    for position, name, op in ((1, "min", ops.maximum), (2, "max", ops.minimum)):
        if call.has(position):
            x = op(*alike([x, call.value(position)]))
        elif (bound := call.optional(name, float)) is not None:
            x = op(x, bound)
    return x


@converts("Softmax", statistics.softmax)
@converts("LogSoftmax", statistics.log_softmax)
def _normalised(function: Callable[[Value, int], Value], call: Call) -> Value:
    x = call.real(0)
    if call.opset >= 13:
        return function(x, call.axis(x, -1))
    # Until then, all axes from `axis` on counted as one.
    axis = call.axis(x, 1)
    rows = ops.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return ops.reshape(function(rows, axis), x.shape)


CONVERTERS |= {
    **{name: activation.convert for name, activation in _OPERATORS.items()},
    "PRelu": lambda call: activations.leaky_relu(*alike([call.floating(0), call.floating(1)])),
}
