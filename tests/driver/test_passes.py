"""The one list of passes."""

from dataclasses import replace

import pytest
import tvm

from model_generators.tflite.models import recurrent_model
from tests.support.harness import compile_to
from tvm_rnn.driver import passes
from tvm_rnn.ir.verifier import InvalidGraphError


@pytest.mark.parametrize("position", [0, 8, len(passes.PASSES)])
def test_the_tests_catch_a_pass_that_breaks_the_graph(tmp_path, monkeypatch, position):
    def lose_the_inputs(unit):
        graph = replace(unit.model.graph, inputs=[])
        return replace(unit, model=replace(unit.model, graph=graph))

    broken = [*passes.PASSES[:position], lose_the_inputs, *passes.PASSES[position:]]
    monkeypatch.setattr(passes, "PASSES", broken)
    with pytest.raises(InvalidGraphError, match=r"after lose_the_inputs: .* neither given nor"):
        compile_to(tmp_path, recurrent_model("gru"))


def test_a_file_crosses_to_relax_once(tmp_path, monkeypatch):
    modules = []
    get = tvm.relax.BlockBuilder.emit_func_output

    def record(builder, *args):
        modules.append(get(builder, *args))
        return modules[-1]

    monkeypatch.setattr(tvm.relax.BlockBuilder, "emit_func_output", record)
    compile_to(tmp_path, recurrent_model("gru", steps=6))
    assert [function.name_hint for function in modules] == ["step1", "main"]
