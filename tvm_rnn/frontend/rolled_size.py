"""Tell, while a model is still being imported, how many operators rolling is sure to leave.

Steps are only ever found around a matrix that is used again, or a slice of a sequence. So each
such use, and each input, is a seed, and every other operator is charged to a seed that it is
computed from. Seeds of one kind may all be one seed in different steps, so only the one with the
most operators counts. An operator picks the seed with the fewest, which in a recurrent layer is one
of its own step, not one that all steps share.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from tvm_rnn import ops
from tvm_rnn.ir.graph import Node, Value, ancestors
from tvm_rnn.ops.scan import count_operators

#: These may well vanish before the model is scheduled.
_FLEETING = ops.Rearrangement | ops.Convert | ops.Opaque


@dataclass(eq=False, slots=True)
class _Seed:
    kind: Hashable
    operators: int = 0


class RolledSize:
    def __init__(self) -> None:
        self.count = 0
        #: The matrices that multiply more than one vector.
        self.shared_matrices: set[Hashable] = set()
        self._first_vectors: dict[Hashable, Value] = {}
        self._most: Counter[Hashable] = Counter()
        self._seeds: dict[Value, _Seed] = {}
        self._seen: set[Node] = set()
        # What is computed alike twice, as by a loop's body on every trip, will be computed once.
        self._first: dict[Hashable, Node] = {}
        self._twins: dict[Value, Value] = {}

    def add(self, results: Sequence[Value]) -> None:
        """Take in the operators behind these values that are new."""
        for node in ancestors(results, stop=self._seen):
            self._seen.add(node)
            inputs = [self._twins.get(x, x) for x in node.inputs]
            operands = [x if x.data is None else x.digest for x in inputs]
            key = (node.op.key, *operands)
            if (first := self._first.setdefault(key, node)) is node:
                self._charge(node, inputs)
            else:
                self._twins.update(zip(node.outputs, first.outputs, strict=False))

    def _charge(self, node: Node, inputs: list[Value]) -> None:
        if isinstance(node.op, ops.Scan):  # loops do not nest, so this one is no part of a step
            self.count += count_operators(node.op.step)
            return
        if isinstance(node.op, ops.Dense):
            seed = _Seed(ops.matrix_key(node))
            if self._first_vectors.setdefault(seed.kind, inputs[0]) is not inputs[0]:
                self.shared_matrices.add(seed.kind)
        elif isinstance(node.op, ops.View) and node.output.size < inputs[0].size:
            seed = _Seed("slice")
        else:
            seeds = [self._seed_of(x) for x in inputs if x.data is None] or [_Seed("input")]
            seed = min(seeds, key=attrgetter("operators"))
        for result in node.outputs:
            self._seeds[result] = seed
        if not isinstance(node.op, _FLEETING):
            seed.operators += 1
            if seed.operators > self._most[seed.kind]:
                self._most[seed.kind] += 1
                self.count += 1

    def _seed_of(self, x: Value) -> _Seed:
        return self._seeds.get(x) or self._seeds.setdefault(x, _Seed("input"))
