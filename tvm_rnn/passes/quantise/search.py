"""Find the cheapest precisions for the layers that reach a signal-to-noise ratio."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from tvm_rnn.ir.graph import Layer

Precisions = dict[Layer, str]
#: Each layer's precision and cost on every rung of one ladder, from the roughest to the finest.
Choices = Mapping[Layer, Sequence[tuple[str, float]]]
Meter = Callable[[Precisions], float]

#: Every measurement runs the whole model, so a large one's cheap layers are raised together.
_MAX_GROUPS = 16


def cheapest(choices: Choices, noise_of: Meter, estimate: Meter, allowed: float) -> Precisions:
    """The roughest mix is too noisy. If none is quiet enough, the result is the finest.

    The noise that the layers cause adds up, nearly. So a quick estimate of each alone ranks all the
    mixes, and the ranking is then searched with the noise of whole mixes.
    """
    finest = {layer: options[-1][0] for layer, options in choices.items()}
    if noise_of(finest) > allowed:
        return finest

    floor = estimate(finest)
    front: list[tuple[float, float, Precisions]] = [(0.0, 0.0, {})]
    for group in _groups(choices):
        mixes = []
        for rung in dict.fromkeys(zip(*(choices[layer] for layer in group), strict=True)):
            names, prices = zip(*rung, strict=True)
            part = dict(zip(group, names, strict=True))
            trial = finest | part
            added = 0.0 if trial == finest else max(estimate(trial) - floor, 0.0)
            mixes += [(cost + sum(prices), noise + added, mix | part) for cost, noise, mix in front]
        front = []
        for entry in sorted(mixes, key=lambda entry: entry[:2]):
            if not front or entry[1] < 0.98 * front[-1][1]:
                front.append(entry)
    ranked = [mix for _, _, mix in front] + [finest]
    # Bisection ends on a mix that it has measured to be quiet enough, or on the finest.
    return ranked[
        bisect_left(ranked, True, hi=len(ranked) - 1, key=lambda mix: noise_of(mix) <= allowed)
    ]


def _groups(choices: Choices) -> list[list[Layer]]:
    """Join the cheapest neighbours until few groups are left."""
    groups = [[layer] for layer in choices]
    while len(groups) > _MAX_GROUPS:
        costs = [sum(choices[layer][0][1] for layer in group) for group in groups]
        k = min(range(len(groups) - 1), key=lambda k: costs[k] + costs[k + 1])
        groups[k : k + 2] = [groups[k] + groups[k + 1]]
    return groups
