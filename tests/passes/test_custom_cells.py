"""Cells from other packages, found through real entry-point metadata."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm

import relay_patterns
import tvm_rnn
from tests.relax.test_modules import (
    HIDDEN,
    INPUTS,
    Numpy,
    cell_module,
    composites,
    lstm,
    shapes_of,
    unroll,
    weights,
)
from tests.support.harness import CPUS, assert_same, compile_to
from tvm_rnn.passes.recognise.plugins import register_custom_cells

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/custom_cell"
STEPS = 4

LSTM = """
from relay_patterns import either_order, gate_sum, op
from tvm.relax.dpl import wildcard
from tvm_rnn import CustomCell

i, f, g, o, c = gate_sum(), gate_sum(), gate_sum(), gate_sum(), wildcard()
added = either_order("multiply", op("sigmoid", i), op("tanh", g))
new_c = either_order("add", added, either_order("multiply", op("sigmoid", f), c))
pattern = either_order("multiply", op("sigmoid", o), op("tanh", new_c))
operands = dict(i=i, f=f, g=g, o=o, c=c)
BODY = '''
    for (int k = 0; k < 10; ++k) {
        const float next = c[k] / (1 + expf(-f[k])) + tanhf(g[k]) / (1 + expf(-i[k]));
        result[k] = tanhf(next) / (1 + expf(-o[k]));
        %s
    }
'''
"""


def fastgrnn(f, x, h):
    w, u, gate_bias, bias = weights(f, (HIDDEN, INPUTS), (HIDDEN, HIDDEN), HIDDEN, HIDDEN)
    total = f.linear(x, w) + f.linear(h, u)
    z = f.sigmoid(total + gate_bias)
    return [z * h + (f.const(0.8) * (f.const(1) - z) + f.const(0.1)) * f.tanh(total + bias)]


def leaky(f, x, h):
    w, r, b = weights(f, (HIDDEN, INPUTS), (HIDDEN, HIDDEN), HIDDEN)
    return [f.const(0.5) * h + f.tanh(f.linear(x, w) + f.linear(h, r) + b)]


def write_metadata(directory, entry_points):
    info = directory / "my_cells-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-cells\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[tvm_rnn.cells]\n{entry_points}\n")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a module that defines CELL, for one test."""

    def install(source, entry_points="mine = my_cells:CELL"):
        (tmp_path / "my_cells.py").write_text(source)
        write_metadata(tmp_path, entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        register_custom_cells.cache_clear()

    yield install
    register_custom_cells.cache_clear()
    sys.modules.pop("my_cells", None)
    remove = tvm.get_global_func("relax.backend.RemovePatterns")
    remove([f"rnn_mcu.{name}" for name in ("mine", "fastgrnn", "leaky")])


def check(directory, cell, cpu=None, change=lambda states: states):
    compiled = compile_to(directory, cell_module(cell, STEPS), cpu=cpu)
    rng = np.random.default_rng(1)
    x, *states = (rng.standard_normal(shape, "float32") for shape in shapes_of(cell, STEPS))
    expected = unroll(Numpy, lambda *args: change(cell(*args)), x, states, STEPS)
    assert_same(compiled.run([a[None] for a in (x, *states)]), [y[None] for y in expected])
    return compiled


def c_text(compiled):
    return "".join(path.read_text() for path in compiled.root.glob("codegen/**/*.[ch]"))


def test_a_new_process_finds_the_example_by_its_own_entry_point(tmp_path):
    declared = re.search(r'"tvm_rnn.cells"]\n(.*)', (EXAMPLE / "pyproject.toml").read_text())
    write_metadata(tmp_path, declared[1].replace('"', ""))
    script = """
import pathlib
from tests.passes.test_custom_cells import c_text, check, fastgrnn
compiled = check(pathlib.Path(), fastgrnn)
print(compiled.kinds, compiled.cells, "one exponential per unit" in c_text(compiled))
"""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, EXAMPLE, ROOT)))}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.stdout == f"['fastgrnn'] [('custom', {HIDDEN}, {STEPS})] True\n", done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize("cpu", CPUS[1:])
def test_the_example_keeps_its_products_on_the_matrix_kernels(tmp_path, install, cpu):
    install((EXAMPLE / "tvm_rnn_fastgrnn.py").read_text())
    compiled = check(tmp_path, fastgrnn, cpu)
    assert "one exponential per unit" in c_text(compiled)
    assert compiled.kernels <= {"dsp.float32", "helium.float32"} and compiled.kernels


def test_the_documented_plug_in_works(tmp_path, install):
    install(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/custom-cells.md").read_text())[1])
    assert "keep[0] * h[i]" in c_text(check(tmp_path, leaky))


def test_a_plug_in_wins_over_our_patterns_and_its_c_is_what_runs(tmp_path, install):
    kernel = "lambda step: BODY % 'new_c[k] = next + 1;'"
    install(f"{LSTM}\nCELL = CustomCell('mine', pattern, operands, {kernel}, dict(new_c=new_c))")
    assert composites(tvm_rnn.partition_for_rnn_mcu(cell_module(lstm, 1))) == ["rnn_mcu.mine"]
    check(tmp_path, lstm, change=lambda states: [states[0], states[1] + 1])


def test_no_result_overlaps_an_operand(tmp_path, install):
    kernel = "lambda step: 'memset(new_c, 0, 40);' + BODY % 'new_c[k] = next;'"
    install(f"{LSTM}\nCELL = CustomCell('mine', pattern, operands, {kernel}, dict(new_c=new_c))")
    check(tmp_path, lstm)


@pytest.mark.parametrize("kernel", ["None", "lambda step: None", "lambda step: BODY % ''"])
def test_what_a_kernel_does_not_write_is_generated(tmp_path, install, kernel):
    install(f"{LSTM}\nCELL = CustomCell('mine', pattern, operands, {kernel})")
    assert check(tmp_path, lstm).kinds == ["mine"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("missing", "mine = my_cells:CELL: NameError.*uninstall my-cells"),
        ("pattern", "not a tvm_rnn.CustomCell"),
        ("CustomCell('gru', pattern)", "reserved"),
        ("CustomCell('mine', 'add')", "must be Relax dataflow patterns"),
        ("CustomCell('mine', op('tanh', op('sofplus', c)))", "no operator rnn.sofplus.*my-cells"),
        ("CustomCell('mine', pattern, {'a b': c})", "not a C identifier"),
        ("CustomCell('mine', pattern, {'result': c})", "are the same"),
        ("CustomCell('mine', pattern, operands, lambda _: 1 / 0)", "mine failed: ZeroDivision"),
        ("CustomCell('mine', pattern, operands, lambda _: 1)", "not C text"),
        ("CustomCell('mine', pattern, {'c': c}, lambda _: '')", "no operand covers"),
    ],
)
def test_a_broken_plug_in_is_named(tmp_path, install, cell, message):
    install(f"{LSTM}\nCELL = {cell}")
    with pytest.raises(tvm_rnn.TvmRnnError, match=message):
        compile_to(tmp_path, cell_module(lstm, 1))


def test_one_misspelt_operator_does_not_condemn_the_next_plug_in(tmp_path, install):
    relay_patterns.op("sofplus")
    install(f"{LSTM}\nCELL = CustomCell('mine', pattern)")
    assert check(tmp_path, lstm).kinds == ["mine"]


def test_two_cells_cannot_share_a_name(tmp_path, install):
    install(f"{LSTM}\nCELL = CustomCell('mine', pattern)", "a = my_cells:CELL\nb = my_cells:CELL")
    with pytest.raises(tvm_rnn.TvmRnnError, match="already called mine"):
        compile_to(tmp_path, cell_module(lstm, 1))
