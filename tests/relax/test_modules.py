"""The TVM side: the target, the registered patterns, and modules that a user built."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from numpy.lib.stride_tricks import sliding_window_view
from tvm import relax
from tvm.relax import op

import tvm_rnn
from model_generators.tflite.models import recurrent_model
from tests.support.harness import assert_same, compile_to

INPUTS, HIDDEN = 3, 5


class Numpy:
    """The operators of the cells below, so that one definition gives the model and its oracle."""

    tanh, split = staticmethod(np.tanh), staticmethod(np.split)
    const = staticmethod(lambda x: np.asarray(x, "float32"))
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    linear = staticmethod(lambda x, w: x @ w.T)
    concat = staticmethod(np.concatenate)
    step = staticmethod(lambda x, t: x[:, t])
    bind = staticmethod(lambda x: x)


class Relax:
    tanh, sigmoid = staticmethod(op.tanh), staticmethod(op.sigmoid)
    const = staticmethod(lambda x: relax.const(np.asarray(x, "float32")))
    linear, concat = staticmethod(op.linear), staticmethod(op.concat)
    bind = staticmethod(lambda x: relax.BlockBuilder.current().emit(x))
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


def module(shapes, body, dtype="float32"):
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{i}", relax.TensorType(s, dtype)) for i, s in enumerate(shapes)]
    with builder.function("main", params):
        with builder.dataflow():
            results = body(*params)
            output = builder.emit_output(relax.Tuple(results) if len(results) > 1 else results[0])
        builder.emit_func_output(output)
    return builder.get()


def cell_module(cell, steps):
    def emitted(f, *operands):
        return [f.bind(state) for state in cell(f, *operands)]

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


def convolved(x, w, stride=1, pads=(0, 0), dilation=1, groups=1):
    """Along the last axis of [batch, channel, time]."""
    x = np.pad(x, [(0, 0), (0, 0), pads])
    taps = sliding_window_view(x, (w.shape[-1] - 1) * dilation + 1, -1)[:, :, ::stride, ::dilation]
    pairs = zip(np.split(taps, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nctk,ock->not", a, b) for a, b in pairs], 1)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def native_cases(x, n):
    """Pairs of a Relax expression of `x`, and its value when `x` is `n`, of shape [2, 4, 7]."""
    nn, c = op.nn, Relax.const
    w, gain, bias = weights(Numpy, (6, 2, 3), 4, 4)
    column, spread = (slice(None), None), np.abs(bias)
    spaced = np.zeros((2, 4, 13), "float32")
    spaced[..., ::2] = n
    # The weights of the transposed convolution that equals one with `w` on the spaced input.
    turned = np.concatenate(np.split(w[..., ::-1], 2), 1).swapaxes(0, 1)
    image, last = op.expand_dims(x, 1), op.permute_dims(x, [0, 2, 1])
    padded = np.pad(n, [(0, 0), (0, 0), (1, 2)], constant_values=np.nan)
    triples = sliding_window_view(padded, 3, -1)[:, :, ::2]
    squares = sliding_window_view(n[:, None], (2, 3), (2, 3))
    indices = op.astype(op.reshape(x, [56]) * c(5), "int32")
    chosen = (n.ravel() * 5).astype("int32")
    return [
        (nn.conv1d(x, c(w), 2, (1, 2), 2, 2), convolved(n, w, 2, (1, 2), 2, 2)),
        (
            nn.conv1d(last, c(w.T), groups=2, data_layout="NWC", kernel_layout="WIO"),
            convolved(n, w, groups=2).swapaxes(1, 2),
        ),
        (nn.conv1d(x, x), convolved(n, n)),
        (nn.conv2d(image, c(w[:, None])), np.einsum("nchwij,oij->nohw", squares, w)),
        (
            nn.conv1d_transpose(x, c(turned), 2, (1, 0), 1, groups=2),
            convolved(spaced, w, pads=(1, 3), groups=2),
        ),
        (nn.max_pool1d(x, 3, 2, 1), np.nanmax(triples, -1)),
        (nn.avg_pool1d(x, 3, 2, 1, count_include_pad=False), np.nanmean(triples, -1)),
        (nn.avg_pool1d(x, 3, 2, 1, count_include_pad=True), np.nansum(triples, -1) / 3),
        (
            nn.avg_pool1d(x, 3, 2, (1, 0), ceil_mode=True, count_include_pad=True),
            np.nansum(triples, -1) / np.float32([3, 3, 3, 2]),
        ),
        (nn.max_pool2d(image, (2, 3)), squares.max((-2, -1))),
        (op.sum(x, [0, -1]), n.sum((0, -1))),
        (op.mean(x, 1, keepdims=True), n.mean(1, keepdims=True)),
        (op.max(x), n.max()),
        (op.variance(x, 2), n.var(2)),
        (
            nn.layer_norm(x, c(gain), c(bias), [1]),
            standardised(n, 1) * gain[column] + bias[column],
        ),
        (nn.layer_norm(x, c(gain), c(bias), [1], center=False, scale=False), standardised(n, 1)),
        (
            nn.batch_norm(x, c(gain), c(bias), c(gain), c(spread), 1, training=False)[0],
            (n - gain[column]) * (gain / np.sqrt(spread + 1e-5))[column] + bias[column],
        ),
        (nn.log_softmax(x, 1), n - np.log(np.exp(n).sum(1, keepdims=True))),
        (op.take(x, indices, 2, "clip"), n.take(chosen, 2, mode="clip")),
        (op.take(x, indices, 1, "wrap"), n.take(chosen, 1, mode="wrap")),
        (op.where(x > c(0.5), x, op.square(x)), np.where(n > 0.5, n, n * n)),
        (
            nn.pad(x, [0, 0, 1, 0, 2, 3], pad_value=2),
            np.pad(n, [(0, 0), (1, 0), (2, 3)], constant_values=2),
        ),
        (nn.pad(x, [0, 0, 0, 0, 2, 3], "reflect"), np.pad(n, [(0, 0), (0, 0), (2, 3)], "reflect")),
        (op.rsqrt(op.exp(x)), np.exp(-n / 2)),
        (nn.leakyrelu(x, 0.2), np.where(n > 0, n, n * 0.2)),
        (nn.silu(x), n / (1 + np.exp(-n))),
    ]


def test_layers_around_the_recurrence_agree_with_numpy(tmp_path):
    n, expected = np.random.default_rng(2).standard_normal((2, 4, 7), "float32"), []

    def body(x):
        expressions, values = zip(*native_cases(x, n), strict=True)
        expected.extend(np.asarray(value)[None] for value in values)
        return expressions

    assert_same(compile_to(tmp_path, module([n.shape], body)).run([n[None]]), expected)


def test_a_batch_norm_in_training_mode_is_refused():
    mod = module([(2, 3), (3,)], lambda x, p: [op.nn.batch_norm(x, p, p, p, p, 1)[0]])
    with pytest.raises(tvm_rnn.TvmRnnError, match="training=False"):
        tvm_rnn.partition_for_rnn_mcu(mod)


def test_unsupported_relax_operators_are_listed_together():
    mod = module([(2, 3)], lambda x: [op.argsort(op.sort(x))])
    with pytest.raises(tvm_rnn.TvmRnnError, match=r"relax\.argsort .*, relax\.sort"):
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


def independent_rnn(f, x, h):
    w, u, b = weights(f, (HIDDEN, INPUTS), HIDDEN, HIDDEN)
    return [f.tanh(f.linear(x, w) + b + u * h)]


def minimal_gru(f, x, h):
    z, n = f.split(f.linear(x, *weights(f, (2 * HIDDEN, INPUTS))), 2, 1)
    return [(f.const(1) - f.sigmoid(z)) * h + f.sigmoid(z) * n]


def partial_feedback(f, x, h):
    w, r = weights(f, (HIDDEN, INPUTS), (HIDDEN, 1))
    return [f.tanh(f.linear(x, w) + f.linear(f.split(h, HIDDEN, 1)[0], r))]


def product_used_twice(f, x, h):
    w, r = weights(f, (HIDDEN, INPUTS), (HIDDEN, 2 * HIDDEN))
    p = f.bind(f.linear(x, w))
    return [f.tanh(f.linear(f.concat([h, p], 1), r) + p)]


@pytest.mark.parametrize("steps", [2, 7])
@pytest.mark.parametrize("cell", [independent_rnn, minimal_gru, product_used_twice])
def test_any_repeated_step_is_a_loop(tmp_path, cell, steps):
    compiled = compile_to(tmp_path, cell_module(cell, steps))
    assert compiled.cells == [("custom", HIDDEN, steps)]
    rng = np.random.default_rng(1)
    x, h = (rng.standard_normal(shape, "float32") for shape in shapes_of(cell, steps))
    assert_same(compiled.run([x[None], h[None]]), [unroll(Numpy, cell, x, [h], steps)[0][None]])


def gru_with_its_bias_last(f, x, h):
    w, u, b = (weights(f, *[shape] * 3) for shape in ((HIDDEN, INPUTS), (HIDDEN, HIDDEN), HIDDEN))
    z, r = (f.sigmoid(f.linear(x, w[k]) + f.linear(h, u[k]) + b[k]) for k in (0, 1))
    n = f.tanh(f.linear(x, w[2]) + r * f.linear(h, u[2]) + b[2])
    return [(f.const(1) - z) * n + z * h]


@pytest.mark.parametrize("steps", [1, 4])
def test_a_gru_that_adds_the_candidates_bias_last_is_fused(tmp_path, steps):
    compiled = compile_to(tmp_path, cell_module(gru_with_its_bias_last, steps))
    assert compiled.cells == [("gru", HIDDEN, steps)]


@pytest.mark.parametrize(("cell", "kind"), [(keras_gru, "gru"), (lstm, "lstm"), (rnn, "rnn")])
def test_a_decoder_whose_input_repeats_is_recognised(tmp_path, cell, kind):
    def decode(f, x, *states):
        for _ in range(4):
            states = [f.bind(state) for state in cell(f, x, *states)]
        return states

    shapes = [(2, INPUTS), *shapes_of(cell, 1)[1:]]
    compiled = compile_to(tmp_path, module(shapes, lambda *given: decode(Relax, *given)))
    assert compiled.cells == [(kind, HIDDEN, 4)]
    given = [np.random.default_rng(1).standard_normal(shape, "float32") for shape in shapes]
    assert_same(compiled.run([a[None] for a in given]), [y[None] for y in decode(Numpy, *given)])


def test_a_last_step_that_differs_is_counted_with_its_layer(tmp_path):
    def body(x, h):
        (h,) = unroll(Relax, lambda *a: [Relax.bind(rnn(*a)[0])], x, [h], 4)
        w, r, b = weights(Relax, (HIDDEN, INPUTS), (HIDDEN, HIDDEN), HIDDEN)
        return [op.sigmoid(op.linear(Relax.step(x, 4), w) + b + op.linear(h, r))]

    assert compile_to(tmp_path, module(shapes_of(rnn, 5), body)).cells == [("rnn", HIDDEN, 5)]


def test_a_first_step_is_not_filled_in_with_operators_that_would_give_nan(tmp_path):
    def body(f, x):
        w, r = weights(f, (HIDDEN, INPUTS), (HIDDEN, HIDDEN))
        h = f.tanh(f.linear(f.step(x, 0), w))
        for t in range(1, 4):
            h = f.bind(h)
            h = f.tanh(f.linear(f.step(x, t), w) + f.linear(h, r) * (f.const(0.01) / (h * h)))
        return [h]

    compiled = compile_to(tmp_path, module([(2, 4, INPUTS)], lambda x: body(Relax, x)))
    x = np.random.default_rng(1).standard_normal((2, 4, INPUTS), "float32")
    assert_same(compiled.run([x[None]]), [body(Numpy, x)[0][None]], tolerance=1e-3)
    assert compiled.cells == [("custom", HIDDEN, 4)]


def test_a_cell_that_feeds_back_part_of_its_state_is_a_loop(tmp_path):
    def body(f, x, h):
        rows = []
        for t in range(5):
            (h,) = partial_feedback(f, f.step(x, t), h)
            rows.append(h := f.bind(h))
        return [f.concat(rows, 0)]

    shapes = shapes_of(partial_feedback, 5)
    compiled = compile_to(tmp_path, module(shapes, lambda *given: body(Relax, *given)))
    assert [cell[1:] for cell in compiled.cells] == [(HIDDEN, 5)]
    given = [np.random.default_rng(1).standard_normal(shape, "float32") for shape in shapes]
    assert_same(compiled.run([a[None] for a in given]), [body(Numpy, *given)[0][None]])
