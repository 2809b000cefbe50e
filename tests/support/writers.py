"""Write one description of a recurrent model as ONNX or TensorFlow Lite, in any form of loop."""

from dataclasses import dataclass

import numpy as np

from model_generators.onnx.net import Net, onnx_runtime
from model_generators.tflite.builder import Graph, Tensor, constant
from model_generators.tflite.loops import counter, counting_to, like
from tests.support import oracles

#: "unrolled" is PyTorch's trace. "folded" is the TFLite converter's, which drops the zero state.
FORMS = ("unrolled", "scan", "loop", "folded", "while")

#: Each operator's name in ONNX, and in TensorFlow Lite.
_NAMES = {
    "add": ("Add", "ADD"),
    "sub": ("Sub", "SUB"),
    "mul": ("Mul", "MUL"),
    "div": ("Div", "DIV"),
    "max": ("Max", "MAXIMUM"),
    "exp": ("Exp", "EXP"),
    "log": ("Log", "LOG"),
    "sin": ("Sin", "SIN"),
    "sqrt": ("Sqrt", "SQRT"),
    "tanh": ("Tanh", "TANH"),
    "sigmoid": ("Sigmoid", "LOGISTIC"),
}


@dataclass(eq=False)
class Symbol:
    """A tensor of the model that is being written."""

    writer: object
    handle: object
    shape: tuple
    __array_ufunc__ = None  # so that `array * symbol` comes here

    def __add__(self, other):
        return self.writer.apply("add", self, other)

    def __radd__(self, other):
        return self.writer.apply("add", other, self)

    def __sub__(self, other):
        return self.writer.apply("sub", self, other)

    def __rsub__(self, other):
        return self.writer.apply("sub", other, self)

    def __mul__(self, other):
        return self.writer.apply("mul", self, other)

    def __rmul__(self, other):
        return self.writer.apply("mul", other, self)

    def __truediv__(self, other):
        return self.writer.apply("div", self, other)


class Writer:
    """Sequences are [batch, time, feature], or with `axis=0`, [time, batch, feature]."""

    def __init__(self, form, axis, hoisted):
        self.form, self.axis, self.hoisted = form, axis, hoisted
        self.rng = np.random.default_rng(0)
        #: The multiply-adds of all matrices, for one row of one step.
        self.macs = 0

    def random(self, *shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def linear(self, inputs, outputs):
        weights, bias = self.random(outputs, inputs) * 1.5 / inputs**0.5, self.random(outputs) / 2
        self.macs += weights.size
        return lambda x: self._dense(x, weights, bias)

    def apply(self, op, *operands):
        shape = np.broadcast_shapes(
            *(x.shape if isinstance(x, Symbol) else np.shape(x) for x in operands)
        )
        return Symbol(self, self._apply(op, operands, shape), shape)

    def expand(self, x, axis):
        shape = np.expand_dims(np.empty(x.shape), axis).shape
        return self.reshape(x, shape) if isinstance(x, Symbol) else x.reshape(shape)

    def take(self, x, index):
        """One step of a sequence."""
        shape = x.shape[: self.axis] + x.shape[self.axis + 1 :]
        return Symbol(self, self._gather(x, index % x.shape[self.axis], self.axis, shape), shape)

    def delayed(self, x, steps):
        """A sequence that many steps later, behind zeros."""
        length = x.shape[self.axis]
        zeros = np.zeros([steps if k == self.axis else n for k, n in enumerate(x.shape)], "f")
        return self.slice(self.concat([zeros, x], self.axis), self.axis, 0, length)

    def recur(self, step, states, x, project=lambda x: [x]):
        """The sequence of `y`, where `y, *states = step(*states, *project(row of x))`."""
        sequences, run = project(x) if self.hoisted else [x], step
        if not self.hoisted:

            def run(*values):
                return step(*values[:-1], *project(values[-1]))

        if self.form not in ("unrolled", "folded"):
            return self._loop(run, states, sequences)
        rows = []
        for t in range(x.shape[self.axis]):
            y, *states = run(*self._traced(states), *(self.take(s, t) for s in sequences))
            rows.append(self.expand(y, self.axis))
        return self.concat(rows, self.axis)

    def _traced(self, states):
        return states


def _replaced(shape, axis, length):
    return tuple(length if k == axis % len(shape) else n for k, n in enumerate(shape))


class OnnxWriter(Writer):
    def __init__(self, *options):
        super().__init__(*options)
        self.net = Net()

    def input(self, name, shape):
        return Symbol(self, self.net.input(shape, name=name), tuple(shape))

    def content(self, outputs):
        self.net.output(*(y.handle for y in outputs))
        return self.net.content()

    def reference(self, content, inputs):
        feeds = {name: np.stack([x, x]) for name, x in zip(self.net.feeds, inputs, strict=True)}
        return [y[0] for y in onnx_runtime(content, feeds)]

    def _handle(self, x):
        return x.handle if isinstance(x, Symbol) else np.asarray(x, np.float32)

    def _traced(self, states):
        """PyTorch records what is computed from a constant state."""
        return [
            x if isinstance(x, Symbol) else Symbol(self, self.net.constant(x), x.shape)
            for x in states
        ]

    def _apply(self, op, operands, shape):
        return getattr(self.net, _NAMES[op][0])(*map(self._handle, operands))

    def _dense(self, x, weights, bias):
        y = self.net.Add(bias, self.net.MatMul(self._handle(x), weights.T.astype("f")))
        return Symbol(self, y, (*x.shape[:-1], len(bias)))

    def _gather(self, x, index, axis, shape):
        return self.net.Gather(x.handle, index, axis=axis)

    def reshape(self, x, shape):
        return Symbol(self, self.net.Reshape(x.handle, list(shape)), tuple(shape))

    def slice(self, x, axis, start, stop):
        y = self.net.Slice(x.handle, [start], [stop], [axis])
        return Symbol(self, y, _replaced(x.shape, axis, stop - start))

    def concat(self, parts, axis):
        shape = _replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        return Symbol(self, self.net.Concat(*map(self._handle, parts), axis=axis), shape)

    def sum(self, x, axis):
        y = self.net.ReduceSum(x.handle, [axis], keepdims=0)
        return Symbol(self, y, np.empty(x.shape).sum(axis).shape)

    def cumsum(self, x, axis, **options):
        return Symbol(self, self.net.CumSum(x.handle, axis, **options), x.shape)

    def causal_conv(self, x, taps):
        """As Mamba's: padded at both ends, and cut to the length of the input."""
        size, width = taps.shape
        order = [1 - self.axis, 2, self.axis]
        y = self.net.Transpose(x.handle, perm=order)
        y = self.net.Conv(y, taps.T[:, None], group=width, pads=[size - 1] * 2)
        y = self.net.Slice(y, [0], [x.shape[self.axis]], [2])
        return Symbol(self, self.net.Transpose(y, perm=np.argsort(order).tolist()), x.shape)

    def _loop(self, step, states, sequences):
        outer, body = self.net, Net(outer=self.net)
        self.net, steps = body, sequences[0].shape[self.axis]
        if self.form == "loop":
            t, going = body.input((), "int64"), body.input((), "bool")
            body.output(body.Identity(going), dtype="bool")
        values = [Symbol(self, body.input(x.shape), x.shape) for x in states]
        for x in sequences:
            shape = x.shape[: self.axis] + x.shape[self.axis + 1 :]
            row = self._gather(x, t, self.axis, shape) if self.form == "loop" else body.input(shape)
            values.append(Symbol(self, row, shape))
        y, *updates = step(*values)
        body.output(*(body.Identity(each.handle) for each in (*updates, y)))

        self.net = outer
        initial, common = map(self._handle, states), {"body": body.graph()}
        if self.form == "loop":
            *_, rows = outer.Loop(steps, True, *initial, outputs=len(states) + 1, **common)
            rows = outer.Transpose(rows, perm=[1, 0, 2]) if self.axis else rows
        else:
            common["scan_input_axes"] = [self.axis] * len(sequences)
            common["scan_output_axes"], common["num_scan_inputs"] = [self.axis], len(sequences)
            scanned = (x.handle for x in sequences)
            *_, rows = outer.Scan(*initial, *scanned, outputs=len(states) + 1, **common)
        return Symbol(self, rows, (*y.shape[: self.axis], steps, *y.shape[self.axis :]))


class TfliteWriter(Writer):
    def __init__(self, *options):
        super().__init__(*options)
        self.graph, self._inputs = Graph(), []

    def input(self, name, shape):
        self._inputs.append(Tensor(list(shape), name=name))
        return Symbol(self, self._inputs[-1], tuple(shape))

    def content(self, outputs):
        return self.graph.serialise([y.handle for y in outputs], self._inputs)

    def reference(self, content, inputs):
        return [y[0] for y in oracles.litert(content, [x[None] for x in inputs])]

    def apply(self, op, *operands):
        """The converter folds constants, and takes out sums and products with zero."""
        if not any(isinstance(x, Symbol) for x in operands):
            return getattr(np, {"max": "maximum"}.get(op, op))(*operands)
        zeros = [isinstance(x, np.ndarray) and not x.any() for x in operands]
        if any(zeros) and op in ("add", "mul"):
            shape = np.broadcast_shapes(*(x.shape for x in operands))
            other = operands[1 - zeros.index(True)]
            if op == "mul":
                return np.zeros(shape, "f")
            if other.shape == shape:
                return other
        return super().apply(op, *operands)

    def _handle(self, x):
        return x.handle if isinstance(x, Symbol) else constant(x, "float32")

    def _emit(self, name, inputs, shape, **options):
        return Symbol(self, self.graph.add(name, inputs, Tensor([*shape]), **options), (*shape,))

    def _apply(self, op, operands, shape):
        return self._emit(_NAMES[op][1], [*map(self._handle, operands)], shape).handle

    def _dense(self, x, weights, bias):
        if not isinstance(x, Symbol):
            return (x @ weights.T + bias).astype("f")
        inputs, shape = [*map(self._handle, (x, weights, bias))], (*x.shape[:-1], len(bias))
        return self._emit("FULLY_CONNECTED", inputs, shape, keep_num_dims=True)

    def _gather(self, x, index, axis, shape):
        return self._emit("GATHER", [x.handle, index], shape, axis=axis).handle

    def reshape(self, x, shape):
        return self._emit("RESHAPE", [x.handle, list(shape)], shape)

    def slice(self, x, axis, start, stop):
        shape, begin = _replaced(x.shape, axis, stop - start), [0] * len(x.shape)
        begin[axis] = start
        return self._emit("SLICE", [x.handle, begin, list(shape)], shape)

    def concat(self, parts, axis):
        shape = _replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        return self._emit("CONCATENATION", [*map(self._handle, parts)], shape, axis=axis)

    def sum(self, x, axis):
        if not isinstance(x, Symbol):
            return x.sum(axis)
        return self._emit("SUM", [x.handle, [axis]], np.empty(x.shape).sum(axis).shape)

    def cumsum(self, x, axis, **options):
        return self._emit("CUMSUM", [x.handle, axis], x.shape, **options)

    def causal_conv(self, x, taps):
        """As a sum of delayed copies."""
        y = x * taps[-1]
        for steps, tap in enumerate(taps[-2::-1], 1):
            y = y + self.delayed(x, steps) * tap
        return y

    def _loop(self, step, states, sequences):
        outer, body = self.graph, Graph()
        self.graph, steps, t = body, sequences[0].shape[self.axis], counter()
        current, whole = (
            [Symbol(self, Tensor(list(x.shape)), x.shape) for x in group]
            for group in (states, sequences)
        )
        shapes = [x.shape[: self.axis] + x.shape[self.axis + 1 :] for x in whole]
        rows = [
            Symbol(self, self._gather(x, t, self.axis, shape), shape)
            for x, shape in zip(whole, shapes, strict=True)
        ]
        y, *updates = step(*current, *rows)
        y = self.expand(y, self.axis)
        earlier = Tensor(list(_replaced(y.shape, self.axis, steps)))
        start = [t if axis == self.axis else 0 for axis in range(3)]
        start = body.add("PACK", start, Tensor([3], "int32"), values_count=3)
        later = body.add("DYNAMIC_UPDATE_SLICE", [earlier, y.handle, start], like(earlier))

        inputs = [t, earlier, *(x.handle for x in (*current, *whole))]
        copies = [self.reshape(x, x.shape).handle for x in updates]
        outputs = [body.add("ADD", [t, 1], counter()), later, *copies, *(x.handle for x in whole)]
        self.graph = outer
        results = outer.add(
            "WHILE",
            [0, *map(self._handle, (np.zeros(earlier.shape), *states, *sequences))],
            [like(tensor) for tensor in inputs],
            cond_subgraph_index=counting_to(steps, inputs),
            body_subgraph_index=body.subgraph(outputs, inputs),
        )
        return Symbol(self, results[1], tuple(earlier.shape))


def writer_of(form, axis=1, hoisted=True):
    """`hoisted` projects the whole sequence in front of a loop, and not each row inside it."""
    return (TfliteWriter if form in ("folded", "while") else OnnxWriter)(form, axis, hoisted)
