"""Shapes, constant inputs, external data, and what the user is told when a file cannot be used."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import helper

import tvm_rnn
from model_generators.onnx.layers import layer
from model_generators.onnx.net import RUNS, Net, onnx_runtime
from tests.frontend.onnx.graphs import check
from tests.support.harness import Compiled, assert_same
from tvm_rnn import TvmRnnError


def refusal(directory, content, **options):
    (directory / "model.onnx").write_bytes(content)
    with pytest.raises(TvmRnnError) as caught:
        tvm_rnn.import_model(directory / "model.onnx", **options)
    return str(caught.value)


def open_gru(time, batch, batch_major=False):
    net, order = Net(), slice(None, None, -1 if batch_major else 1)
    x = net.input((*(5, 1)[order], 3), name="x", declared=(*(time, batch)[order], 3))
    h = net.input((1, 1, 4), name="h", declared=(1, batch, 4))
    x = net.Transpose(x, perm=[1, 0, 2]) if batch_major else x
    net.output(net.GRU(x, net.random(1, 12, 3), net.random(1, 12, 4), None, None, h, hidden_size=4))
    return net


@pytest.mark.parametrize(("batch", "batch_major"), [(None, False), ("s0", True)])
def test_an_open_batch_is_one_on_whichever_axis(tmp_path, batch, batch_major):
    compiled = check(tmp_path, open_gru(5, batch, batch_major))
    assert sum("open batch size" in note for note in compiled.report.notes) == 2


@pytest.mark.parametrize("time", [None, "N", "frames"])
def test_an_open_time_axis_needs_the_flag(tmp_path, time):
    assert '--input-shapes "x:[N,1,3]"' in refusal(tmp_path, open_gru(time, 1).content())


def test_input_shapes_set_the_steps(tmp_path):
    compiled = check(tmp_path, open_gru("time", "batch"), input_shapes={"x": [5, 1, 3]})
    assert compiled.cells == [("gru", 4, 5)]


@pytest.mark.parametrize("form", ["loop", "scan"])
def test_the_open_length_of_a_loop_needs_the_flag(tmp_path, form):
    net = layer("rnn", form)
    net.inputs[0].type.tensor_type.shape.dim[0].dim_param = "s0"
    assert '--input-shapes "x:[N,1,3]"' in refusal(tmp_path, net.content())


def test_a_constant_input_selects_a_branch(tmp_path):
    net = Net()
    x, rate = net.input((3,)), net.input((), "int64", name="sr", values=[16000] * RUNS)
    taken, other = Net(outer=net), Net(outer=net)
    taken.output(taken.Tanh(x))
    other.output(other.Hardmax(x))
    net.output(net.If(net.Equal(rate, 16000), then_branch=taken.graph(), else_branch=other.graph()))
    assert "--constant-input" in refusal(tmp_path, net.content())
    assert len(check(tmp_path, net, constant_inputs={"sr": 16000}).metadata["inputs"]) == 1


def test_local_functions_and_weights_listed_as_inputs(tmp_path):
    net = Net()
    weights = net.constant(net.random(3))
    net.output(net.Scaled(net.input((3,)), weights, domain="local"))
    net.inputs.append(helper.make_tensor_value_info(weights, onnx.TensorProto.FLOAT, [3]))
    nodes, opsets = [helper.make_node("Mul", ["a", "b"], ["y"])], [helper.make_opsetid("", 20)]
    function = helper.make_function("local", "Scaled", ["a", "b"], ["y"], nodes, opsets)
    check(tmp_path, net, content=net.model(functions=[function]).SerializeToString())


def with_external_data(directory):
    net, path = layer("gru", "fused"), directory / "model.onnx"
    directory.mkdir(exist_ok=True)
    onnx.save(net.model(), path, save_as_external_data=True, location="weights", size_threshold=64)
    return net, path


def test_external_data(tmp_path):
    net, path = with_external_data(tmp_path)
    archive = tmp_path / "model.tar"
    compiled = Compiled(archive, tvm_rnn.compile_model(path, archive))
    assert_same(compiled.run(list(net.feeds.values())), onnx_runtime(net.content(), net.feeds))
    (tmp_path / "weights").write_bytes(b"cut")
    assert "'weights', which is too short" in refusal(tmp_path, path.read_bytes())
    (tmp_path / "weights").unlink()
    assert "'weights', which is missing" in refusal(tmp_path, path.read_bytes())


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_must_lie_in_the_model_directory(tmp_path, way):
    _, path = with_external_data(tmp_path / "inner")
    moved = (path.parent / "weights").rename(tmp_path / "weights")
    (path.parent / "link").symlink_to(moved)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = {"relative": "../weights", "absolute": str(moved)}.get(way, way)
    assert "outside the model's directory" in refusal(path.parent, model.SerializeToString())


def test_every_problem_is_listed_at_once(tmp_path):
    net = Net()
    x = net.input((1, 1, 4, 4))
    net.output(net.Det(net.Relu(net.Hardmax(x, name="first")), name="second"))
    net.output(net.Relu(x, leak=0.1), net.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="cubic"))
    net.output(net.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1], dtype="int64")
    net.output(net.Conv(x, x), net.Tanh(x, x), net.Special(x, domain="local"))
    net.NonZero(x)
    message = refusal(tmp_path, net.content())
    for part in (
        "Hardmax (node 'first'): this operator is not supported",
        "Det (node 'second')",
        "local.Special",
        "attribute leak is not supported",
        "mode=cubic is not supported",
        "output 1 is not supported",
        "input 1 is not supported",
        "weights must be float constants",
    ):
        assert part in message
    assert "NonZero" not in message  # no output needs it


@pytest.mark.parametrize(
    ("on_data", "cause"),
    [(True, "depends on run-time values"), (False, "more than 1,000,000 trips")],
)
def test_loops_that_cannot_be_unrolled(tmp_path, on_data, cause):
    net = Net()
    body = Net(outer=net)
    _, going, x = body.input((), "int64"), body.input((), "bool"), body.input(())
    body.output(body.Less(x, 1.0) if on_data else going, dtype="bool")
    body.output(x)
    net.output(net.Loop(None, True, net.input(()), body=body.graph()))
    assert cause in refusal(tmp_path, net.content())


@pytest.mark.parametrize("form", ["fused", "loop"])
def test_damaged_files_give_no_traceback(tmp_path, form):
    content = layer("lstm", form, steps=2, width=1, hidden=1).content()
    assert "damaged" in refusal(tmp_path, content[: len(content) // 2])
    rng = np.random.default_rng(0)
    for _ in range(150):
        changed = bytearray(content)
        changed[rng.integers(len(content))] = rng.integers(256 if rng.integers(2) else 8)
        (tmp_path / "model.onnx").write_bytes(changed)
        with contextlib.suppress(TvmRnnError):
            tvm_rnn.import_model(tmp_path / "model.onnx")
