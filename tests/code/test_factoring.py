"""The tables of an unrolled integer layer, kept as a column times a row."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.harness import CPUS, check
from tvm_rnn.arithmetic.fixed_point import Multiplier
from tvm_rnn.code import factoring
from tvm_rnn.code.lanes import Lanes

MODEL = Path(__file__).parents[2] / "benchmarks/models/kws_gru_int8.tflite"


@pytest.mark.parametrize("cpu", CPUS)
def test_a_budget_factors_them_and_keeps_every_bit(tmp_path, cpu):
    compiled = check(tmp_path, MODEL.read_bytes(), cpu, max_flash=90_000)
    source = compiled.source.read_text()
    assert "rnn_product_mantissa" in source
    assert "_real_bias" in source


def test_what_is_no_such_product_keeps_its_table():
    rng, lanes = np.random.default_rng(0), Lanes("pass", 5, 1, {"factored": 1})
    column, row = rng.uniform(0.1, 1, (12, 1)), rng.uniform(0.001, 0.01, 5).astype("float32")
    exact = Multiplier.of(column * row)
    assert factoring.multiplier(lanes, "x", column, row, exact)
    exact.mantissa[7, 3] += 1
    assert factoring.multiplier(lanes, "x", column, row, exact) is None
    assert factoring.biases(lanes, "x", column, rng.integers(-999, 999, (12, 5))) is None
