"""The estimate of flash and RAM, against what the linker and the board report."""

import re
import shutil

import jinja2
import pytest

from model_generators.tflite.models import recurrent_model
from tests.support.harness import compile_to
from tvm_rnn import compile_model, inspect_model, run_archive
from tvm_rnn.code import templates


@pytest.mark.skipif(
    not all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm"))),
    reason="needs the Arm toolchain and QEMU",
)
@pytest.mark.parametrize(
    ("board", "dtype"), [("microbit", "float32"), ("mps2-an386", "int8"), ("mps3-an547", "int8")]
)
def test_the_estimate_is_close(tmp_path, board, dtype):
    model, archive = tmp_path / "m.tflite", tmp_path / "m.tar"
    model.write_bytes(recurrent_model("lstm", "fused", dtype, inputs=9, hidden=40, steps=4, head=3))
    estimate = compile_model(model, archive, board=board).footprint
    linked = run_archive(archive, board=board, time=True).memory
    assert estimate.flash == pytest.approx(linked.flash, rel=0.1)
    assert estimate.ram == pytest.approx(linked.ram, abs=8)
    assert estimate.stack == pytest.approx(linked.stack, abs=256)
    assert 4 * 40 * 49 < estimate.layers[0].flash < estimate.flash


@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_reformatting_the_templates_changes_no_estimate(tmp_path, monkeypatch, cpu, dtype):
    def results():
        compiled = compile_to(tmp_path, content, cpu=cpu)
        inspection = inspect_model(tmp_path / "model0.model", cpu=cpu)
        kernels = (compiled.include / "tvmgen_default_kernels.h").read_text()
        return kernels, compiled.report.footprint, inspection.cost, inspection.layers

    def reformatted(name):
        text = original.loader.get_source(original, name)[0]
        text = re.sub(r" ([*+/]|>>) ", r"\1", text).replace("for (", "for(")
        return re.sub(r"(?m)^ +", "", text).replace(", r", ",  r")

    content = recurrent_model("gru", "unrolled", dtype, inputs=19, hidden=22, steps=4, head=3)
    (kernels, *before), original = results(), templates._environment()
    changed = original.overlay(loader=jinja2.FunctionLoader(reformatted))
    monkeypatch.setattr(templates, "_environment", lambda: changed)
    other_kernels, *after = results()
    assert other_kernels != kernels
    assert after == before
