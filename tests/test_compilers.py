"""The generated C is right with the user's compiler and flags."""

import shutil

import numpy as np
import pytest
from tvm import relax

import tvm_rnn
from tests.support.harness import assert_same, compile_to, needs_arm
from tvm_rnn.ir import ops
from tvm_rnn.ir.foreign import foreign
from tvm_rnn.ir.graph import Graph, Model, Port, Value
from tvm_rnn.ir.to_relax import to_relax

pytestmark = [
    needs_arm,
    pytest.mark.skipif(
        not (shutil.which("clang-19") or shutil.which("clang")), reason="needs Clang"
    ),
]


def scaled_in_passes(n, x, bits):
    real = ops.binary("multiply", ops.cast(ops.binary("add", n, bits), "float32"), 2.0**-bits)
    whole = ops.binary("add", ops.cast(ops.binary("multiply", x, 2.0**bits), "int32"), bits)
    return [real, whole]


def scaled_by_tvm(n, x, bits):
    offset, scale = relax.const(bits, "int32"), relax.const(2.0**bits, "float32")
    return [
        *foreign("real", [n], lambda _, v: (v[0] + offset).astype("float32") / scale),
        *foreign("whole", [x], lambda _, v: (v[0] * scale).astype("int32") + offset),
    ]


@pytest.mark.parametrize(
    ("scaled", "cpu"),
    [
        (scaled_in_passes, "cortex-m55"),
        (scaled_in_passes, "cortex-m4"),
        (scaled_in_passes, None),
        (scaled_by_tvm, "cortex-m55"),
    ],
)
def test_a_conversion_keeps_its_scale_on_helium(tmp_path, scaled, cpu):
    """Clang 19 goes wrong where the scale's exponent is also a constant in a register."""
    rng, inputs, outputs, feeds, expected = np.random.default_rng(0), [], [], [], []
    for bits, width in ((1, 8), (5, 4), (7, 83), (15, 1)):
        inputs += [Value((width,), "int32"), Value((width,), "float32")]
        outputs += scaled(*inputs[-2:], bits)
        n, x = rng.integers(-9999, 9999, (1, width), "i4"), rng.standard_normal((1, width), "f4")
        feeds += [n, x]
        expected += [(n + bits).astype("f4") / 2**bits, (x * 2**bits).astype("i4") + bits]
    ports = [[Port(f"{side}{i}") for i in range(len(inputs))] for side in "xy"]
    compiled = compile_to(tmp_path, to_relax(Model(Graph(inputs, outputs), *ports)), cpu=cpu)
    result = tvm_rnn.run_archive(
        compiled.archive,
        {f"x{i}": x for i, x in enumerate(feeds)},
        board="mps3-an547",
        project_options={"compiler": "clang"},
    )
    assert_same(result.outputs.values(), expected, tolerance=0)
