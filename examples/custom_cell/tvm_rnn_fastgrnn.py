"""FastGRNN for tvm-rnn: a pattern for its step, and a kernel that needs one exponential per unit.

    total = W x + U h
    z = sigmoid(total + gate_bias)
    h' = z * h + (zeta * (1 - z) + nu) * tanh(total + candidate_bias)

Both curves are of the same sum, so both follow from exp(-total).
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from tvm.relax.dpl import wildcard

from relay_patterns import constant, either_order, gate_sum, op
from tvm_rnn import CellStep, CustomCell

#: With larger biases, a product of two exponentials could overflow while the result still varies.
MAX_BIAS = 20


def kernel(step: CellStep) -> str | None:
    result = step.results["result"]
    if result.dtype != "float32":
        return None  # the generated pass follows the integer model to the bit
    if any(step.operands[name].shape != result.shape for name in ("total", "h")):
        return None
    known = {}
    for name in ("one", "zeta", "nu", "gate_bias", "candidate_bias"):
        data = step.operands[name].data
        if data is None or data.shape[-1:] not in ((), (data.size,)):
            return None
        known[name] = np.broadcast_to(data.ravel(), result.shape[-1:]).astype(np.float64)
    if np.abs([known["gate_bias"], known["candidate_bias"]]).max() > MAX_BIAS:
        return None
    units = result.shape[-1]
    return f"""
        /* FastGRNN, with one exponential per unit. */
        static const float gate[] = {table(np.exp(-known["gate_bias"]))};
        static const float candidate[] = {table(np.exp(-2 * known["candidate_bias"]))};
        static const float base[] = {table(known["zeta"] * known["one"] + known["nu"])};
        static const float slope[] = {table(known["zeta"])};
        for (int row = 0; row < {np.prod(result.shape)}; row += {units}) {{
            for (int i = 0; i < {units}; ++i) {{
                const float e = expf(-total[row + i]);
                const float z = 1.0f / (1.0f + e * gate[i]);
                const float c = 2.0f / (1.0f + e * e * candidate[i]) - 1.0f;
                result[row + i] = z * h[row + i] + (base[i] - slope[i] * z) * c;
            }}
        }}
    """


def table(values: ArrayLike) -> str:
    return "{" + ", ".join(f"{value!s}f" for value in np.asarray(values, np.float32)) + "}"


def fastgrnn() -> CustomCell:
    total, h = gate_sum(), wildcard()
    one, zeta, nu, gate_bias, candidate_bias = (constant() for _ in range(5))
    z = op("sigmoid", either_order("add", total, gate_bias))
    candidate = op("tanh", either_order("add", total, candidate_bias))
    share = either_order("add", either_order("multiply", op("subtract", one, z), zeta), nu)
    pattern = either_order(
        "add", either_order("multiply", share, candidate), either_order("multiply", z, h)
    )
    operands = {
        "total": total,
        "h": h,
        "one": one,
        "zeta": zeta,
        "nu": nu,
        "gate_bias": gate_bias,
        "candidate_bias": candidate_bias,
    }
    return CustomCell("fastgrnn", pattern, operands, kernel)


CELL = fastgrnn()
