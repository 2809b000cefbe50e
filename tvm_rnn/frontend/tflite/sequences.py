"""What the fused recurrent operators share: the loop over time, its state and its weights."""

from collections.abc import Callable, Sequence

from tvm_rnn import ops
from tvm_rnn.frontend.shapes import flipped, require
from tvm_rnn.frontend.tflite.arithmetic import activate
from tvm_rnn.frontend.tflite.call import Call
from tvm_rnn.frontend.tflite.dense import linear_of
from tvm_rnn.frontend.tflite.reader import Subgraph, Tensor
from tvm_rnn.ir.graph import Value
from tvm_rnn.ops import Quant
from tvm_rnn.ops.linear import Linear

#: From one row of each input and the states, to the step's output and the next states.
Step = Callable[[list[Value], list[Value]], tuple[Value, Sequence[Value]]]

_ALONG_FIRST_AXIS = {"WHILE", "TensorListFromTensor"}
_KEEPING_AXES = {"QUANTIZE", "DEQUANTIZE", "CAST", "REVERSE_V2"}


def is_time_major(subgraph: Subgraph, tensor: Tensor) -> bool:
    """Whether a recurrent layer steps along the first axis of this tensor."""
    same: set[Tensor | None] = {tensor}
    for op in subgraph.operators if len(tensor.signature) == 3 else ():
        if op.name in _ALONG_FIRST_AXIS and not same.isdisjoint(op.inputs):
            return True
        if not same.isdisjoint(op.inputs[:1]):
            if op.options.get("TimeMajor") or (op.name == "UNPACK" and not op.options.get("Axis")):
                return True
            if op.name in _KEEPING_AXES:
                same.update(op.outputs)
    return False


def squash(call: Call, x: Value) -> Value:
    return activate(x, call.option("FusedActivationFunction"), Quant())


def gate_weights(call: Call, x: Value, weights_at: int, bias_at: int | None, rows: int) -> Linear:
    layer = linear_of(call, x, weights_at, bias_at)
    require(
        layer.weights.shape == (rows, x.shape[-1]),
        f"weights of {layer.weights.shape} do not fit its input and state",
    )
    return layer


def over_time(
    call: Call,
    step: Step,
    inputs: Sequence[Value],
    states_at: Sequence[int],
    backward: bool = False,
    time_major: bool = False,
) -> Value:
    """The output of every step, laid out as the inputs are. Variable states are updated."""
    order = (0, 1, 2) if time_major or call.option("TimeMajor") else (1, 0, 2)
    for x in inputs:
        require(len(x.shape) == 3 and x.size, f"its input has the shape {x.shape}, not three axes")
        require(x.shape[:2] == inputs[0].shape[:2], "its inputs differ in steps or batch size")
    sequences = [flipped(ops.transpose(x, order), 0, backward) for x in inputs]
    steps, batch, _ = sequences[0].shape
    call.scope.context.loop_lengths.append(steps)

    scan, initial = ops.ScanBuilder(steps), [call.value(index) for index in states_at]
    for state in initial:
        require(state.size and state.size % batch == 0, f"its state is not for a batch of {batch}")
        scan.add_state(ops.reshape(state, (batch, state.size // batch)))
    output, updates = step([*map(scan.row, sequences)], [state.current for state in scan.states])
    for old, new in zip(scan.step.inputs, updates, strict=False):
        cause = f"its state is {old.dtype} {old.shape}, not {new.dtype} {new.shape}"
        require(old.type == new.type, cause)
    scan.set_step_outputs([*updates, output])

    *finals, outputs = scan.build()
    for index, old, new in zip(states_at, initial, finals, strict=True):
        call.scope.update(call.tensor(index), ops.reshape(new, old.shape), steps)
    return ops.transpose(flipped(outputs, 0, backward), order)
