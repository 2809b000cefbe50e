"""Each fused recurrent operator becomes a loop over ordinary ones, like every other form."""

from collections.abc import Callable, Sequence
from functools import partial

from tflite import ActivationFunctionType as Activation

from tvm_rnn import ops
from tvm_rnn.frontend import cells
from tvm_rnn.frontend.shapes import require
from tvm_rnn.frontend.tflite.call import Call, converts
from tvm_rnn.frontend.tflite.lstm_steps import UNIDIRECTIONAL, Positions, float_step, integer_step
from tvm_rnn.frontend.tflite.sequences import gate_weights, over_time, squash
from tvm_rnn.ir.dtypes import FLOAT32, INT16
from tvm_rnn.ir.graph import Value

_FLOAT = [FLOAT32]
_LSTM_DIRECTIONS = Positions(1, state=35, auxiliary=40), Positions(18, state=37, auxiliary=44)
_LSTM_AUXILIARY_INPUT, _RNN_AUXILIARY_INPUT = 39, 9


def _lstm(call: Call, at: Positions, inputs: list[Value], backward: bool = False) -> Value:
    is_float = inputs[0].dtype == FLOAT32
    call.value(at.state, [inputs[0].dtype])
    call.value(at.state + 1, _FLOAT if is_float else [INT16])

    def step(rows: list[Value], states: list[Value]) -> tuple[Value, Sequence[Value]]:
        if is_float:
            h, c = float_step(call, at, rows, *states)
            return h, (h, c)
        h, c = integer_step(call, rows[0], *states)
        return ops.convert(h, call.quant(at.state), call.result.quant, h.dtype), (h, c)

    return over_time(call, step, inputs, [at.state, at.state + 1], backward)


def _rnn(
    call: Call, weights_at: Sequence[int], inputs: list[Value], backward: bool = False
) -> Value:
    """`weights_at` has a matrix for each input. R, the bias and the state follow the first."""
    first = weights_at[0]
    call.value(first + 3, _FLOAT)

    def step(rows: list[Value], states: list[Value]) -> tuple[Value, Sequence[Value]]:
        (h,), units = states, states[0].shape[-1]
        total = gate_weights(call, rows[0], first, first + 2, units)(rows[0])
        for x, index in [*zip(rows[1:], weights_at[1:], strict=False), (h, first + 1)]:
            total = ops.add(total, gate_weights(call, x, index, None, units)(x))
        h = squash(call, total)
        return h, [h]

    return over_time(call, step, inputs, [first + 3], backward)


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(call: Call) -> Value:
    """float32 and hybrid with every option; int8 and int16x8 for the plain cell."""
    return _lstm(call, UNIDIRECTIONAL, [call.operand()])


@converts("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(call: Call) -> Value:
    """float32 and hybrid."""
    return _rnn(call, [1], [call.operand(0, _FLOAT)])


def _one_step(call: Call) -> list[Value]:
    x = call.operand(0, _FLOAT)
    require(len(x.shape) == 2, f"its input has the shape {x.shape}, not two axes")
    return [ops.stack([x], 1)]


@converts("LSTM")
def _lstm_cell(call: Call) -> Value:
    """float32 and hybrid with every option; not the basic kernel."""
    require(not call.option("KernelType"), "its basic kernel is not supported")
    return ops.take(_lstm(call, UNIDIRECTIONAL, _one_step(call)), 1, 0)


@converts("RNN")
def _rnn_cell(call: Call) -> Value:
    """float32 and hybrid."""
    return ops.take(_rnn(call, [1], _one_step(call)), 1, 0)


def _both_ways(
    call: Call, layer: Callable[..., Value], at: Sequence[object], auxiliary_at: int, weighted: bool
) -> list[Value]:
    """An auxiliary input with no weights of its own is the input of the backward direction."""
    x = call.operand(0, _FLOAT)
    auxiliary = [call.value(auxiliary_at, _FLOAT)] if _is_given(call, auxiliary_at) else []
    require(auxiliary or not weighted, "it has auxiliary weights, but no auxiliary input")
    inputs = [[x, *auxiliary]] * 2 if weighted else [[x], auxiliary or [x]]
    outputs = [layer(call, at[back], inputs[back], back) for back in (False, True)]
    return [ops.concat(outputs, -1)] if call.option("MergeOutputs") else outputs


def _is_given(call: Call, index: int) -> bool:
    return call.has(index) and call.value(index).size > 0


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(call: Call) -> list[Value]:
    """float32 and hybrid with every option."""
    weighted = _is_given(call, _LSTM_AUXILIARY_INPUT + 1 + cells.FORGET)
    return _both_ways(call, _lstm, _LSTM_DIRECTIONS, _LSTM_AUXILIARY_INPUT, weighted)


@converts("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(call: Call) -> list[Value]:
    """float32 and hybrid with every option."""
    weighted = _is_given(call, _RNN_AUXILIARY_INPUT + 1)
    return _both_ways(call, _rnn, ([1, 10], [5, 11]), _RNN_AUXILIARY_INPUT, weighted)


@converts("GRU")
def _circle_gru(call: Call) -> Value:
    """circle only; float32 and hybrid."""
    x, state = call.operand(0, _FLOAT), call.value(5, _FLOAT)
    units = state.shape[-1]
    gates = [slice(k * units, (k + 1) * units) for k in range(3)]
    # ONE's converter leaves the option unset for the usual tanh.
    is_usual = call.option("FusedActivationFunction") == Activation.NONE
    tanh = ops.tanh if is_usual else partial(squash, call)

    def step(rows: list[Value], states: list[Value]) -> tuple[Value, Sequence[Value]]:
        (row,), (h,) = rows, states
        w, r = gate_weights(call, row, 1, 2, 3 * units), gate_weights(call, h, 3, 4, 3 * units)
        from_x, from_h = [w.outputs(gate)(row) for gate in gates], [*map(r.outputs, gates)]
        h = cells.gru(h, from_x, from_h, reset_after=True, tanh=tanh).h
        return h, [h]

    # It also writes [time, 1, features] without setting time_major, which the state gives away.
    time_major = call.option("TimeMajor") or (state.size == units and x.shape[1:2] == (1,))
    y = over_time(call, step, [x], [5], time_major=time_major)
    if call.option("ReturnSequences"):
        return y
    return ops.slice_axis(y, 0 if time_major else 1, slice(-1, None))
