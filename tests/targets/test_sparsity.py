"""The kernels that skip zeros: each block of each, and when and how they are chosen."""

import numpy as np
import pytest

from model_generators.onnx.net import Net
from tests.frontend.onnx.graphs import check
from tests.support.harness import CPUS, compile_to, needs_arm
from tests.targets.matrices import CORES, check_everywhere, choose_by_shape, layers
from tvm_rnn.driver.choose.records import Record, append_records, read_records
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.lower.schedule.workloads import MatvecWorkload
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.targets.sparse_variants import SPARSE_VARIANTS
from tvm_rnn.targets.sparsity import sparse_variant, ways_to_skip
from tvm_rnn.targets.weights import FLOAT_WEIGHTS


def pruned(shape, block, share, dtype="float32", lowest=-127, seed=0):
    rng = np.random.default_rng(seed)
    grid = [-(-length // side) for length, side in zip(shape, block, strict=True)]
    kept = np.kron(rng.random(grid) < share, np.ones(block, bool))[: shape[0], : shape[1]]
    if dtype == "float32":
        return kept * rng.standard_normal(shape, "float32")
    return (kept * rng.integers(lowest, 128, shape)).astype(np.int8)


def cases():
    for variant in SPARSE_VARIANTS:
        marks = [needs_arm] if CORES[variant.isa] else []
        for dtype in map(str, variant.operands):
            yield pytest.param(variant, dtype, marks=marks, id=f"{variant.name}-{dtype}")


@pytest.mark.parametrize(("variant", "dtype"), list(cases()))
def test_every_block(tmp_path, monkeypatch, variant, dtype):
    """The blocks of the matrices are out of step with those of the kernel, and with both ends."""
    matrices, configurations = [], {}
    lowest = -127 if variant.packing.paired else -128
    for k, block in enumerate(variant.blocks):
        shape = 3 * block.rows + 5, 37 + k
        matrices.append(pruned(shape, (block.rows + k % 2, 3), 0.4, dtype, lowest, seed=k))
        matrices[-1][1 : 2 * block.rows + 1] = 0  # a pass with no trip
        matrices[-1][-1, -1] = matrices[-1][0, 0] = 1
        configurations[shape] = {"kernel": variant.name, **block._asdict()}
    choose_by_shape(monkeypatch, configurations)
    compiled = check_everywhere(tmp_path, layers(matrices, dtype), variant)
    assert compiled.kernels == {variant.name}


@pytest.mark.parametrize("block", [(8, 4), (16, 1), (4, 4), (1, 4), (1, 1)])
def test_the_block_is_found_in_gates_that_were_pruned_apart(block):
    gates = [pruned((47, 96), block, 0.15, seed=gate) for gate in range(3)]
    matrix = np.pad(np.vstack(gates), ((0, 0), (3, 0)))
    found = ways_to_skip(matrix, [sparse_variant("dsp.sparse_float32")])[0]
    assert found.block == block
    assert found.stored_weights < 1.35 * np.count_nonzero(matrix)


@pytest.mark.parametrize("cpu", CPUS)
def test_a_pruned_gru_skips_its_zeros(tmp_path, cpu):
    net = Net()
    w, r = (np.vstack([pruned((44, n), (8, 4), 0.2, seed=k) for k in range(3)]) for n in (50, 44))
    x, h, b = net.input([5, 1, 50]), net.input([1, 1, 44]), net.random(1, 264)
    net.output(net.GRU(x, w[None] / 3, r[None] / 3, b, None, h, hidden_size=44))
    compiled = check(tmp_path, net, cpu)
    assert all("sparse" in kernel for kernel in compiled.kernels)
    assert compiled.report.layers[0].weight_bytes < 0.35 * (w.nbytes + r.nbytes)


@pytest.mark.parametrize("cpu", CORES.values())
def test_only_where_it_pays(tmp_path, cpu):
    band = np.float32(np.abs(np.arange(200) - 4.7 * np.arange(40)[:, None]) < 5)
    unstructured, half = pruned((64, 64), (1, 1), 0.5), pruned((64, 64), (4, 4), 0.5, "int8")
    compiled = compile_to(tmp_path, layers([band, unstructured, 0 * band]), cpu=cpu)
    assert ["sparse" in layer.kernels[0] for layer in compiled.report.layers] == [True, False, True]
    if cpu == "cortex-m55":  # slower there, but smaller
        for goal, is_sparse in (("speed", False), ("size", True)):
            compiled = compile_to(tmp_path, layers([half], "int8"), cpu=cpu, optimize=goal)
            assert ("helium.sparse_int8" in compiled.kernels) == is_sparse


def test_nan_reaches_every_row_with_a_weight_for_it(tmp_path):
    matrix, x = pruned((40, 64), (4, 4), 0.2), np.ones((1, 1, 64), np.float32)
    x[..., 9] = np.nan
    (y,) = compile_to(tmp_path, layers([matrix], steps=1)).run([x])
    assert np.isnan(y[0, 0, matrix[:, 9] != 0]).all()
    assert 0 < np.isnan(y).sum() < 20


def test_records_keep_sparse_products_apart(tmp_path):
    cpu, dense = find_cpu("cortex-m4"), MatvecWorkload(FLOAT32, FLOAT_WEIGHTS, 64, 64, 1, False)
    found = ways_to_skip(pruned((64, 64), (8, 4), 0.2), [sparse_variant("dsp.sparse_float32")])
    workloads = [dense, dense.with_sparsity(cpu, found)]
    records = [Record(cpu=cpu, board="b", workload=x, config=x.heuristic(cpu)) for x in workloads]
    append_records(tmp_path / "log", records)
    read = read_records([tmp_path / "log"]).records
    assert [x.workload for x in read] == workloads
    assert [x.config["kernel"] for x in read] == ["dsp.float32", "dsp.sparse_float32"]
