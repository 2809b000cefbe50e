"""Matrix products in integers. Those that are added up can become one, with one sum and scale."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.graph import Array, Node, Value
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.formats import Stored
from tvm_rnn.passes.quantise.weights import Rounded

#: What a sum of its own costs a row, in the kernel and in the pass, counted in multiplications.
_COST_OF_A_SUM = 5
#: The same for copying one element of a vector, which the gates of a cell share.
_COST_OF_A_COPY = 0.5
#: By this factor one scale may raise the power of the weights' rounding errors.
_MAX_ADDED_NOISE = 8
#: A matrix with this share of zeros is pruned, perhaps in blocks of up to so many columns.
_PRUNED, _WIDEST_BLOCK = 0.25, 16


@dataclass(frozen=True)
class Product:
    """A dense node of the float graph, with its vectors in integers."""

    x: Stored
    #: Its weights, at the given scales or at the finest.
    rounded: Callable[[Array | None], Rounded]
    addend: Affine

    @property
    def width(self) -> int:
        return self.x.value.shape[-1]

    @property
    def gains(self) -> Array:
        """What one step of each row's sum is worth."""
        return self.x.format.scale * self.rounded(None).scales


def sums(x: Value, parts: Sequence[tuple[Stored, Rounded]]) -> Affine:
    """Of matrices with equal gains, side by side. `x` has all their vectors in the same order."""
    gains = parts[0][0].format.scale * parts[0][1].scales
    total = Affine.constant(0)
    for vectors, part in parts:
        row_sums = part.integers.sum(1, dtype=np.int64)
        total += Affine.constant(part.correction - vectors.format.zero_point * row_sums * gains)
    integers, largest = np.hstack([w.integers for _, w in parts]), -parts[0][0].format.limits[0]
    magnitudes, width = np.abs(integers.astype(np.int64)) * largest, x.shape[-1]
    chunk = width if magnitudes.sum(1).max() < 2**31 else 2**24 // largest
    for columns in (slice(start, start + chunk) for start in range(0, width, chunk)):
        product = ops.integer_product(ops.slice_axis(x, -1, columns), integers[:, columns])
        peak = int(magnitudes[:, columns].sum(1).max())
        total += Affine.term(product, gains, -peak, peak)
    return total


class Joiner:
    """Joins the matrices of a chain, such as a gate's input and recurrent ones, where that pays.

    Each part of the joined vector keeps its own scale and zero point, which go into the weights.
    """

    def __init__(self) -> None:
        #: For a vector of the float graph, the share of its product's cost that only a product of
        #: its own can save: by skipping a first step, or by taking several steps at once.
        self.savings: dict[Value, float] = {}
        self._products: dict[Node, Product] = {}
        #: By what factor joining has made each node's weights coarser.
        self._losses: dict[Node, float] = {}
        self._vectors: dict[tuple[Value, ...], Value] = {}

    def joined(self, node: Node, product: Product) -> Affine | None:
        """The whole chain that ends here, if its earlier nodes were offered too."""
        self._products[node] = product
        chain = ops.dense_chain(node)
        if len(chain) == 1 or not all(x in self._products for x in chain) or not self._pays(chain):
            return None
        # The roundest width goes first, so that the columns of the others stay aligned too.
        products = sorted((self._products[x] for x in chain), key=lambda p: -(p.width & -p.width))
        if not _keeps_blocks(products) or not _keeps_precision(products):
            return None
        key = tuple(p.x.value for p in products)
        if key not in self._vectors:  # gates that read the same value share a kernel
            self._vectors[key] = ops.concat(key, -1)
        gains = np.max([p.gains for p in products], 0)
        parts = [(p.x, p.rounded(gains / p.x.format.scale)) for p in products]
        for link in chain:
            own = np.linalg.norm(self._products[link].gains)
            self._losses[link] = float(np.linalg.norm(gains) / own) if own else 1
        total = sums(self._vectors[key], parts)
        for term in total.terms:  # it applies neither of the cell's matrices alone
            ops.label(term.value, node.layer, node.role and replace(node.role, matrix=None))
        return self._products[chain[0]].addend + total

    def losses(self) -> dict[Value, float]:
        """For each vector, the least factor by which joining has made its weights coarser."""
        least: dict[Value, float] = {}
        for node in self._products:
            x = ops.unreshaped(node.inputs[0])
            least[x] = min(least.get(x, math.inf), self._losses.get(node, 1))
        return least

    def _pays(self, chain: Sequence[Node]) -> bool:
        layer, y = chain[-1].layer, chain[-1].output
        rows, vectors = y.shape[-1], [node.inputs[0] for node in chain]
        # Outside a cell, the joined vectors of many positions would only take memory.
        if any(node.layer is not layer for node in chain) or not (
            y.size == rows or (layer and layer.hidden)
        ):
            return False
        lost = sum(x.shape[-1] * (self.savings.get(x, 0) + _COST_OF_A_COPY / rows) for x in vectors)
        return lost < _COST_OF_A_SUM * (len(chain) - 1)


def _keeps_blocks(products: Sequence[Product]) -> bool:
    """Whether a kernel that skips zeros would find them as well as before."""
    pruned = [np.mean(p.rounded(None).integers == 0) >= _PRUNED for p in products]
    is_aligned = all(p.width % _WIDEST_BLOCK == 0 for p in products[:-1])
    return not any(pruned) or (all(pruned) and is_aligned)


def _keeps_precision(products: Sequence[Product]) -> bool:
    """Every weight's error grows to that of the coarsest matrix in its row."""
    powers, widths = np.square([p.gains for p in products]), np.array([p.width for p in products])
    return bool(widths.sum() * powers.max(0).sum() <= _MAX_ADDED_NOISE * (widths @ powers).sum())
