"""What the names of inputs and outputs say about state, and what the user has stated."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Model
from tvm_rnn.report import NO_OUTPUT

#: Pairs by name, as (output, input).
Stated = Collection[tuple[str, str]]

_DIRECTION = re.compile(r"in(put)?s?|out(put)?s?|next|new|prev(ious)?|old|init(ial)?|final|0|n")
_STATE = re.compile(
    r"[hc]?states?|hidden|caches?|mem(ory)?|prev(ious)?|past|history|buf(fer)?s?|carry"
)
_CELL_STATE = re.compile(r"([hc])[nxt]?")


@cache
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"^serving_default_|:\d+$", "", name))
    words = re.findall(r"[a-z]+|\d+", spaced.lower())
    return [found[1] if (found := _CELL_STATE.fullmatch(word)) else word for word in words]


def are_alike(a: str, b: str) -> bool:
    """As `h_in` and `next_h` are, or `state` and `stateN`."""
    first, second = ([w for w in _words(name) if not _DIRECTION.fullmatch(w)] for name in (a, b))
    return first == second and any(word.isalpha() for word in first)


def says_state(name: str) -> bool:
    return any(map(_STATE.fullmatch, _words(name)))


def hints_at_state(name: str) -> bool:
    """A lone `h` or `c` may mean anything, unless something else speaks for state too."""
    return says_state(name) or any(map(_CELL_STATE.fullmatch, _words(name)))


def read_stated(model: Model, stated: Stated) -> dict[int, int | None]:
    """For each input that the user names, the output that feeds it, or None."""
    inputs = {port.name: i for i, port in enumerate(model.inputs)}
    outputs: dict[str, int | None] = {f"output_{o}": o for o in range(len(model.outputs))}
    outputs |= {NO_OUTPUT: None} | {port.name: o for o, port in enumerate(model.outputs)}
    pairs: dict[int, int | None] = {}
    for text in (f"{output}:{name}".lstrip(":") for output, name in stated):
        # Names may hold colons themselves, as TensorFlow's do.
        cuts = [(text[:k], text[k + 1 :]) for k, letter in enumerate(text) if letter == ":"]
        found = [(inputs[b], outputs[a]) for a, b in cuts if a in outputs and b in inputs]
        if not found:
            raise TvmRnnError(
                f"--state-pair {text} is not OUTPUT:INPUT. The outputs are "
                f"{', '.join(repr(port.name) for port in model.outputs)}, and the inputs "
                f"{', '.join(map(repr, inputs))}."
            )
        i, o = found[0]
        if pairs.get(i, o) != o or any(o == pairs[k] is not None for k in pairs if k != i):
            raise TvmRnnError(
                f"--state-pair {text} names a tensor that is in another pair. Keep one of them."
            )
        if o is not None:
            x, y = model.graph.inputs[i], model.graph.outputs[o]
            if (x.size, x.dtype) != (y.size, y.dtype):
                raise TvmRnnError(
                    f"--state-pair {text} feeds {y.dtype} {y.shape} to {x.dtype} {x.shape}. "
                    "Pair each input with an output of its own type and size."
                )
        pairs[i] = o
    return pairs
