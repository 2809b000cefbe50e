"""Random ONNX graphs of odd sizes, on tensors of [time, batch, features]."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto

from model_generators.onnx.layers import GATES
from model_generators.onnx.net import Net

_MAX_ELEMENTS = 2500


@dataclass(frozen=True)
class Real:
    name: str
    shape: tuple
    #: Every build computes the same bits, so a comparison or a cast cannot go either way.
    exact: bool = False


def width(rng):
    """Mostly a few vectors of four lanes with some left over."""
    return int(rng.integers(1, rng.choice([5, 12, 24, 70])))


def power_of_two(rng):
    return np.float32(2.0 ** rng.integers(1, 17))


class _Grower:
    """Each move takes a tensor and gives another."""

    def __init__(self, rng):
        self.rng, self.net = rng, Net(rng)
        self.made = []

    def input(self, shape):
        return Real(self.net.input(shape), shape, exact=True)

    def partner(self, x, exact=False):
        """An earlier tensor of this shape, or an input that broadcasts to it."""
        alike = [y for y in self.made if y.shape == x.shape and y != x and y.exact >= exact]
        if alike and self.rng.random() < 0.8:
            return alike[self.rng.integers(len(alike))]
        return self.input(tuple(n if self.rng.random() < 0.8 else 1 for n in x.shape))

    def exact(self, x):
        return x if x.exact else self.input(x.shape)

    def any_of(self, *kinds):
        return getattr(self.net, self.rng.choice(kinds))

    def weights(self, *shape):
        return self.net.random(*shape, scale=shape[-1] ** -0.5)

    def recurrent(self, x):
        rng, net, (steps, batch, features) = self.rng, self.net, x.shape
        cell, hidden = rng.choice(list(GATES)), width(rng)
        direction = str(rng.choice(["forward", "forward", "reverse", "bidirectional"]))
        sides, rows = 1 + (direction == "bidirectional"), GATES[cell] * hidden
        y = getattr(net, cell.upper())(
            *(x.name, self.weights(sides, rows, features), self.weights(sides, rows, hidden)),
            net.random(sides, 2 * rows),
            hidden_size=hidden,
            direction=direction,
            linear_before_reset=int(rng.integers(2)) if cell == "gru" else None,
        )
        shape = (steps, batch, sides * hidden)
        return Real(net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), shape), shape)

    def dense(self, x):
        rows = width(self.rng)
        y = self.net.MatMul(x.name, self.weights(rows, x.shape[-1]).T)
        return Real(self.net.Add(y, self.net.random(rows)), (*x.shape[:-1], rows))

    def head(self, x):
        y = self.dense(x)
        return replace(y, name=self.any_of("Sigmoid", "Tanh", "Softmax", "Relu")(y.name))

    def convolution(self, x):
        rng, net, (steps, batch, features) = self.rng, self.net, x.shape
        taps, stride, dilation = (int(rng.integers(1, n)) for n in (6, 3, 3))
        window = {"strides": [stride], "pads": [(taps - 1) * dilation, 0], "dilations": [dilation]}
        groups, channels = (features, features) if rng.integers(2) else (1, width(rng))
        weights = self.weights(channels, features // groups * taps).reshape(channels, -1, taps)
        y = net.Transpose(x.name, perm=[1, 2, 0])
        y = net.Conv(y, weights, net.random(channels), group=groups, **window)
        return Real(net.Transpose(y, perm=[2, 0, 1]), (-(-steps // stride), batch, channels))

    def pool(self, x):
        taps = int(self.rng.integers(1, min(x.shape[-1], 13) + 1))
        y = self.any_of("MaxPool", "AveragePool")(x.name, kernel_shape=[taps], strides=[2])
        return Real(y, (*x.shape[:-1], (x.shape[-1] - taps) // 2 + 1))

    def reduction(self, x):
        axis = int(self.rng.integers(3))
        y = self.any_of("ReduceMax", "ReduceMin", "ReduceMean", "ReduceL1", "ReduceL2")(
            x.name, [axis]
        )
        return Real(y, tuple(1 if k == axis else n for k, n in enumerate(x.shape)))

    def product(self, x):
        y = self.net.Transpose(x.name, perm=[0, 2, 1])
        y = self.net.Div(self.net.MatMul(x.name, y), np.float32(x.shape[-1]))
        return Real(y, (*x.shape[:2], x.shape[1]))

    def transpose(self, x):
        order = self.rng.permutation(3).tolist()
        shape = tuple(x.shape[k] for k in order)
        return Real(self.net.Transpose(x.name, perm=order), shape, x.exact)

    def slice(self, x):
        axis, step = int(self.rng.choice([0, 2, 2])), int(self.rng.choice([1, 2, 3, -1, -2]))
        start = int(self.rng.integers(x.shape[axis] // 2 + 1) % x.shape[axis])
        start, end = (start, _MAX_ELEMENTS) if step > 0 else (-1 - start, -_MAX_ELEMENTS)
        shape = np.empty(x.shape)[(slice(None),) * axis + (slice(start, None, step),)].shape
        return Real(self.net.Slice(x.name, [start], [end], [axis], [step]), shape, x.exact)

    def join(self, x):
        axis, y = int(self.rng.integers(3)), self.partner(x)
        joined = self.net.Concat(x.name, self.net.Expand(y.name, x.shape), axis=axis)
        shape = tuple(2 * n if k == axis else n for k, n in enumerate(x.shape))
        return Real(joined, shape, x.exact and y.exact)

    def arithmetic(self, x):
        y = self.partner(x).name if self.rng.integers(2) else self.net.random(x.shape[-1])
        return Real(self.any_of("Add", "Sub", "Mul", "Max", "Min")(x.name, y), x.shape)

    def chain(self, x):
        """One long pass over rows, with more constants than there are registers."""
        rng, net = self.rng, self.net
        operands = [x.name, self.partner(x).name, self.input(x.shape[-1:]).name]
        limits, y = net.random(rng.integers(4, 10), scale=2), x.name
        for _ in range(rng.integers(6, 16)):
            y = self.any_of("Max", "Min")(y, rng.choice(limits))
            y = self.any_of("Add", "Sub")(y, operands[rng.integers(len(operands))])
        return Real(y, x.shape)

    def activation(self, x):
        kinds = "Sigmoid Tanh Relu LeakyRelu Abs Elu Softsign Softplus HardSwish Softmax LogSoftmax"
        return Real(self.any_of(*kinds.split())(x.name), x.shape)

    def function(self, x):
        """Of libm, or compiled by TVM."""
        net = self.net
        y = net.Add(net.Abs(net.Tanh(x.name)), 0.5)
        y = self.any_of("Sqrt", "Exp", "Log", "Reciprocal", "Erf", "Sin", "Atan", "Cosh")(y)
        return Real(net.CumSum(y, self.rng.integers(3)) if self.rng.random() < 0.3 else y, x.shape)

    def comparison(self, x):
        a = self.exact(x)
        b = self.partner(a, exact=True).name if self.rng.integers(2) else np.float32(0.25)
        holds = self.any_of("Less", "Greater", "LessOrEqual", "Equal")(a.name, b)
        if self.rng.integers(2):
            self.net.output(holds, dtype="bool")
        if self.rng.integers(2):
            return Real(self.net.Cast(holds, to=TensorProto.FLOAT), x.shape, exact=True)
        return Real(self.net.Where(holds, x.name, self.partner(x).name), x.shape)

    def integers(self, x):
        """There and back, with scales that a conversion could take in."""
        rng, net, scale = self.rng, self.net, power_of_two(self.rng)
        dtype = str(rng.choice(["int32", "int32", "int64"]))
        n = net.Cast(net.Mul(self.exact(x).name, scale), to=getattr(TensorProto, dtype.upper()))
        for _ in range(rng.integers(3)):
            operand = rng.choice([np.log2(scale), rng.integers(1, 40)]).astype(dtype)
            n = self.any_of("Add", "Sub", "Mul", "Div", "Max", "Min", "Mod")(n, operand)
        if rng.integers(2):
            narrow = str(rng.choice(["int8", "uint8", "int16", "int32"]))
            net.output(net.Cast(n, to=getattr(TensorProto, narrow.upper())), dtype=narrow)
        return Real(net.Div(net.Cast(n, to=TensorProto.FLOAT), scale), x.shape, exact=True)

    def argmax(self, x):
        index = self.any_of("ArgMax", "ArgMin")(self.exact(x).name, axis=2, keepdims=0)
        features = width(self.rng)
        rows = self.net.Gather(self.net.random(x.shape[2], features), index)
        return Real(rows, (*x.shape[:2], features), exact=True)


_SMOOTH = (
    *("recurrent", "recurrent", "dense", "head", "head", "convolution", "pool", "reduction"),
    *("product", "transpose", "slice", "join", "arithmetic", "chain", "activation"),
)
_OTHER = ("function", "comparison", "integers", "integers", "argmax")


def random_net(rng, smooth):
    """A `smooth` one has only operators with an integer form, and no decisions."""
    grower, moves = _Grower(rng), _SMOOTH if smooth else _SMOOTH + _OTHER
    first = grower.input((int(rng.integers(1, 10)), int(rng.choice([1, 1, 2, 3])), width(rng)))
    made, used = grower.made, {first}
    made.append(first)
    for _ in range(rng.integers(3, 12)):
        small = [x for x in made if np.prod(x.shape) <= _MAX_ELEMENTS]
        x = small[-1] if rng.random() < 0.7 else small[rng.integers(len(small))]
        used.add(x)
        made.append(getattr(grower, rng.choice(moves))(x))
    grower.net.output(*(x.name for x in made[1:] if x not in used or rng.random() < 0.2))
    return grower.net
