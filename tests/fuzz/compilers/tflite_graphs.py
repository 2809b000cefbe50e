"""Random .tflite models of odd sizes, as the converter quantises them."""

from model_generators.tflite.builder import Tensor
from model_generators.tflite.models import recurrent_model
from tests.fuzz.compilers.onnx_graphs import power_of_two, width
from tests.support.layers import Layers

_CURVE_SCALES = {
    "int8": {"LOGISTIC": (2**-8, -128), "SOFTMAX": (2**-8, -128), "TANH": (2**-7, 0)},
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), (2**-15, 0)),
}


def random_recurrent(rng, dtype):
    def coin():
        return bool(rng.integers(2))

    is_float = dtype in ("float32", "hybrid")
    form = str(rng.choice(["unrolled", "fused", "cell", *["while"] * is_float]))
    return recurrent_model(
        "lstm" if form == "fused" else str(rng.choice(["gru", "lstm", "rnn"])),
        form,
        dtype,
        inputs=width(rng),
        hidden=[width(rng) for _ in range(rng.choice([1, 1, 2]))],
        steps=int(rng.integers(1, 10)),
        batch=int(rng.choice([1, 1, 1, 2, 3])),
        seed=int(rng.integers(2**31)),
        head=width(rng) * coin(),
        stateful=is_float and form in ("unrolled", "while") and coin(),
        **{name: coin() for name in ("sequences", "softmax", "per_channel", "reverse")},
    )


class _Grower(Layers):
    """Each move takes a tensor of [1, height, width, channels] and gives another."""

    def convolution(self, x):
        rng, (_, height, length, channels) = self.rng, x.shape
        taps, strides = rng.integers(1, 4, 2).tolist(), rng.integers(1, 3, 2).tolist()
        options = {"stride_h": strides[0], "stride_w": strides[1], "padding": "SAME"}
        shape = [1, -(-height // strides[0]), -(-length // strides[1]), channels]
        name = str(rng.choice(["CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"]))
        if "POOL" in name:
            return self.move(
                name, [x], shape, filter_height=taps[0], filter_width=taps[1], **options
            )
        if name == "CONV_2D":
            shape[-1] = width(rng)
            weights = self.weights([shape[-1], *taps, channels])
        else:
            weights, options["depth_multiplier"] = self.weights([1, *taps, channels], 3), 1
            weights.axis = 3
        options["activation"] = str(rng.choice(["NONE", "RELU", "RELU6"]))
        return self.add(name, [x, weights, self.bias(x, weights)], self.tensor(shape), **options)

    def dense(self, x):
        weights = self.weights([width(self.rng), x.shape[-1]], per_channel=self.rng.integers(2))
        y = self.tensor([*x.shape[:-1], weights.shape[0]])
        return self.add(
            "FULLY_CONNECTED", [x, weights, self.bias(x, weights)], y, keep_num_dims=True
        )

    def curve(self, x):
        name = str(self.rng.choice(["LOGISTIC", "TANH", "SOFTMAX"]))
        y = Tensor(x.shape, x.dtype, *(_CURVE_SCALES[x.dtype][name] if x.scale else ()))
        return self.add(name, [x], y, **({"beta": 1.0} if name == "SOFTMAX" else {}))

    def activation(self, x):
        name = str(self.rng.choice(["LEAKY_RELU", "ABS", "RELU"]))
        options = {"alpha": 0.3} if name == "LEAKY_RELU" else {}
        return self.add(name, [x], self.tensor(x.shape), **options)

    def arithmetic(self, x):
        name = str(self.rng.choice(["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"]))
        other = self.tensor([n if self.rng.random() < 0.7 else 1 for n in x.shape])
        options = {"pot_scale_int16": False} if name in ("ADD", "SUB") else {}
        return self.add(name, [x, other], self.tensor(x.shape, 4), **options)

    def reduction(self, x):
        axis = int(self.rng.integers(1, 4))
        shape = [1 if k == axis else n for k, n in enumerate(x.shape)]
        name = str(self.rng.choice(["MEAN", "SUM", "REDUCE_MAX"]))
        if name == "REDUCE_MAX":
            return self.move(name, [x, [axis]], shape, keep_dims=True)
        return self.add(name, [x, [axis]], self.tensor(shape, 4), keep_dims=True)

    def transpose(self, x):
        order = [0, *(1 + self.rng.permutation(3)).tolist()]
        return self.move("TRANSPOSE", [x, order], [x.shape[k] for k in order])

    def slice(self, x):
        steps = [1, *self.rng.choice([1, 2, 3, -1], 3).tolist()]
        shape = [-(-n // abs(step)) for n, step in zip(x.shape, steps, strict=True)]
        bounds = [[0] * 4, [0] * 4, steps]
        return self.move("STRIDED_SLICE", [x, *bounds], shape, begin_mask=15, end_mask=15)

    def comparison(self, x):
        other = Tensor(x.shape, x.dtype, x.scale, x.zero_point)
        name = str(self.rng.choice(["LESS", "GREATER_EQUAL", "EQUAL"]))
        holds = self.add(name, [x, other], Tensor(x.shape, "bool"))
        return self.move("SELECT_V2", [holds, other, x], x.shape, source=1)

    def through_float(self, x):
        real = self.add("DEQUANTIZE", [x], Tensor(x.shape))
        y = self.tensor(x.shape)
        if self.rng.integers(2):
            y.scale = 1 / power_of_two(self.rng)
        return self.add("QUANTIZE", [real], y)


_MOVES = (
    *("convolution", "convolution", "dense", "curve", "curve", "activation", "arithmetic"),
    *("reduction", "transpose", "slice"),
)
_INTEGER_MOVES = ("comparison", "through_float", "through_float")


def random_layers(rng, dtype):
    grower = _Grower({"int16x8": "int16"}.get(dtype, dtype), rng)
    x = grower.tensor([1, *rng.integers(1, 8, 2).tolist(), width(rng)])
    made = [x]
    for _ in range(rng.integers(3, 10)):
        x = made[-1] if rng.random() < 0.7 else made[rng.integers(len(made))]
        made.append(getattr(grower, rng.choice(_MOVES + _INTEGER_MOVES * bool(x.scale)))(x))
    read = {tensor for operator in grower.graph.operators for tensor in operator.inputs}
    return grower.graph.serialise(
        [y for y in grower.results if y not in read or rng.random() < 0.4]
    )
