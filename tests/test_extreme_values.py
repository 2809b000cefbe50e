"""NaN and infinity do on the Arm cores what they do in portable C, which the sanitisers watch."""

import numpy as np
import pytest

from tests.support.harness import compile_to, needs_arm
from tests.support.models import recurrent_model

STEPS, INPUTS = 3, 5
MODEL = recurrent_model("gru", "unrolled", "float32", inputs=INPUTS, hidden=7, steps=STEPS, head=3)
EXTREMES = np.float32([np.nan, -np.nan, np.inf, -np.inf, 1e30, -1e30, 1e10, 1e-45])


@needs_arm
@pytest.mark.parametrize("quantize", [None, "int8", "hybrid"])
def test_every_instruction_set_agrees_on_extreme_inputs(tmp_path, quantize):
    x = np.random.default_rng(0).standard_normal((len(EXTREMES), 1, STEPS, INPUTS), "float32")
    options = {"quantize": quantize, "calibration": x[:, 0].copy()} if quantize else {}
    x[:, 0, 1, 2] = EXTREMES
    (expected,) = compile_to(tmp_path, MODEL, **options).run([x])
    assert np.isfinite(expected[4:]).all()
    assert quantize or np.isnan(expected[:2]).all()
    # The range of a vector that is not finite has no meaning, so such a run need only end.
    rows = np.isfinite(EXTREMES) | (quantize != "hybrid")
    for cpu in ("cortex-m4", "cortex-m55"):
        (got,) = compile_to(tmp_path, MODEL, cpu=cpu, **options).run([x])
        np.testing.assert_allclose(got[rows], expected[rows], atol=1e-4, err_msg=cpu)
