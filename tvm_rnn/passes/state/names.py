"""What the names of inputs and outputs say about state, and what the user has stated."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from itertools import product

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Model, Port
from tvm_rnn.report import NO_OUTPUT

#: Pairs by name, as (output, input).
Stated = Collection[tuple[str, str]]

#: Words that tell the two ends of a pair apart. Each next kind is ignored only for names that have
#: found no partner yet, since it may belong to both ends, as in `prev_in` and `prev_out`.
_DIRECTIONS = "in(put)?s?|out(put)?s?", "next|new|final|n", "prev(ious)?|old|init(ial)?"
_STATE = re.compile(
    r"[hc]?states?|hidden|caches?|mem(ory)?|prev(ious)?|past|history|buf(fer)?s?|carry"
)
_CELL_STATE = re.compile(r"([hc])[nxt]?")
#: These say state only in a pair of like names: `mean_in` and `mean_out`, but no lone `mean`.
_UPDATED = re.compile(r"next|new|avg|average|mean|ema|sum|total|count(er)?|[a-wz]")
_SIGNAL = re.compile(
    r"audio|wav(e|eform)?|pcm|mic|speech|mix|sig(nal)?|spec(trum)?|samples?|frames?|feat(ure)?s?"
    r"|data|left|right|real|imag"
)


@cache
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"^serving_default_|:\d+$", "", name))
    words = re.findall(r"[a-z]+|\d+", spaced.lower())
    return [found[1] if (found := _CELL_STATE.fullmatch(word)) else word for word in words]


def alike(model: Model) -> set[tuple[int, int]]:
    """The inputs and outputs that are named as `h_in` and `next_h` are, or `state` and `stateN`."""
    found: set[tuple[int, int]] = set()
    for count in range(len(_DIRECTIONS)):
        ignored = "|".join(_DIRECTIONS[: count + 1])
        inputs = _families(model.inputs, {i for i, _ in found}, ignored)
        outputs = _families(model.outputs, {o for _, o in found}, ignored)
        for stem in inputs.keys() & outputs.keys() - {""}:
            ours, theirs = inputs[stem], outputs[stem]
            # Exporters may count the outputs from another number than the inputs.
            in_order = zip(sorted(ours), sorted(theirs), strict=False)
            for a, b in in_order if len(ours) == len(theirs) else zip(ours, ours, strict=True):
                found.update(product(ours[a], theirs.get(b, ())))
    return found


def _families(
    ports: Sequence[Port], taken: Collection[int], ignored: str
) -> dict[str, dict[tuple[int, ...], list[int]]]:
    """Positions, by the words of the name and then by its numbers."""
    families: dict[str, dict[tuple[int, ...], list[int]]] = defaultdict(dict)
    for k, port in enumerate(ports):
        if k not in taken:
            words = [word for word in _words(port.name) if not re.fullmatch(ignored, word)]
            numbers = tuple(int(word) for word in words if word.isdigit())
            families[" ".join(filter(str.isalpha, words))].setdefault(numbers, []).append(k)
    return families


def says_signal(name: str) -> bool:
    """`x` is one, but `x1` is a filter's."""
    words = [word for word in _words(name) if not re.fullmatch(_DIRECTIONS[0], word)]
    is_signal = words in (["x"], ["y"]) or any(map(_SIGNAL.fullmatch, words))
    return is_signal and not hints_at_state(name)


def says_update(name: str) -> bool:
    return says_state(name) or any(map(_UPDATED.fullmatch, _words(name)))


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
