"""`tvmc validate` passes right models, fails wrong ones, and says where they go wrong."""

import io
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tvm_rnn
from model_generators.onnx.net import Net
from model_generators.tflite.models import recurrent_model
from tests.support import oracles
from tests.support.circle import as_circle
from tests.support.harness import compile_to, needs_arm
from tvm_rnn.cli.main import main
from tvm_rnn.driver.compiler import write_archive
from tvm_rnn.validate import validate
from tvm_rnn.validate.compare import errors
from tvm_rnn.validate.data import output_keys

MODELS = Path(__file__).parents[2] / "benchmarks/models"


def saved(directory, content, name="model.tflite"):
    (directory / name).write_bytes(content)
    return str(directory / name)


@needs_arm
@pytest.mark.parametrize(
    ("model", "board", "verdict"),
    [
        ("kws_lstm_int8", "netduinoplus2", "bit-exact"),
        ("kws_gru_f32", "netduinoplus2", "ok"),
        ("har_lstm2_int8", "microbit", "bit-exact"),
    ],
)
def test_a_model_passes_on_an_emulated_board(capsys, model, board, verdict):
    assert main(["validate", str(MODELS / f"{model}.tflite"), "--board", board]) == 0
    printed = capsys.readouterr().out
    assert re.search(rf"\d  {verdict}\n", printed)
    assert re.search(r"(lstm|gru)0 +(lstm|gru) +\d+ +[\d,]{6,}", printed)
    for fact in ("emulated", "flash", "static RAM", "peak stack", f"PASSED on {board}"):
        assert fact in printed


@pytest.mark.parametrize(
    ("content", "options", "reference"),
    [
        (recurrent_model("lstm", "fused", "int16x8"), {}, "TensorFlow Lite Micro"),
        (recurrent_model("lstm", "fused", "int8"), {"state": "reset"}, "TensorFlow Lite Micro"),
        (recurrent_model("gru", stateful=True), {"state": "reset"}, "LiteRT"),
        (recurrent_model("gru", "while", "hybrid"), {}, "LiteRT"),
        (as_circle(recurrent_model("rnn")), {}, "LiteRT"),
    ],
    ids=["int16x8", "reset", "variables", "hybrid", "circle"],
)
def test_the_reference_suits_the_model(tmp_path, content, options, reference):
    result = tvm_rnn.validate_model(saved(tmp_path, content), **options)
    assert (result.passed, result.reference, result.invocations) == (True, reference, 4)


def test_onnx_with_a_constant_input_and_the_users_data(tmp_path):
    net = Net()
    x, gain = net.input([2, 3], name="x"), net.input([], name="gain")
    net.output(net.Tanh(net.Mul(net.MatMul(x, net.random(3, 5)), gain)))
    path = saved(tmp_path, net.content(), "model.onnx")
    result = tvm_rnn.validate_model(path, {"x": net.feeds["x"]}, constant_inputs={"gain": 2})
    assert (result.passed, result.reference, result.invocations) == (True, "ONNX Runtime", 2)


def test_stated_outputs_that_are_one_step_off_fail(tmp_path, capsys):
    model = recurrent_model("gru", dtype="int8")
    (x,) = oracles.random_inputs(model)
    (y,) = oracles.tflm(model, [x])
    y[2, 0, 3] ^= 1
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", output_0=y)
    command = ["validate", saved(tmp_path, model), "-i", str(tmp_path / "in.npz")]
    command += ["--expected", str(tmp_path / "out.npz")]
    assert main(command) == 3
    assert "WRONG, first in invocation 2" in capsys.readouterr().out
    assert main([*command, "--tolerance", "1"]) == 0
    np.savez(tmp_path / "out.npz", output_0=y[:2])
    assert main(command) == 4
    assert "'output_0' has shape (2, 1, 7)" in capsys.readouterr().err


@pytest.mark.parametrize("first", [0, 1], ids=["by position", "by name"])
def test_stated_outputs_of_a_model_that_numbers_its_own_from_one(first):
    given = {f"output_{number}": value for number, value in enumerate([3, 4], first)}
    keys = output_keys(["output_1", "output_2"], [True, True], given)
    assert [given[key] for key in keys] == [3, 4]


@pytest.mark.skipif(not (shutil.which("clang-19") or shutil.which("clang")), reason="needs Clang")
@pytest.mark.parametrize("flags", [["--compiler=clang"], ["--project-option", "compiler=clang"]])
def test_one_choice_of_compiler_serves_compiling_and_building(tmp_path, monkeypatch, capfd, flags):
    def compile_for_clang(model, output, options, progress):
        assert options.compiler == "clang"
        return write_archive(model, output, options, progress)

    monkeypatch.setattr(validate, "write_archive", compile_for_clang)
    command = ["validate", saved(tmp_path, recurrent_model("rnn")), *flags]
    assert main([*command, "--project-option", "verbose=true"]) == 0
    assert re.search(r"clang\S* .* -c model/", capfd.readouterr().err)


def test_two_choices_of_compiler_are_refused(tmp_path):
    path = saved(tmp_path, recurrent_model("rnn"))
    with pytest.raises(tvm_rnn.TvmRnnError, match="Keep one"):
        tvm_rnn.validate_model(path, compiler="clang", project_options={"compiler": "gcc"})


def test_a_fault_of_the_board_alone_is_traced_to_its_layer(tmp_path):
    model = recurrent_model("lstm", "fused", "int8", hidden=(6, 9), head=4)
    source = compile_to(tmp_path, model).source.read_text()
    broken, count = re.subn(r"(?m)^( +)lstm1_pass0\(", r"\1if (t != 2) lstm1_pass0(", source)
    assert count == 1
    with tarfile.open(tmp_path / "patch.tar", "w") as tar:
        member = tarfile.TarInfo("model/codegen/host/src/default_lib0.c")
        member.size = len(broken.encode())
        tar.addfile(member, io.BytesIO(broken.encode()))
    options = {"extra_files_tar": str(tmp_path / "patch.tar")}
    result = tvm_rnn.validate_model(saved(tmp_path, model), project_options=options)
    assert (result.passed, result.first_differing_layer) == (False, "lstm1")
    assert "invocation 0, step 2" in result.notes[-1]


@pytest.mark.parametrize("wrong", range(3))
def test_a_fault_of_the_compiler_is_traced_to_its_layer(tmp_path, monkeypatch, wrong):
    def stack(changed):
        net = Net()
        x = net.input([1, 4], name="x")
        for layer in range(3):
            weights = net.random(4 + layer, 5 + layer)
            x = net.Tanh(net.MatMul(x, weights + 0.1 * (layer == changed)))
        net.output(x)
        return saved(tmp_path, net.content(), f"{changed}.onnx")

    def miscompile(_model, *arguments):
        return write_archive(stack(wrong), *arguments)

    monkeypatch.setattr(validate, "write_archive", miscompile)
    result = tvm_rnn.validate_model(stack(None))
    assert (result.passed, result.first_differing_layer) == (False, f"dense{wrong}")


def test_nan_and_infinity_agree_only_with_themselves():
    actual = np.array([np.nan, np.nan, 1, np.inf, np.inf])
    expected = np.array([np.nan, 1, np.nan, np.inf, -np.inf])
    assert errors(actual, expected).tolist() == [0, np.inf, np.inf, 0, np.inf]
