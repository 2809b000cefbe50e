"""Compare a quantised model with the float one, at its outputs and after each layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tvm_rnn import ops
from tvm_rnn.arithmetic.noise import Noise, noisiest
from tvm_rnn.ir.dtypes import BOOL, FLOAT32
from tvm_rnn.ir.graph import Graph, Layer, Model, Node, Port, Value, rewrite
from tvm_rnn.ops.scan import ScanBuilder, all_nodes
from tvm_rnn.passes.prune import prune
from tvm_rnn.passes.quantise.simulate import Batch


@dataclass(frozen=True)
class Probed:
    """A model with the result of each layer as an output, after its own."""

    model: Model
    results: int
    layers: list[Layer]

    @staticmethod
    def of(model: Model) -> Probed:
        ends, probes = _last_nodes(model.graph), dict[Layer, Value]()

        def rule(node: Node, inputs: list[Value]) -> list[Value]:
            if not isinstance(node.op, ops.Scan):
                results = node.clone(inputs)
                probes.update({ends[node]: results[0]} if node in ends else {})
                return results
            scan = ScanBuilder.of(node, inputs)
            watched = {ends[n]: n.outputs[0] for n in scan.step.nodes if n in ends}
            scan.emitted += watched.values()
            results = scan.build()
            probes.update(zip(watched, results[len(node.outputs) :], strict=True))
            return results[: len(node.outputs)]

        graph, count = rewrite(model.graph, rule), len(model.outputs)
        outputs = [*graph.outputs[:count], *probes.values(), *graph.outputs[count:]]
        ports = model.outputs + [Port(layer.name) for layer in probes]
        probed = replace(model, graph=Graph(graph.inputs, outputs), outputs=ports)
        return Probed(probed, count, [*probes])

    def without_probes(self, model: Model) -> Model:
        outputs = model.graph.outputs
        graph = Graph(model.graph.inputs, outputs[: self.results] + outputs[len(model.outputs) :])
        return prune(replace(model, graph=graph, outputs=model.outputs[: self.results]))


def _last_nodes(graph: Graph) -> dict[Node, Layer]:
    """Of each layer, the last that gives floats. A cell's steps behind its loop do not count."""
    last: dict[Layer, Node] = {}
    looped = set(all_nodes(graph)).difference(graph.nodes)
    for node in all_nodes(graph):
        if node.layer and node.outputs[0].dtype == FLOAT32:
            is_behind_loop = last.get(node.layer) in looped and node not in looped
            if not (node.layer.hidden and is_behind_loop):
                last[node.layer] = node
    return {node: layer for layer, node in last.items()}


@dataclass(frozen=True)
class Comparison:
    """The noise of each output."""

    held_out: list[Noise]
    overall: list[Noise]

    def worst(self, output: int) -> Noise:
        return noisiest(self.held_out[output], self.overall[output])

    def no_better_than(self, other: Comparison) -> Comparison:
        pairs = (zip(own, other.overall, strict=True) for own in (self.held_out, self.overall))
        return Comparison(*([noisiest(*pair) for pair in each] for each in pairs))


def compare(exact: Iterable[Batch], rough: Iterable[Batch], labels: Sequence[bool]) -> Comparison:
    """For each output that `rough` has, over all the batches."""
    held_out, others = defaultdict[int, Noise](Noise), defaultdict[int, Noise](Noise)
    for wanted, got in zip(exact, rough, strict=True):
        for rows, totals in ((got.held_out, held_out), (~got.held_out, others)):
            for o, y in enumerate(got.outputs) if rows.any() else ():
                totals[o] += Noise.between(y[rows], wanted.outputs[o][rows], labels[o])
    outputs = range(len(held_out | others))
    return Comparison([held_out[o] for o in outputs], [held_out[o] + others[o] for o in outputs])


def is_label(y: Value) -> bool:
    """Whether it is an integer such as an index or a count, and not a real number, rounded."""
    pending, seen = [y], {y}
    while pending:
        if (x := pending.pop()).op and x.dtype != BOOL and not x.dtype.is_float:
            is_cast = isinstance(x.op, ops.Cast) and x.node.inputs[0].dtype.is_float
            if is_cast or x.node.op.is_quantised or isinstance(x.op, ops.Dense):
                return False
            pending += set(x.node.inputs) - seen
            seen.update(x.node.inputs)
    return y.dtype != BOOL and not y.dtype.is_float


def is_classifier(y: Value) -> bool:
    """Whether an output looks like scores of classes, or the probability of one."""
    while isinstance(y.op, ops.View) or (isinstance(y.op, ops.Reduce) and y.size == 1):
        y = y.node.inputs[0]
    if y.size == 1 or y.shape[-1] == 1:
        return isinstance(y.op, ops.Sigmoid)
    if isinstance(y.op, ops.Subtract):  # as the log of a softmax ends
        return y.dtype.is_float and isinstance(ops.unreshaped(y.node.inputs[1]).op, ops.Log)
    return y.dtype.is_float and isinstance(y.op, ops.Softmax | ops.Dense)
