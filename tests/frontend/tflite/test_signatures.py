"""A file with several signatures compiles the one that is asked for."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tvm_rnn
from model_generators.tflite.builder import Graph, Tensor, constant, with_signatures
from model_generators.tflite.tracer import Tracer
from tests.support.harness import assert_same, compile_to
from tests.support.streams import frames, step_lstm
from tvm_rnn import TvmRnnError
from tvm_rnn.cli.main import main


def scaling(gain):
    graph = Graph()
    return graph.subgraph(graph.add("MUL", [Tensor([1, 3]), constant([gain] * 3)], Tensor([1, 3])))


def accumulator():
    graph = Tracer()
    x = graph.input("x", np.ones((1, 1, 3)))
    total = graph.binary("ADD", graph.read("total", np.full((1, 3), 0.5)), x)
    graph.assign("total", total)
    return graph.subgraph([total], graph.inputs)


def unsupported():
    graph = Graph()
    return graph.subgraph(
        graph.add("NoSuchOperator", [Tensor([2])], Tensor([2]), custom_options=b"")
    )


def by_litert(model, name, x):
    run = Interpreter(model_content=model).get_signature_runner(name)
    return [np.stack([run(x0=row)["y0"] for row in x])]


@pytest.mark.parametrize(
    ("names", "asked", "chosen"),
    [
        (("reset", "serving_default", "z"), None, "serving_default"),
        (("reset", "serving_default", "z"), "reset", "reset"),
        (("a", "b", "c"), "b", "b"),
        (("a", "b", "c"), "c", "c"),
    ],
)
def test_the_signature_that_is_asked_for_is_compiled(tmp_path, names, asked, chosen):
    model = with_signatures(
        dict(zip(names, (scaling(2.0), accumulator(), scaling(3.0)), strict=True))
    )
    x = frames((1, 3), 3)
    assert_same(compile_to(tmp_path, model, signature=asked).run([x]), by_litert(model, chosen, x))


def test_other_signatures_need_not_be_supported_by_any_command(tmp_path, capsys):
    path = tmp_path / "m.tflite"
    path.write_bytes(with_signatures({"train": unsupported(), "infer": accumulator()}))
    assert main(["validate", str(path), "--signature", "infer"]) == 0
    page = tmp_path / "page.html"
    assert main(["inspect", str(path), "--signature=infer", "--board=csk6", f"--html={page}"]) == 0
    assert "READ_VARIABLE" in page.read_text()
    assert "NoSuchOperator" not in page.read_text()
    assert main(["inspect", str(path), "--signature", "train"]) == 4
    assert "NoSuchOperator" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "signature", "message"),
    [
        (with_signatures({"a": scaling(2.0), "b": scaling(3.0)}), None, "--signature: a, b"),
        (with_signatures({"a": scaling(2.0)}), "b", "no signature 'b'.*--signature: a"),
        (with_signatures({None: scaling(2.0)}), "a", "has no signatures"),
        (step_lstm().content(), "a", "an ONNX model, which has no signatures"),
    ],
    ids=["several", "unknown", "none", "onnx"],
)
def test_a_signature_that_is_not_there_is_refused(tmp_path, model, signature, message):
    (tmp_path / "model").write_bytes(model)
    with pytest.raises(TvmRnnError, match=message):
        tvm_rnn.import_model(tmp_path / "model", signature=signature)
