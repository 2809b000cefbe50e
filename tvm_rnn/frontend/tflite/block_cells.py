"""TensorFlow's one-step cells, Flex or custom. Their matrices act on x and h joined."""

from tvm_rnn import ops
from tvm_rnn.frontend import cells
from tvm_rnn.frontend.cells import CANDIDATE, FORGET, INPUT, OUTPUT
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops.linear import Linear


def _products(
    call: Call, h: Value, weights_at: int, bias_at: int, gates: int
) -> list[tuple[Value, Linear]]:
    """For each gate, the product of x and the layer for h, so nothing is joined at run time."""
    x, units = call.value(0, [FLOAT32]), h.shape[-1]
    weights, bias = call.fixed(weights_at, "weights"), call.fixed(bias_at, "bias")
    width = gates * units
    require(
        (weights.shape, bias.shape) == ((x.shape[-1] + units, width), (width,)),
        f"weights of {weights.shape} and a bias of {bias.shape} do not fit its input and state",
    )
    require(weights.dtype == bias.dtype == FLOAT32, "its weights must be float32")
    from_x, from_h = Linear(weights.array[:-units].T, bias.array), Linear(weights.array[-units:].T)
    each = (slice(start, start + units) for start in range(0, width, units))
    return [(from_x.outputs(rows)(x), from_h.outputs(rows)) for rows in each]


@converts("GRUBlockCell")
def _gru(call: Call) -> list[Value]:
    """Flex or custom; float32."""
    h = ops.opaque(call.value(1, [FLOAT32]))
    reset, update = _products(call, h, 2, 4, 2)
    from_x, from_h = zip(update, reset, *_products(call, h, 3, 5, 1), strict=True)
    new = cells.gru(h, from_x, from_h, reset_after=False)
    return [new.reset, new.update, new.candidate, new.h]


@converts("LSTMBlockCell")
def _lstm(call: Call) -> list[Value]:
    """Flex or custom; float32, with peepholes, forget bias and clip."""
    c, h = (ops.opaque(call.value(index, [FLOAT32])) for index in (1, 2))
    products = zip((INPUT, CANDIDATE, FORGET, OUTPUT), _products(call, h, 3, 7, 4), strict=True)
    sums = {gate: ops.add(from_x, layer(h)) for gate, (from_x, layer) in products}
    sums[FORGET] = ops.add(sums[FORGET], call.option("forget_bias", 1.0))
    positions = {INPUT: 4, FORGET: 5, OUTPUT: 6} if call.option("use_peephole") else {}
    peepholes = {gate: call.value(index, [FLOAT32]) for gate, index in positions.items()}

    def activate(gate: int, total: Value) -> Value:
        return ops.tanh(total) if gate == CANDIDATE else ops.sigmoid(total)

    new = cells.lstm(c, sums, peepholes, activate, ops.tanh, call.option("cell_clip", 3.0))
    i, f, g, o = new.gates
    return [i, new.c, f, o, g, new.squashed, new.h]
