"""Sparse and 4-bit constants, and float16 inputs and outputs."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from model_generators.tflite.builder import Graph, Tensor, single_operator
from tests.support import oracles
from tests.support.harness import CPUS, assert_same, check, compile_to
from tvm_rnn.errors import TvmRnnError

ROWS, COLUMNS = 6, 20


def level(size, segments=None, indices=None, kind="Int32Vector"):
    table = schema.DimensionMetadataT()
    table.denseSize = size
    if segments is not None:
        table.format = schema.DimensionType.SPARSE_CSR
        table.arraySegmentsType = table.arrayIndicesType = getattr(schema.SparseIndexVector, kind)
        table.arraySegments, table.arrayIndices = (getattr(schema, f"{kind}T")() for _ in range(2))
        table.arraySegments.values, table.arrayIndices.values = list(segments), list(indices)
    return table


def pruned(block, kind="Int32Vector", dtype="float32"):
    """Whole rows of blocks, each with its own choice of columns."""
    rng, (high, wide) = np.random.default_rng(0), block
    kept = rng.random((ROWS // high, COLUMNS // wide)) < 0.4
    sparsity = schema.SparsityParametersT()
    sparsity.blockMap = [axis for axis in (0, 1) if block[axis] > 1]
    sparsity.traversalOrder = list(range(2 + len(sparsity.blockMap)))
    chosen = level(0, np.cumsum([0, *kept.sum(1)]), kept.nonzero()[1], kind)
    sparsity.dimMetadata = [level(len(kept)), chosen, *(level(n) for n in block if n > 1)]
    data = rng.standard_normal(kept.sum() * high * wide)
    return Tensor([ROWS, COLUMNS], dtype, data=data, sparsity=sparsity)


def densified(sparse):
    graph = Graph()
    weights = graph.add("DENSIFY", [sparse], Tensor(sparse.shape, sparse.dtype))
    if sparse.dtype == "float16":
        weights = graph.add("DEQUANTIZE", [weights], Tensor(sparse.shape))
    y = graph.add("FULLY_CONNECTED", [Tensor([1, COLUMNS]), weights, None], Tensor([1, ROWS]))
    return graph.serialise(y)


@pytest.mark.parametrize(
    "options",
    [((1, 1), "Uint8Vector"), ((1, 4), "Uint16Vector"), ((3, 2), "Int32Vector", "float16")],
)
def test_densify(tmp_path, options):
    check(tmp_path, densified(pruned(*options)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x.dimMetadata[1].arrayIndices.values.__setitem__(0, COLUMNS),
        lambda x: x.dimMetadata[1].arrayIndices.values.__setitem__(0, -1),
        lambda x: x.dimMetadata[1].arraySegments.values.pop(1),
        lambda x: x.dimMetadata.pop(),
        lambda x: setattr(x.dimMetadata[2], "denseSize", 0),
        lambda x: setattr(x, "traversalOrder", [0, 1, 1]),
    ],
)
def test_a_sparse_tensor_whose_parts_do_not_fit(tmp_path, damage):
    sparse = pruned((1, 4))
    damage(sparse.sparsity)
    with pytest.raises(TvmRnnError, match="truncated or damaged"):
        compile_to(tmp_path, densified(sparse))


def test_four_bit_weights_of_an_odd_count(tmp_path):
    numbers = np.random.default_rng(0).integers(-8, 8, (7, 9))
    x, y = Tensor([2, 9], "int8", 0.1, 3), Tensor([2, 7], "int8", 0.3, -2)
    packed, plain = (
        single_operator("FULLY_CONNECTED", [x, Tensor([7, 9], dtype, 0.1, data=numbers), None], y)
        for dtype in ("int4", "int8")
    )
    check(tmp_path, packed, oracle=lambda _, inputs: oracles.tflm(plain, inputs))


@pytest.mark.parametrize("cpu", CPUS)
def test_float16_ports_convert_as_numpy_does(tmp_path, cpu):
    halves = np.arange(0, 2**16, 13 if cpu else 1).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = (wide.astype(np.float64) + np.nextafter(halves, np.float16(np.inf))) / 2
        reals = np.concatenate([ties, ties * (1 + 2**-20), [65519.9, 65520, 1e9, 1e-9]], dtype="f")
        expected = [wide, reals.astype(np.float16)]
    graph = Graph()
    results = [
        graph.add("DEQUANTIZE", [Tensor(halves.shape, "float16")], Tensor(halves.shape)),
        graph.add("CAST", [Tensor(reals.shape)], Tensor(reals.shape, "float16")),
    ]
    got = compile_to(tmp_path, graph.serialise(results), cpu=cpu).run([halves[None], reals[None]])
    for actual, wanted in zip(got, expected, strict=True):
        np.testing.assert_array_equal(actual[0], wanted, strict=True)


def test_float16_is_moved_but_not_compared(tmp_path):
    x = Tensor([2, 3], "float16")
    data = np.arange(-3, 3, dtype=np.float16).reshape(1, 2, 3)
    moved = single_operator("TRANSPOSE", [x, [1, 0]], Tensor([3, 2], "float16"))
    assert_same(compile_to(tmp_path, moved).run([data]), [data.swapaxes(1, 2)], 0)
    with pytest.raises(TvmRnnError, match="float16"):
        compile_to(tmp_path, single_operator("LESS", [x, x], Tensor([2, 3], "bool")))
