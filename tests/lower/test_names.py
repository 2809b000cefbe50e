"""The C calls a cell's buffers, weights and values by their roles, and its layers by both names."""

import re

import numpy as np
import pytest

from model_generators.onnx.net import onnx_runtime
from model_generators.tflite.models import recurrent_model
from tests.passes.test_cells import GATES, HIDDEN, ORDERS, empty_the_table, written_out
from tests.passes.test_layers import AWKWARD, named_net
from tests.support.harness import assert_same, call, compile_to, run_c
from tests.support.streams import frames
from tests.targets.test_kernels import choosing

STATES = {"lstm": {"cell_state", "hidden_state"}, "gru": {"hidden_state"}, "rnn": {"hidden_state"}}


def declared(compiled):
    return set(re.findall(r"(\w+) =\s", compiled.source.read_text()))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16x8"])
@pytest.mark.parametrize(
    ("kind", "form"),
    [("gru", "unrolled"), ("lstm", "unrolled"), ("lstm", "fused"), ("rnn", "unrolled")],
)
def test_a_cell_has_the_names_of_its_equations(tmp_path, kind, form, dtype):
    names = declared(compile_to(tmp_path, recurrent_model(kind, form, dtype, steps=5, head=3)))
    assert names >= {*GATES[kind], "hidden_state", *(f"{kind}0_{x}" for x in STATES[kind])}
    assert names >= {"dense0_weights"}
    for matrix in ("input", "recurrent"):
        assert any(re.fullmatch(rf"{kind}0_\w*{matrix}_weights", name) for name in names)


@pytest.mark.parametrize("mode", ["int8", "int16x8", "hybrid"])
def test_quantising_keeps_the_names(tmp_path, mode):
    options = {"quantize": mode, "calibration": {"x": frames((6, 1, 3), 20)}, "min_snr": 0}
    names = declared(compile_to(tmp_path, named_net(), **options))
    matrices = [""] if mode == "int8" else ["input_", "recurrent_"]  # int8 joins them
    assert names >= {*GATES["lstm"], *(f"lstm0_{matrix}weights" for matrix in matrices)}


def test_a_gate_with_a_loop_of_its_own_is_stored_under_its_name(tmp_path, monkeypatch):
    choosing(monkeypatch, lambda space: space[-1])
    model = recurrent_model("lstm", "fused", "int8", hidden=64)
    names = declared(compile_to(tmp_path, model, cpu="cortex-m55"))
    assert names >= {f"lstm0_{gate}" for gate in GATES["lstm"]}


@pytest.mark.parametrize(("kind", "order"), ORDERS[:-1])
def test_each_name_holds_the_value_that_it_says(tmp_path, kind, order):
    net, rows = written_out(kind, order)
    compiled = compile_to(tmp_path, net.content(), state_pairs=[("s", "q")])
    text, wanted = compiled.source.read_text(), sorted(set(GATES[kind]) - {"candidate"})
    for gate in wanted:
        spy = rf'\g<0> printf("{gate} %.9g\\n", {gate});'
        text = re.sub(rf"const rnn_f32 {gate} =[^;]*;", spy, text)
    compiled.source.write_text(f"#include <stdio.h>\n{text}")
    given = [x[0, 0] for x in net.feeds.values()]
    inputs = ", ".join(f"(float[]){{{', '.join(map(str, x))}}}" for x in given)
    outputs = ", ".join([f"(float[{HIDDEN}]){{0}}"] * len(net.outputs))
    main = f"""#include "tvmgen_default.h"
        int main(void) {{
            return tvmgen_default_run(&(struct tvmgen_default_inputs){{{inputs}}},
                                      &(struct tvmgen_default_outputs){{{outputs}}});
        }}"""
    printed = [line.split() for line in run_c(main, [compiled]).decode().splitlines()]
    for gate in wanted:
        total = rows[gate, "input"] @ given[0] + rows[gate, "recurrent"] @ given[1]
        got = [float(value) for name, value in printed if name == gate]
        np.testing.assert_allclose(got, 1 / (1 + np.exp(-total)), atol=1e-5)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_joined_matrix_has_one_order_whatever_the_file_has(tmp_path, kind):
    net, _ = written_out(kind, GATES[kind][::-1], steps=3)
    compiled = compile_to(tmp_path, net.content())
    loads = re.findall(r"(\w+)_sum\d+ =\s+\w+\(&\w+\[(\d*)", compiled.source.read_text())
    joined = GATES[kind][: 4 if kind == "lstm" else 2]
    assert {gate: int(at or 0) // HIDDEN for gate, at in loads} == {
        gate: k for k, gate in enumerate(joined)
    }
    assert_same(compiled.run([*net.feeds.values()]), onnx_runtime(net.content(), net.feeds))


def test_only_a_match_gives_the_names(tmp_path, monkeypatch):
    empty_the_table(monkeypatch)
    names = declared(compile_to(tmp_path, named_net()))
    assert not [name for name in names if re.search("gate|candidate|hidden|recurrent", name)]


def test_a_comment_has_the_name_in_the_file(tmp_path):
    assert '/* lstm0, "/encoder/LSTM" */' in compile_to(tmp_path, named_net()).source.read_text()


@pytest.mark.parametrize("name", [*AWKWARD, "ends in ??/", "//", "x " * 500], ids=len)
def test_no_name_changes_what_the_compiler_sees(tmp_path, name):
    def tokens(cell):
        compiled = compile_to(tmp_path, named_net(cell))
        flags = ["-std=c11", "-Wall", "-Werror", "-E", "-P", f"-I{compiled.include}"]
        return call(["cc", *flags, compiled.source]).split(), compiled.report.footprint

    assert tokens(name) == tokens("plain")
