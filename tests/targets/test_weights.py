"""A weight format is a declaration and a row of the kernel table, whatever the input's type."""

import numpy as np
import pytest

from model_generators.tflite.builder import Graph, Tensor, constant
from tests.support.harness import check
from tvm_rnn.driver.choose.records import Record, append_records, read_records
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.lower.schedule.workloads import MatvecWorkload
from tvm_rnn.targets.cpus import ANY_CPU
from tvm_rnn.targets.variants import VARIANTS, Variant, weight_formats
from tvm_rnn.targets.weights import (
    FLOAT_WEIGHTS,
    INT8_WEIGHTS,
    SYMMETRIC_WEIGHTS,
    WeightFormat,
)

ROWS, COLUMNS = 24, 50
#: Float weights that are small whole numbers, in a byte each.
WHOLE = WeightFormat(
    "whole",
    FLOAT32,
    8,
    nearest=lambda weights: weights.astype(np.int8).astype(np.float32),
    encode=lambda weights: weights.astype(np.int8),
    wider=FLOAT_WEIGHTS,
)


@pytest.fixture
def new_row():
    row = Variant(
        "portable.whole", "portable", {FLOAT32: WHOLE}, "portable/matvec.c.j2", {"rows": (4,)}
    )
    VARIANTS.insert(0, row)
    yield row
    VARIANTS.remove(row)


def dense(weights):
    graph = Graph()
    operands = [Tensor([1, COLUMNS]), constant(weights, "float32"), None]
    return graph.serialise([graph.add("FULLY_CONNECTED", operands, Tensor([1, ROWS]))])


def test_a_new_format_serves_the_matrices_that_it_holds(tmp_path, new_row):
    weights = np.random.default_rng(0).integers(-9, 10, (ROWS, COLUMNS))
    small, usual = check(tmp_path, dense(weights)), check(tmp_path, dense(weights + 0.5))
    assert (small.kernels, usual.kernels) == ({new_row.name}, {"portable.any"})
    saved = usual.report.footprint.flash - small.report.footprint.flash
    assert saved == pytest.approx(3 * ROWS * COLUMNS, abs=300)


def test_records_keep_every_format_apart(tmp_path, new_row):
    assert set(weight_formats()) >= {WHOLE, FLOAT_WEIGHTS, INT8_WEIGHTS, SYMMETRIC_WEIGHTS}
    workloads = [MatvecWorkload(each.dtype, each, 8, 8, 1, False) for each in weight_formats()]
    records = [
        Record(cpu=ANY_CPU, board="host", workload=each, config=each.heuristic(ANY_CPU))
        for each in workloads
    ]
    append_records(tmp_path / "log", records)
    assert [each.workload for each in read_records([tmp_path / "log"]).records] == workloads
