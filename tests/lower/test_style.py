"""The C is written for a reviewer: its arguments, its tables, its copies and its line breaks."""

import re

import pytest

from model_generators.tflite.models import recurrent_model
from tests.support.harness import compile_to
from tvm_rnn.code.c_text import WIDTH, wrapped


@pytest.fixture(params=["float32", "int8", "int16x8"])
def source(request, tmp_path):
    model = recurrent_model("lstm", "unrolled", request.param, hidden=16, steps=5, head=3)
    return compile_to(tmp_path, model, cpu="cortex-m4").source.read_text()


def passes(source):
    found = re.findall(r"(?s)RNN_KERNEL void \w+_pass\d+\((.*?)\) \{(.*?)\n\}", source)
    assert found
    return found


def test_a_function_takes_what_it_reads_before_what_it_writes(source):
    for parameters, _ in passes(source):
        is_written = [not each.strip().startswith("const") for each in parameters.split(",")]
        assert is_written == sorted(is_written)


def test_the_tables_are_not_among_the_code(source):
    assert "RNN_IN_WEIGHTS static const" not in source


def test_no_pass_only_copies(source):
    for _, body in passes(source):
        values = re.findall(r"const rnn_\w+ \w+ =\s+([^;]*);", body)
        assert not all(re.fullmatch(r"rnn_load_\w+\([^()]*\)", value) for value in values)


@pytest.mark.parametrize("cpu", [None, "cortex-m4"])
def test_a_float_head_writes_its_output_itself(tmp_path, cpu):
    model = recurrent_model("gru", "unrolled", "float32", steps=5, head=3)
    source = compile_to(tmp_path, model, cpu=cpu).source.read_text()
    assert re.search(r"matvec_\w+\(dense0_weights, \w+, output0,", source)


@pytest.mark.parametrize("name_length", range(1, 30))
def test_no_line_is_broken_inside_a_declaration(name_length):
    parameters = [f"const int32_t *{'x' * name_length}{k}" for k in range(12)]
    lines = wrapped([f"void f({', '.join(parameters)}) {{"]).split("\n")
    assert len(lines) > 1
    assert all(len(line) <= WIDTH for line in lines)
    assert all(line.endswith(",") for line in lines[:-1])
