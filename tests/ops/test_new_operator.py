"""A new element-wise operator takes one class, and one row in an importer."""

import numpy as np
import pytest

from model_generators.onnx.net import Net, onnx_runtime
from tests.support.harness import CPUS, assert_same, compile_to
from tvm_rnn import ops
from tvm_rnn.frontend.onnx.importer import CONVERTERS


class Softsign(ops.Elementwise):
    name = "example_softsign"
    arity = 1

    def compute(self, x):
        return x / (1 + np.abs(x))

    def in_float(self, lanes, x):
        return x / (lanes.libm("fabs", x) + x.number(1.0))


@pytest.mark.parametrize("cpu", CPUS)
def test_it_is_folded_fused_and_compiled(tmp_path, monkeypatch, cpu):
    monkeypatch.setitem(CONVERTERS, "Softsign", lambda call: Softsign()(call.real(0)))
    net = Net()
    folded = net.Softsign(net.random(7))
    net.output(net.Softsign(net.Add(net.input((3, 7)), folded)))
    compiled = compile_to(tmp_path, net.content(), cpu=cpu)
    source = compiled.source.read_text()
    assert "example_softsign1 =" in source
    assert "_pass1" not in source
    assert_same(compiled.run([*net.feeds.values()]), onnx_runtime(net.content(), net.feeds))
