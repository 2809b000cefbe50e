"""The generated models mean what they claim to, by the word of the reference runtimes."""

import numpy as np
import pytest

from model_generators.tflite.builder import Tensor, constant, single_operator
from model_generators.tflite.models import recurrent_model
from tests.support.oracles import litert, random_inputs, signature, tflm

FORMS = [
    {"cell": "gru"},
    {"cell": "gru", "keras": 3, "batch": 2, "sequences": True, "head": 3},
    {"cell": "gru", "keras": 3, "reset_after": False, "reverse": True},
    {"cell": "gru", "bias": False, "per_channel": False, "head": 4, "softmax": True},
    {"cell": "gru", "initial_state": True, "return_state": True, "head": 2},
    {"cell": "gru", "form": "cell", "hidden": (6, 3)},
    {"cell": "lstm", "hidden": (9, 4), "shuffle": True},
    {"cell": "lstm", "float_split": True},
    {"cell": "lstm", "steps": 1, "hidden": 1},
    {"cell": "lstm", "form": "cell", "head": 3},
    {"cell": "lstm", "form": "fused", "hidden": (9, 4), "batch": 2, "head": 3},
    {"cell": "lstm", "form": "fused", "time_major": True, "batch": 3, "sequences": True},
    {"cell": "lstm", "form": "fused", "cell_clip": 0.4, "reverse": True},
    {"cell": "rnn", "sequences": True, "time_major": True},
    {"cell": "rnn", "activation": "relu"},
    {"cell": "rnn", "form": "cell"},
]
each_form = pytest.mark.parametrize(
    "form", FORMS, ids=lambda form: "-".join(f"{key}={value}" for key, value in form.items())
)


def real_values(arrays, tensors):
    return [
        (array.astype("float32") - tensor.zero_point) * np.float32(tensor.scale)
        for array, tensor in zip(arrays, tensors, strict=True)
    ]


@each_form
def test_runtimes_agree_on_float_models(form):
    model = recurrent_model(**form)
    inputs = random_inputs(model)
    for ours, theirs in zip(tflm(model, inputs), litert(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@each_form
@pytest.mark.parametrize(("dtype", "tolerance"), [("int8", 0.03), ("int16x8", 0.015)])
def test_integer_models_track_their_float_twin(form, dtype, tolerance):
    model = recurrent_model(dtype=dtype, **form)
    input_tensors, output_tensors = signature(model)
    # Halved, since a cell state can be given values beyond those it was calibrated on.
    inputs = [array // 2 for array in random_inputs(model, 8)]
    outputs = real_values(tflm(model, inputs), output_tensors)
    twin = litert(recurrent_model(**form), real_values(inputs, input_tensors))
    for got, expected in zip(outputs, twin, strict=True):
        assert np.ptp(got, axis=0).any()
        assert np.abs(got - expected).mean() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("reset_after", [True, False])
def test_spelling_and_order_do_not_change_the_function(reset_after):
    plain = recurrent_model(reset_after=reset_after)
    other = recurrent_model(reset_after=reset_after, keras=3, shuffle=True)
    inputs = random_inputs(plain)
    assert plain != other
    np.testing.assert_array_equal(litert(plain, inputs), litert(other, inputs))


@pytest.mark.parametrize("cell", ["gru", "lstm", "rnn"])
def test_a_seed_fixes_the_bytes(cell):
    def write(seed):
        return recurrent_model(cell, dtype="int8", shuffle=True, seed=seed)

    assert write(1) == write(1) != write(2)


def test_fused_state_carries_between_invocations():
    model = recurrent_model("lstm", "fused")
    (y,) = litert(model, [np.repeat(x, 2, axis=0) for x in random_inputs(model, 1)])
    assert np.abs(y[0] - y[1]).max() > 1e-3


def test_single_operator_takes_scales_and_options():
    x, y = Tensor([3], "int8", 0.5, 2), Tensor([3], "int8", 0.25, -10)
    model = single_operator("ADD", [x, constant([1, 2, 3], "int8", 1.0)], y, activation="RELU")
    assert tflm(model, [np.int8([[-20, 2, 4]])])[0].tolist() == [[-10, -2, 6]]


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="SOFTMAX has no option 'betta'"):
        single_operator("SOFTMAX", [Tensor([1, 3])], Tensor([1, 3]), betta=1.0)
