"""Find which outputs of a model are the next values of which inputs.

Data flow ranks every input against every output of its type and size, and the best ranks are paired
first. Names only choose among equals. What neither settles is left as a doubt.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Model, Node, Value
from tvm_rnn.passes.state import flow, names
from tvm_rnn.report import describe_doubt

#: An input and an output, by position.
Pair = tuple[int, int]


class Evidence(IntEnum):
    """The strongest first."""

    #: A recurrent layer starts from the input, and its elements live on in the output.
    CARRIED_BY_CELL = auto()
    #: A cell multiplies the input by a matrix and gives the output, as with an LSTM's `h`.
    READ_BY_CELL = auto()
    #: The next three are for outputs that show a tensor which the model also uses itself.
    #: The input's elements live on in it, as in a delay line or an average.
    CARRIED = auto()
    #: It repeats another input, which the model sets beside this one: the previous frame.
    PREVIOUS_INPUT = auto()
    #: It is computed from the input, as in a cell, or set beside it, as in a convolution's cache.
    LINKED = auto()
    #: The flow would fit a second signal as well as state, and both names say state.
    NAMED = auto()
    #: The same, and the names do not.
    POSSIBLE = auto()


@dataclass(frozen=True, order=True)
class Rank:
    evidence: Evidence
    #: Among equal evidence, the lowest goes first.
    order: tuple[int, ...] = ()
    #: False if the pair is only a rival to others, and a doubt where it has none.
    suffices: bool = field(default=True, compare=False)


_FAR = 1 << 30


def with_pairs(model: Model, stated: names.Stated) -> Model:
    """The layers of `model` have been labelled."""
    finder = _Finder(model, names.read_stated(model, stated))
    finder.run()
    return replace(model, pairs=dict(sorted(finder.pairs.items())), doubts=finder.doubts)


def refuse_doubts(model: Model, *, only_of_cells: bool = False) -> None:
    """`only_of_cells` refuses just where a recurrent layer shows that there is state to find."""
    graph = model.graph
    for i, outputs in model.doubts.items():
        cells = {node.layer for node, _ in flow.readers(graph, [graph.inputs[i]])} - {None}
        made_by = {flow.cell_of(x) for o in outputs for x in flow.sources(graph.outputs[o])}
        if cells & made_by or not only_of_cells:
            candidates = [model.outputs[o].name for o in outputs]
            raise TvmRnnError(describe_doubt(model.inputs[i].name, candidates))


class _Finder:
    def __init__(self, model: Model, stated: dict[int, int | None]) -> None:
        self._model, graph = model, model.graph
        self.pairs = {i: o for i, o in stated.items() if o is not None}
        self.doubts: dict[int, list[int]] = {}
        self._stated = stated
        self._positions: dict[Node | None, int] = {node: k for k, node in enumerate(graph.nodes, 1)}

        results = graph.outputs[: len(model.outputs)]
        same: dict[tuple[Value, str], list[int]] = defaultdict(list)
        for o, y in enumerate(results):
            same[flow.origin(y), y.dtype].append(o)
        taken = {flow.origin(y) for y in self._updates()}
        #: Outputs that hold the same numbers count as one, under the first of them.
        self._twins = {twins[0]: twins for (y, _), twins in same.items() if y not in taken}
        # State starts at zero, so an output that would then stay zero is a masked signal.
        zero_with = flow.zero_with(graph)
        self._open = [
            (i, o)
            for i, x in enumerate(graph.inputs[: len(model.inputs)])
            for o in self._twins
            if (x.size, x.dtype) == (results[o].size, results[o].dtype)
            and i not in stated
            and not zero_with[results[o]] >> i & 1
        ]
        inputs = {i: graph.inputs[i] for i, _ in self._open}
        self._survivals = {i: flow.survivals(graph, [x]) for i, x in inputs.items()}
        self._starts = {i: flow.started_states(graph, x) for i, x in inputs.items()}
        self._cells_reading = {
            i: {node.layer for node, _ in flow.readers(graph, [x])} - {None}
            for i, x in inputs.items()
        }
        self._sources = {o: flow.sources(results[o]) for o in {o for _, o in self._open}}
        #: Of each output that the model also uses itself, where it lives on.
        self._uses = {
            o: flow.survivals(graph, sources)
            for o, sources in self._sources.items()
            if any(flow.readers(graph, sources))
        }

    def run(self) -> None:
        while ranks := self._ranks():
            best = min(ranks.values())
            for rivals in _connected([pair for pair in ranks if ranks[pair] == best]):
                chosen = self._break_tie(rivals)
                # Something must drive the model, unless it is a cell that runs by itself.
                is_driven = len(chosen) < self._free_inputs
                is_driven |= best.evidence is Evidence.CARRIED_BY_CELL
                inputs, outputs = map(set, zip(*(chosen or rivals), strict=True))
                if chosen and is_driven and all(ranks[pair].suffices for pair in chosen):
                    self.pairs.update({i: self._best_twin(i, o) for i, o in chosen})
                else:
                    inputs = {i for i, _ in rivals}
                    for i, o in sorted((p for p in ranks if p[0] in inputs), key=ranks.__getitem__):
                        self.doubts.setdefault(i, []).append(self._best_twin(i, o))
                self._open = [(i, o) for i, o in self._open if i not in inputs and o not in outputs]
        self._drop_partial_state()
        if self._free_inputs == 1:  # that one is the signal
            self.doubts = {i: outputs for i, outputs in self.doubts.items() if self._starts[i]}

    @property
    def _free_inputs(self) -> int:
        return len(self._model.inputs) - len(self.pairs)

    def _updates(self) -> list[Value]:
        """The next values of the model's own state, and of the pairs so far."""
        outputs = self._model.graph.outputs
        return [*outputs[len(self._model.outputs) :], *(outputs[o] for o in self.pairs.values())]

    def _states(self) -> set[Value]:
        return {x for y in self._updates() for x in flow.sources(y)}

    def _ranks(self) -> dict[Pair, Rank]:
        if not self._open:
            return {}
        graph = self._model.graph
        reached, read_out = flow.dependencies(graph, self._states())
        ranks = {}
        for i, o in self._open:
            depends, is_read_out = (
                bool(of[graph.outputs[o]] >> i & 1) for of in (reached, read_out)
            )
            if rank := self._rank(i, o, depends, is_read_out):
                ranks[i, o] = rank
        return ranks

    def _rank(self, i: int, o: int, depends: bool, is_read_out: bool) -> Rank | None:
        """`is_read_out` if the input drives another state, from which the output is computed."""
        graph, survivals, sources = self._model.graph, self._survivals[i], self._sources[o]
        distance, is_used = survivals.get(graph.outputs[o], _FAR), o in self._uses
        name, cells = self._model.inputs[i].name, set(map(flow.cell_of, sources))
        if not self._cells_reading[i].isdisjoint(cells) or (self._starts[i] and distance == 0):
            evidence = Evidence.CARRIED_BY_CELL if distance < _FAR else Evidence.READ_BY_CELL
            return Rank(evidence, (distance,))
        # A layer's tensor reaches or lies beside the next layer's state too, so it goes first.
        position = max((self._positions.get(x.producer, 0) for x in sources), default=0)
        if is_used and distance < _FAR and not (is_read_out and distance):
            # Nearer is no likelier: in `0.9 * s + x` the signal is the nearer one.
            return Rank(Evidence.CARRIED, (position,) if distance else ())
        is_named = names.says_state(name) or (
            names.hints_at_state(name) and self._are_alike((i, o))
        )
        if is_used and not is_read_out:
            uses = self._uses[o]
            gap = min((n + uses[x] for x, n in survivals.items() if x in uses), default=_FAR)
            if gap < _FAR and sources.issubset(graph.inputs) and not depends:
                return Rank(Evidence.PREVIOUS_INPUT, (gap,))
            if depends or gap < _FAR:
                closeness = (0 if depends else 1 + gap) if names.hints_at_state(name) else _FAR
                return Rank(Evidence.LINKED, (position, closeness), depends or is_named)
        if len(self._twins) == 1 and not self.pairs:  # state would leave the model no result
            return None
        fits = (distance < _FAR and is_used) or (depends and not is_read_out)
        if is_named and self._are_alike((i, o)):
            return Rank(Evidence.NAMED, (distance if fits else _FAR + 1,))
        if is_named and fits and any(map(names.says_state, self._names(o))):
            return Rank(Evidence.NAMED, (distance,))
        return (
            Rank(Evidence.POSSIBLE, (), False)
            if fits or (is_named and not self._starts[i])
            else None
        )

    def _break_tie(self, rivals: list[Pair]) -> list[Pair]:
        """A sign counts only if it settles all of the tie: numbers in names may be off by one."""
        needed = min(len(set(side)) for side in zip(*rivals, strict=True))
        graph = self._model.graph
        remembered = self._states()  # an input that is pushed into a cache is a signal
        signs: list[Callable[[Pair], bool]] = [
            lambda _: True,
            self._are_alike,
            lambda pair: names.hints_at_state(self._model.inputs[pair[0]].name),
            lambda pair: any(map(names.hints_at_state, self._names(pair[1]))),
            self._share_a_scale,
            lambda pair: graph.inputs[pair[0]] not in remembered,
        ]
        for sign in signs:
            kept = list(filter(sign, rivals))
            if len(kept) == len({i for i, _ in kept}) == len({o for _, o in kept}) == needed:
                return kept
        return []

    def _names(self, o: int) -> list[str]:
        return [self._model.outputs[twin].name for twin in self._twins[o]]

    def _are_alike(self, pair: Pair) -> bool:
        name = self._model.inputs[pair[0]].name
        return any(names.are_alike(name, other) for other in self._names(pair[1]))

    def _share_a_scale(self, pair: Pair) -> bool:
        scale = self._model.inputs[pair[0]].scale
        return scale is not None and scale == self._model.outputs[pair[1]].scale

    def _best_twin(self, i: int, o: int) -> int:
        """Exporters put a layer's state after its result."""
        x, outputs = self._model.inputs[i], self._model.outputs
        return max(
            self._twins[o],
            key=lambda k: (
                x.scale == outputs[k].scale,
                names.are_alike(x.name, outputs[k].name),
                names.hints_at_state(outputs[k].name),
                k,
            ),
        )

    def _drop_partial_state(self) -> None:
        """A loop that takes `h` and `c` but gives only `h` has a first state, and none to feed."""
        graph = self._model.graph
        unfed = (
            x for i, x in enumerate(graph.inputs[: len(self._model.inputs)]) if i not in self.pairs
        )
        loops = {final.node for x in unfed for final in flow.started_states(graph, x)}
        for i in self.pairs.keys() - self._stated.keys():
            if any(final.node in loops for final in self._starts[i]):
                self.doubts[i] = [self.pairs.pop(i)]


def _connected(pairs: list[Pair]) -> Iterator[list[Pair]]:
    """The groups of pairs that compete for an input or an output."""
    while pairs:
        group, size = pairs[:1], 0
        while len(group) > size:
            size, (inputs, outputs) = len(group), map(set, zip(*group, strict=True))
            group = [(i, o) for i, o in pairs if i in inputs or o in outputs]
        yield group
        pairs = [pair for pair in pairs if pair[0] not in inputs]
