"""The generated C is right with the user's compiler and flags."""

import numpy as np
import pytest
from tvm import relax

from model_generators.onnx.net import RUNS, Net, onnx_runtime
from model_generators.tflite.models import recurrent_model
from tests.fuzz.compilers.campaign import FLAGS, KINDS, check_case, difference, make_case
from tests.fuzz.compilers.firmware import CLANG, Build, Firmware
from tests.support import oracles
from tests.support.harness import assert_same, compile_to, needs_arm
from tests.targets.test_kernels import choosing, dense_layers
from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32, INT32
from tvm_rnn.ir.graph import Graph, Model, Port, Value
from tvm_rnn.ops.foreign import foreign
from tvm_rnn.relax.to_relax import to_relax
from tvm_rnn.targets.cpus import COMPILERS

pytestmark = [needs_arm, pytest.mark.skipif(not CLANG, reason="needs Clang")]

CORES = ("cortex-m4", "cortex-m55")


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    return Firmware(tmp_path_factory.mktemp("firmware"))


@pytest.mark.parametrize("number", range(len(KINDS)))
def test_a_random_model_agrees_with_the_host(firmware, number):
    """The quick form of `python -m tests.fuzz.compilers`. Cores and flags take turns."""
    core, flags = CORES[number % len(CORES)], FLAGS[number % len(FLAGS)]
    builds = [Build(core, compiler, flags) for compiler in COMPILERS]
    outcomes = check_case(make_case(number), builds, firmware)
    assert [(each.verdict, each.detail) for each in outcomes] == [("agrees", "")] * len(builds)


def test_what_counts_as_a_difference():
    small, steps = np.float32([[1e-6, -3e-6]]), np.int16([[30000, 5]])
    assert not difference([small * 1.00001, steps], [small, steps], 1e-4)
    assert "output 0" in difference([small * 1.001], [small], 1e-4)
    assert "output 0" in difference([small * np.nan], [small], 1e-4)
    assert "output 1" in difference([small, steps + 1], [small, steps], 0.02)


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_hardened_and_debug_builds(tmp_path, firmware, dtype, core):
    model = recurrent_model("lstm", "fused", dtype, inputs=19, hidden=6, steps=3, head=5)
    inputs = oracles.random_inputs(model)
    expected = (oracles.litert if dtype == "float32" else oracles.tflm)(model, inputs)
    compiled = compile_to(tmp_path, model, cpu=core, state="carry")
    assert not any(kernel.startswith("portable") for kernel in compiled.kernels)
    flags = (
        "-O2 -fstack-protector-all -finstrument-functions",
        "-O0 -fstack-protector-strong --coverage",
        "-Og -fno-omit-frame-pointer -mfloat-abi=softfp",
    )
    builds = [Build(core, compiler, each) for compiler in COMPILERS for each in flags]
    for build in [*builds, Build(core, "gcc", "-O2 -flto")]:
        outputs, _ = firmware.run(compiled, build, inputs)
        assert not difference(outputs, expected, 1e-4), build


def scaled_in_passes(n, x, bits):
    real = ops.multiply(ops.cast(ops.add(n, bits), FLOAT32), 2.0**-bits)
    whole = ops.add(ops.cast(ops.multiply(x, 2.0**bits), INT32), bits)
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
def test_a_conversion_keeps_its_scale_on_helium(tmp_path, firmware, scaled, cpu):
    """Clang 19 goes wrong where the scale's exponent is also a constant in a register."""
    rng, inputs, outputs, feeds, expected = np.random.default_rng(0), [], [], [], []
    for bits, width in ((1, 8), (5, 4), (7, 83), (15, 1)):
        inputs += [Value((width,), INT32), Value((width,), FLOAT32)]
        outputs += scaled(*inputs[-2:], bits)
        n, x = rng.integers(-9999, 9999, (1, width), "i4"), rng.standard_normal((1, width), "f4")
        feeds += [n, x]
        expected += [(n + bits).astype("f4") / 2**bits, (x * 2**bits).astype("i4") + bits]
    ports = [[Port(f"{side}{i}") for i in range(len(inputs))] for side in "xy"]
    compiled = compile_to(tmp_path, to_relax(Model(Graph(inputs, outputs), *ports)), cpu=cpu)
    results, _ = firmware.run(compiled, Build("cortex-m55", "clang", "-O2"), feeds)
    assert_same(results, expected, tolerance=0)


def assert_right_on_helium(directory, firmware, net, cpu, compiler):
    compiled = compile_to(directory, net.content(), cpu=cpu)
    build, feeds = Build("cortex-m55", compiler, "-O2"), list(net.feeds.values())
    assert_same(firmware.run(compiled, build, feeds)[0], onnx_runtime(net.content(), net.feeds))


def integers(net, *shape):
    return net.input(shape, "int32", values=net.rng.integers(-500, 500, (RUNS, *shape)))


def test_a_gather_of_exactly_four_lanes(tmp_path, firmware):
    """GCC 12 takes the counter of a VIDUP for the constant 4, and then reloads it as 0."""
    net = Net()
    rows = net.Transpose(integers(net, 4, 3, 66), perm=[1, 0, 2])
    net.output(net.ReduceMin(rows, [2]), dtype="int32")
    assert_right_on_helium(tmp_path, firmware, net, "cortex-m55", "gcc")


@pytest.mark.parametrize("cpu", ["cortex-m55", "cortex-m4", None])
def test_rows_of_odd_width_with_more_constants_than_registers(tmp_path, firmware, cpu):
    """Clang 19 reloads a constant on a row's last, partial trip, and uses it for the next row."""
    net = Net()
    a, b = integers(net, 5, 83), net.Transpose(integers(net, 83, 5))
    c, d = integers(net, 5, 83), integers(net, 83)

    def clamped(y, *steps):
        for kind, limit, subtrahend in steps:
            y = net.Sub(getattr(net, kind)(y, np.int32(limit)), subtrahend)
        return y

    u = clamped(net.Sub(a, d), ("Min", -92, a))
    v = clamped(net.Add(a, u), ("Min", -92, b), ("Max", -229, c), ("Min", -35, a), ("Min", -92, b))
    w = clamped(net.Add(u, v), ("Max", -35, a), ("Max", -92, a), ("Max", -229, d))
    net.output(net.Add(clamped(w, ("Min", -229, a), ("Max", -35, b)), v), dtype="int32")
    assert_right_on_helium(tmp_path, firmware, net, cpu, "clang")


def test_the_portable_matrix_kernel_on_helium(tmp_path, firmware, monkeypatch):
    """The same fault, where Clang vectorises the loop over the columns."""
    config = {"kernel": "portable.two_steps", "rows": 4, "weights": "flash"}
    choosing(monkeypatch, lambda space: config if config in space else space[0])
    model = dense_layers("int8", [(20, 26)], steps=8)
    compiled, inputs = compile_to(tmp_path, model), oracles.random_inputs(model)
    assert compiled.kernels == {"portable.two_steps"}
    outputs, _ = firmware.run(compiled, Build("cortex-m55", "clang", "-Os"), inputs)
    assert_same(outputs, oracles.tflm(model, inputs))
