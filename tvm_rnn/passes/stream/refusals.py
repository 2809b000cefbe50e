"""Why a model cannot stream, and which of its layers or outputs is to blame."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm_rnn import ops
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Node, Port

#: Two that an exporter has simplified, two that show the rule, and one that lacks what is not read.
_MIN_STEPS = 5


class NotStreamableError(Exception):
    """Says why, as the rest of a sentence about a layer, and what to do."""


LOOKS_AHEAD = (
    "reads later steps than its own, as padding at the end makes a convolution do. "
    "Train it with causal padding or none"
)
OVERHANGS = (
    "gives more steps than the window has, as too much padding at the start makes it do. "
    "Cut off the last ones"
)
DIFFERS_BY_STEP = (
    "does something else at each position of the window. "
    "Move that part out of the model, and stream the rest"
)
SHORT_WINDOW = (
    "is still starting up where the window ends, so nothing shows how it goes on. "
    "Export it with a longer window"
)
FIXED_STEP = (
    "combines the last steps of the window with one near its start. "
    "Give it that step as an input of its own"
)
WHOLE_WINDOW = (
    "needs the whole window at once, as attention does. End the model before it and apply it to "
    "the steps that you collect, or train with the last step in its place"
)
UNKNOWN_READS = (
    "is applied to the whole window by an operator that cannot be split into steps. "
    "Move that part out of the model"
)
STARTS_LATE = (
    "can start only when the window is complete, as after a mean over all its steps. "
    "Do that part outside the model"
)
#: Also what any model is told about an axis that is not its time.
RUNS_ACROSS = (
    "runs along another axis than time, on all steps of the window at once. "
    "Export the model for one step, with its state as inputs and outputs"
)
BACKWARDS = (
    "runs backwards in time, as half of a bidirectional layer does. Train it in one direction"
)
PER_STEP = (
    "has other scales at each step, as an unrolled integer model does. "
    "Stream the float model, and add --quantize"
)
EARLY_STEP = "leaves out the last steps of the window. Return those too"
UNEVEN_START = "treats its first steps differently from the others. Export it with equal steps"
ONE_SCALE = "finds one scale for the whole window. Stream the float model, and add --quantize"


def unequal_steps(count: int) -> str:
    """Among so few, first steps cannot be told from steps that all differ."""
    return DIFFERS_BY_STEP if count >= _MIN_STEPS else SHORT_WINDOW


def refusal(culprit: Node | Port, reason: str) -> TvmRnnError:
    name = _name(culprit, is_window=reason == LOOKS_AHEAD)
    return TvmRnnError(f"{name} cannot stream: it {reason}, or drop --streaming.")


@contextmanager
def blaming(culprit: Node | Port) -> Iterator[None]:
    try:
        yield
    except NotStreamableError as error:
        raise refusal(culprit, str(error)) from None


def _name(culprit: Node | Port, is_window: bool) -> str:
    """A loop holds its cell and the layers in front, of which only those have windows."""
    if isinstance(culprit, Port):
        return f"output {culprit.name!r}"
    nodes = culprit.op.step.nodes if isinstance(culprit.op, ops.Scan) else [culprit]
    layers = sorted((n.layer for n in nodes if n.layer), key=lambda x: bool(x.hidden) == is_window)
    return f"layer {layers[0].name}" if layers else f"a {culprit.op}"
