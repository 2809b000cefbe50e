"""The benchmarks compare like with like. No test here looks at a cost."""

import numpy as np
import pytest

pytest.importorskip("onnx", reason="needs the bench extra")

from onnx.reference import ReferenceEvaluator

from benchmarks import emx, litert
from benchmarks.cases import MODELS, prepare_case
from benchmarks.onnx_twin import build_twin
from tvm_rnn import run_archive


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith("_f32")])
def test_onnx_twin_equals_the_tflite_model(name):
    twin = build_twin(MODELS[name])
    evaluator = ReferenceEvaluator(twin.model)
    shapes = [[d.dim_value for d in i.type.tensor_type.shape.dim] for i in twin.model.graph.input]
    generator = np.random.default_rng(0)
    inputs = [
        generator.standard_normal((3, *tensor["shape"]), np.float32)
        for tensor in litert.load(MODELS[name]).get_input_details()
    ]
    expected = litert.run(MODELS[name], inputs)

    state = [np.zeros(twin.hidden, np.float32)] * twin.carried
    for invocation, arrays in enumerate(zip(*inputs, strict=True)):
        feed = map(np.reshape, [*arrays, *state], shapes)
        outputs = evaluator.run(None, dict(zip(evaluator.input_names, feed, strict=True)))
        state = outputs[len(expected) :]
        for output, reference in zip(outputs, expected, strict=False):
            np.testing.assert_allclose(output.ravel(), reference[invocation].ravel(), atol=1e-5)


def test_wrapped_emx_code_carries_state_and_a_build_that_drops_it_is_refused(tmp_path):
    pytest.importorskip("emx_onnx_cgen", reason="needs the bench extra")
    case = prepare_case(MODELS["kws_lstm_f32"], tmp_path)
    outputs = list(run_archive(emx.build_archives(case)[0], case.inputs).outputs.values())
    assert case.accepts(outputs)

    (x,) = case.inputs.values()
    stateless = np.concatenate([litert.run(case.model, [row[None]])[0] for row in x])
    assert not case.accepts([stateless])
