"""The TVM side: the target, the registered patterns, and modules that a user built."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op

import tvm_rnn
from tests.support.harness import STRICT, assert_same, call, compile_to
from tests.support.models import recurrent_model

INPUTS, HIDDEN = 3, 5


class Numpy:
    """The operators of the cells below, so that one definition gives the model and its oracle."""

    tanh, split = staticmethod(np.tanh), staticmethod(np.split)
    const = staticmethod(lambda x: np.asarray(x, "float32"))
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    linear = staticmethod(lambda x, w: x @ w.T)
    concat = staticmethod(np.concatenate)
    step = staticmethod(lambda x, t: x[:, t])


class Relax:
    tanh, sigmoid = staticmethod(op.tanh), staticmethod(op.sigmoid)
    const = staticmethod(lambda x: relax.const(np.asarray(x, "float32")))
    linear, concat = staticmethod(op.linear), staticmethod(op.concat)
    step = staticmethod(lambda x, t: op.take(x, relax.const(t, "int64"), axis=1))

    @staticmethod
    def split(x, parts, axis):
        whole = relax.BlockBuilder.current().emit(op.split(x, parts, axis))
        return [whole[i] for i in range(parts)]


def weights(f, *shapes):
    rng = np.random.default_rng(0)
    return [f.const(rng.standard_normal(shape) / 2) for shape in shapes]


def gru_parts(f, x, h):
    w, r, bw, br = weights(f, (3 * HIDDEN, INPUTS), (3 * HIDDEN, HIDDEN), 3 * HIDDEN, 3 * HIDDEN)
    xr, xz, xn = f.split(f.linear(x, w) + bw, 3, 1)
    hr, hz, hn = f.split(br + f.linear(h, r), 3, 1)
    return f.sigmoid(xz + hz), f.tanh(xn + f.sigmoid(hr + xr) * hn)


def keras_gru(f, x, h, one=1.0):
    z, n = gru_parts(f, x, h)
    return [z * h + (f.const(one) - z) * n]


def torch_gru(f, x, h):
    z, n = gru_parts(f, x, h)
    return [(h - n) * z + n]


def leaky_gru(f, x, h):
    return keras_gru(f, x, h, one=0.9)


def lstm_update(f, gates, c):
    i, forget, g, o = f.split(gates, 4, 1)
    c = f.sigmoid(i) * f.tanh(g) + c * f.sigmoid(forget)
    return [f.tanh(c) * f.sigmoid(o), c]


def lstm(f, x, h, c):
    w, r, b = weights(f, (4 * HIDDEN, INPUTS), (4 * HIDDEN, HIDDEN), 4 * HIDDEN)
    return lstm_update(f, f.linear(h, r) + f.linear(x, w) + b, c)


def joined_lstm(f, x, h, c):
    w, b = weights(f, (4 * HIDDEN, INPUTS + HIDDEN), 4 * HIDDEN)
    return lstm_update(f, f.linear(f.concat([x, h], 1), w) + b, c)


def rnn(f, x, h):
    w, r, b = weights(f, (HIDDEN, INPUTS), (HIDDEN, HIDDEN), HIDDEN)
    return [f.tanh(f.linear(x, w) + b + f.linear(h, r))]


def unroll(f, cell, x, states, steps):
    for t in range(steps):
        states = cell(f, f.step(x, t), *states)
    return states


def shapes_of(cell, steps):
    return [(2, steps, INPUTS), *[(2, HIDDEN)] * (2 if "lstm" in cell.__name__ else 1)]


def module(shapes, body):
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(s, "float32")) for i, s in enumerate(shapes)]
    with builder.function("main", params):
        with builder.dataflow():
            results = body(*params)
            output = builder.emit_output(relax.Tuple(results) if len(results) > 1 else results[0])
        builder.emit_func_output(output)
    return builder.get()


def cell_module(cell, steps):
    def emitted(f, *operands):
        return [relax.BlockBuilder.current().emit(state) for state in cell(f, *operands)]

    return module(shapes_of(cell, steps), lambda x, *s: unroll(Relax, emitted, x, s, steps))


def composites(mod):
    offloaded = [f for f in mod.functions.values() if "Codegen" in f.attrs]
    assert all(f.attrs["Codegen"] == "rnn_mcu" for f in offloaded)
    return [f.body.blocks[0].bindings[0].value.attrs["Composite"] for f in offloaded]


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize(
    ("cell", "kind"),
    [(keras_gru, "gru"), (torch_gru, "gru"), (lstm, "lstm"), (joined_lstm, "lstm"), (rnn, "rnn")],
)
def test_a_users_module_is_partitioned_and_compiled(tmp_path, cell, kind, steps):
    partitioned = tvm_rnn.partition_for_rnn_mcu(cell_module(cell, steps))
    assert composites(partitioned) == [f"rnn_mcu.{kind}"]
    relax.analysis.well_formed(partitioned)

    compiled = compile_to(tmp_path, partitioned, target=tvm.target.Target("rnn-mcu"))
    assert compiled.cells == [(kind, HIDDEN, steps)]
    rng = np.random.default_rng(1)
    x, *states = (rng.standard_normal(shape, "float32") for shape in shapes_of(cell, steps))
    expected = unroll(Numpy, cell, x, states, steps)
    assert_same(compiled.run([a[None] for a in (x, *states)]), [y[None] for y in expected])


def test_a_near_miss_is_not_called_a_gru_but_is_still_a_loop(tmp_path):
    mod = cell_module(leaky_gru, 4)
    assert composites(tvm_rnn.partition_for_rnn_mcu(mod)) == []
    assert compile_to(tmp_path, mod).cells == [("custom", HIDDEN, 4)]


def test_an_imported_model_stays_integer(tmp_path):
    (tmp_path / "m.tflite").write_bytes(recurrent_model("gru", dtype="int8", steps=6))
    partitioned = tvm_rnn.partition_for_rnn_mcu(tvm_rnn.import_model(tmp_path / "m.tflite"))
    assert composites(partitioned) == ["rnn_mcu.gru"]
    assert partitioned.script().count("rnn.scan") == 1
    assert "float32" not in partitioned.script()


def test_the_target_carries_the_cpu(tmp_path):
    target = tvm.target.Target({"tag": "rnn-mcu", "mcpu": "cortex-m55"})
    assert compile_to(tmp_path, cell_module(rnn, 1), target=target).kernels == {"helium.float32"}
    with pytest.raises(tvm_rnn.TvmRnnError, match="not ours"):
        compile_to(tmp_path, cell_module(rnn, 1), target=tvm.target.Target("c"))


def test_run_codegen_gives_c_for_a_composite(tmp_path):
    partitioned = tvm_rnn.partition_for_rnn_mcu(cell_module(lstm, 1))
    generated = relax.transform.RunCodegen({"rnn_mcu": {"mcpu": "cortex-m4"}})(partitioned)
    (external,) = generated.attrs["external_mods"]
    (tmp_path / "cell.c").write_text(external.inspect_source())
    assert "dsp.float32" in external.inspect_source()
    call(["cc", *STRICT, "-c", tmp_path / "cell.c", "-o", tmp_path / "cell.o"])


def test_unsupported_relax_operators_are_listed_together():
    mod = module([(2, 3)], lambda x: [op.cumsum(op.sort(x), 1)])
    with pytest.raises(tvm_rnn.TvmRnnError, match=r"relax\.cumsum, relax\.sort"):
        tvm_rnn.partition_for_rnn_mcu(mod)


@pytest.mark.parametrize("first", ["tvm", "relay_patterns"])
def test_importing_tvm_alone_registers_the_backend(first):
    script = f"""
import {first}, tvm
from tvm.relax.backend.pattern_registry import get_patterns_with_prefix
names = {{pattern.name for pattern in get_patterns_with_prefix("rnn_mcu")}}
print(tvm.target.Target("rnn-mcu").kind.name, *sorted(names))
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], capture_output=True, text=True
    )
    assert done.stdout.split() == ["c", "rnn_mcu.gru", "rnn_mcu.lstm", "rnn_mcu.rnn"], done.stderr
