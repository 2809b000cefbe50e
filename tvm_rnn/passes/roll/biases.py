"""Undo the folding of a constant into a bias, where only some steps of a layer allowed it.

A product that every other step uses twice may have one use left in the last step. An exporter or
importer then adds what follows to its bias, and that step no longer looks like the others.
"""

import itertools
from collections import defaultdict

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Graph, Node, Value, rewrite
from tvm_rnn.ops import label


def unfold_biases(graph: Graph) -> Graph:
    #: For each matrix, a bias with the constant that is added to the product afterwards.
    sums: dict[object, dict[object, tuple[Value, Value]]] = defaultdict(dict)
    for add in (node for node in graph.nodes if isinstance(node.op, ops.Add)):
        for product, term in itertools.permutations(add.inputs):
            is_shared = _is_plain(graph, product.producer) and not graph.is_private(product)
            if is_shared and term.is_row:
                _, weights, bias = product.node.inputs
                sums[weights.digest][bias.digest, term.digest] = bias, term

    def rule(node: Node, inputs: list[Value]) -> list[Value] | None:
        for bias, term in sums[inputs[1].digest].values() if _is_plain(graph, node) else ():
            total = bias.array + term.array.reshape(-1)
            if inputs[2].digest != bias.digest and np.array_equal(inputs[2].array, total):
                (product,) = node.clone([*inputs[:2], bias])
                return [label(ops.add(product, term), node.layer, node.role)]
        return ops.rebuild(node, inputs)

    return rewrite(graph, rule) if sums else graph


def _is_plain(graph: Graph, node: Node | None) -> bool:
    """Whether it is a float product with a constant bias, and no part of a chain."""
    if node is None or not isinstance(node.op, ops.Dense) or ops.is_addend(graph, node):
        return False
    return node.inputs[1].dtype == FLOAT32 and node.inputs[2].is_row
