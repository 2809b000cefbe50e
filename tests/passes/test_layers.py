"""Each layer keeps the name that the user's file has for it, and every report shows that."""

import html
import json

import numpy as np
import pytest

import tvm_rnn
from model_generators.onnx.net import Net
from model_generators.tflite.builder import Graph, Tensor
from tests.passes.test_cells import written_out
from tests.relax.test_modules import cell_module, lstm
from tests.support.harness import compile_to
from tests.support.streams import frames
from tvm_rnn.cli.main import main

#: What would end a comment, a line, a string or an element, and how it is shown.
AWKWARD = {
    "*/ #error /*": "*/ #error /*",
    "a\n#error\r\x1b[2J\x00": r"a\n#error\r\x1b[2J\x00",
    'a??/\n"\\': 'a??/\\n"\\',
    "</td><script>alert(1)</script>": "</td><script>alert(1)</script>",
    "状態\u202e": r"状態\u202e",
}


def named_net(cell="/encoder/LSTM", head="/head/Gemm"):
    net = Net()
    weights = net.random(1, 20, 3), net.random(1, 20, 5)
    y = net.LSTM(net.input((6, 1, 3), name="x"), *weights, hidden_size=5, outputs=2)[1]
    net.nodes[-1].name = cell
    y = net.Gemm(net.Reshape(y, [1, 5]), net.random(5, 2), net.random(2))
    net.nodes[-1].name = head
    net.output(net.Relu(y))
    net.nodes[-1].name = "activation"
    return net.content()


def names_of(layers):
    return {layer.name: layer.name_in_file for layer in layers}


@pytest.mark.parametrize("mode", ["plain", "int8", "hybrid", "streaming", "partitioned"])
def test_the_names_outlast_every_pass(tmp_path, mode):
    model, options = named_net(), {"streaming": mode == "streaming"}
    if mode in ("int8", "hybrid"):
        options = {"quantize": mode, "calibration": {"x": frames((6, 1, 3), 20)}, "min_snr": 0}
    if mode == "partitioned":
        (tmp_path / "m.onnx").write_bytes(model)
        model = tvm_rnn.partition_for_rnn_mcu(tvm_rnn.import_model(tmp_path / "m.onnx"))
    names = names_of(compile_to(tmp_path, model, **options).report.layers)
    assert (names["lstm0"], names["dense0"]) == ("/encoder/LSTM", "/head/Gemm")


def test_an_unrolled_layer_goes_by_the_path_that_its_operators_share(tmp_path):
    net, _ = written_out("gru", steps=4)
    for number, node in enumerate(net.nodes):
        node.name = f"model/gru/cell/{node.op_type}_{number}"
    next(node for node in reversed(net.nodes) if node.op_type == "Add").name = "Identity:0"
    assert names_of(compile_to(tmp_path, net.content()).report.layers) == {"gru0": "model/gru/cell"}


@pytest.mark.parametrize(
    ("matrix", "result", "expected"),
    [
        ("m/fc/kernel", "m/fc/MatMul;m/fc/BiasAdd", "m/fc/MatMul"),
        ("m/fc/kernel", "StatefulPartitionedCall:0", "m/fc/kernel"),
        ("arith.constant", "StatefulPartitionedCall:0", "StatefulPartitionedCall:0"),
    ],
)
def test_a_tflite_operator_goes_by_its_tensors(tmp_path, matrix, result, expected):
    graph, w = Graph(), Tensor([2, 4], data=np.eye(2, 4, dtype="float32"), name=matrix)
    y = graph.add("FULLY_CONNECTED", [Tensor([1, 4]), w, None], Tensor([1, 2], name=result))
    assert names_of(compile_to(tmp_path, graph.serialise(y)).report.layers) == {"dense0": expected}


def test_a_module_has_no_names_even_after_a_file_with_some(tmp_path):
    compile_to(tmp_path, named_net())
    assert names_of(compile_to(tmp_path, cell_module(lstm, 3)).report.layers) == {"lstm0": None}


@pytest.mark.parametrize(("name", "shown"), AWKWARD.items(), ids=range(len(AWKWARD)))
def test_every_report_shows_a_name_as_text(tmp_path, capsys, name, shown):
    model, archive, page = (str(tmp_path / file) for file in ("m.onnx", "m.tar", "m.html"))
    (tmp_path / "m.onnx").write_bytes(named_net(cell=name))
    inspect = ["inspect", model, "--board", "nucleo_f401re"]
    for command in (
        ["compile", model, "-o", archive],
        ["run", archive, "--fill-mode", "zeros", "--profile"],
        [*inspect, "--html", page],
    ):
        assert main(command) == 0
        (row,) = (x for x in capsys.readouterr().out.splitlines() if x.lstrip().startswith("lstm0"))
        assert row.endswith(f"  {shown}")
    assert main([*inspect, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"][0]["name_in_file"] == shown
    text = (tmp_path / "m.html").read_text()
    assert shown in html.unescape(text)
    assert (text.count("<script"), text.count("</td>")) == (1, text.count("<td"))
