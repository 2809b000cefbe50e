"""Why a model cannot stream, and which of its layers or outputs is to blame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Node, Port


class NotStreamableError(Exception):
    """Says why, as the rest of a sentence about a layer, and what to do."""


LOOKS_AHEAD = (
    "reads later steps than its own, as padding at the end makes a convolution do. "
    "Train it with causal padding or none"
)
DIFFERS_BY_STEP = (
    "does something else at each position of the window. "
    "Move that part out of the model, and stream the rest"
)
WHOLE_WINDOW = (
    "needs the whole window at once, as attention does. End the model before it and apply it to "
    "the steps that you collect, or train with the last step in its place"
)
#: Also what any model is told about an axis that is not its time.
STARTS_LATE = (
    "can start only when the window is complete, as after a mean over all its steps. "
    "Do that part outside the model"
)
BACKWARDS = (
    "runs backwards in time, as half of a bidirectional layer does. Train it in one direction"
)
PER_STEP = (
    "has other scales at each step, as an unrolled integer model does. "
    "Stream the float model, and add --quantize"
)
EARLY_STEP = "leaves out the last steps of the window. Return those too"
UNEVEN_START = (
    "treats its first or last steps differently, as masked layers do when they are bidirectional "
    "or unrolled. Export it in one direction, without unrolling"
)
ONE_SCALE = "finds one scale for the whole window. Stream the float model, and add --quantize"


@contextmanager
def blaming(culprit: Node | Port) -> Iterator[None]:
    try:
        yield
    except NotStreamableError as error:
        name = _name(culprit, is_window=str(error) == LOOKS_AHEAD)
        raise TvmRnnError(f"{name} cannot stream: it {error}, or drop --streaming.") from None


def _name(culprit: Node | Port, is_window: bool) -> str:
    """A loop holds its cell and the layers in front, of which only those have windows."""
    if isinstance(culprit, Port):
        return f"output {culprit.name!r}"
    nodes = culprit.attrs["step"].nodes if culprit.op == "scan" else [culprit]
    layers = sorted((n.layer for n in nodes if n.layer), key=lambda x: bool(x.hidden) == is_window)
    return f"layer {layers[0].name}" if layers else f"a {culprit.op}"
