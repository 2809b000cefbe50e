"""Models past the limits, indices out of range at run time, and odd names and files."""

import gzip
import io
import json
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import helper

import tvm_rnn
from model_generators.onnx.layers import layer
from model_generators.onnx.net import Net
from model_generators.tflite.builder import Tensor, single_operator
from model_generators.tflite.models import recurrent_model
from tests.frontend.onnx.graphs import check
from tests.fuzz import large_models as large
from tests.fuzz.models.campaign import run_on_extremes
from tests.fuzz.models.values import NAMES
from tests.support import harness
from tests.support.harness import compile_to, run_c
from tests.support.scans import imported_scans
from tvm_rnn import limits
from tvm_rnn.frontend.import_budget import ImportBudget
from tvm_rnn.ir.graph import Value


def refusal(directory, content):
    (directory / "model").write_bytes(content)
    with pytest.raises(tvm_rnn.TvmRnnError) as caught:
        tvm_rnn.import_model(directory / "model")
    return str(caught.value)


@pytest.fixture
def conversions(monkeypatch):
    """The shapes of the results of each operator that is converted."""
    seen, converted = [], ImportBudget.converted

    def record(self, results=()):
        results = list(results)
        seen.append([result.shape for result in results if isinstance(result, Value)])
        converted(self, results)

    monkeypatch.setattr(ImportBudget, "converted", record)
    return seen


both_loops = pytest.mark.parametrize("loops", [large.tflite_loops, large.onnx_loops])
odd_counters = pytest.mark.parametrize(
    "loop",
    [
        large.tflite_counting_in_a_variable,
        large.tflite_counting_in_a_shape,
        large.onnx_counting_in_a_shape,
    ],
)


@both_loops
@pytest.mark.parametrize(
    ("trips", "cause"),
    [((2**31 - 1,), "more than 1,000,000 trips"), ((1,) * 18, "more than 16 levels")],
)
def test_a_loop_is_refused_without_running_it(tmp_path, conversions, loops, trips, cause):
    assert cause in refusal(tmp_path, loops(*trips))
    assert conversions.count([large.ROW]) < 3


@both_loops
def test_counted_loops_are_converted_once(tmp_path, conversions, loops):
    assert imported_scans(tmp_path, loops(50_000, operators=8, in_a_row=4)) == [50_000] * 4
    assert len(conversions) < 400


@both_loops
def test_nested_loops_are_unrolled_within_a_budget(tmp_path, monkeypatch, conversions, loops):
    monkeypatch.setattr(limits, "MAX_UNROLLED", 500)
    assert compile_to(tmp_path, loops(4, 5)).cells == [("custom", 3, 20)]
    message = refusal(tmp_path, loops(150, 150))
    assert "past 500 operators" in message
    assert "loops lie inside each other" in message
    assert len(conversions) < 700


@odd_counters
def test_a_loop_with_no_plain_counter_has_a_budget(tmp_path, monkeypatch, conversions, loop):
    monkeypatch.setattr(limits, "MAX_UNROLLED", 500)
    assert "unrolling it takes the model past 500 operators" in refusal(tmp_path, loop(2**31 - 1))
    assert len(conversions) < 520


@odd_counters
def test_a_loop_with_no_plain_counter_makes_its_trips(tmp_path, loop):
    expected = x = np.float32([[[1, -2, 0.5]]])
    for _ in range(7):
        expected = np.tanh(expected @ large.WEIGHTS.T)
    compiled = compile_to(tmp_path, loop(7))
    harness.assert_same(compiled.run([x]), [expected])


@pytest.mark.parametrize("unrelated", [large.tflite_unrelated, large.onnx_unrelated])
@pytest.mark.parametrize("kinds", [["tanh"], ["dense"], ["skip"], ["tanh", "add", "skip", "dense"]])
def test_operators_that_cannot_roll_are_limited(tmp_path, monkeypatch, unrelated, kinds):
    monkeypatch.setattr(limits, "MAX_SCHEDULED", 100)
    with pytest.raises(tvm_rnn.TvmRnnError, match="100 operators that are not steps"):
        compile_to(tmp_path, unrelated(200, kinds))


@pytest.mark.parametrize(
    "build",
    [
        lambda: recurrent_model("lstm", "unrolled", "int8", steps=80, sequences=True),
        lambda: recurrent_model("gru", "unrolled", steps=80, shuffle=True),
        lambda: recurrent_model("gru", "while", steps=80, sequences=True),
        lambda: layer("lstm", "scan", steps=80, reverse=True).content(),
        lambda: large.onnx_cell_with_context(80),
    ],
)
def test_steps_count_only_once(tmp_path, monkeypatch, build):
    monkeypatch.setattr(limits, "MAX_SCHEDULED", 50)
    (tmp_path / "model").write_bytes(build())
    rolled = tvm_rnn.partition_for_rnn_mcu(tvm_rnn.import_model(tmp_path / "model"))
    assert "steps=80" in rolled.script().replace('"steps": ', "steps=")


def test_too_many_layers_to_roll_stop_the_import(tmp_path):
    net = Net()
    x = net.input(large.ROW)
    for _ in range(2 * limits.MAX_SHARED_MATRICES):
        weights = net.constant(net.random(3, 3))
        x = net.MatMul(net.Tanh(net.MatMul(x, weights)), weights)
    net.output(x)
    assert "128 matrices that unrolled steps share" in refusal(tmp_path, net.content())


def test_a_long_row_of_joins_becomes_one(tmp_path):
    net = Net()
    x = y = net.input(large.ROW)
    for _ in range(250):
        x = net.Neg(x)
        y = net.Concat(y, x, axis=0)
    net.output(y)
    check(tmp_path, net)
    (tmp_path / "joins").write_bytes(net.content())
    assert tvm_rnn.import_model(tmp_path / "joins").script().count("rnn.concat") == 1


def test_scheduling_may_stop_moving_operators_into_loops(tmp_path, monkeypatch):
    monkeypatch.setattr("tvm_rnn.lower.schedule.loops._MAX_REBUILT", 0)
    model = recurrent_model("gru", "unrolled", hidden=(3, 4), sequences=True)
    assert len(harness.check(tmp_path, model).cells) == 2


def test_a_long_loop_collects_its_sequence_in_order(tmp_path):
    model = recurrent_model("rnn", "while", steps=200, inputs=1, hidden=2, sequences=True)
    looped = harness.check(tmp_path, model, tolerance=1e-4)
    assert looped.cells == [("rnn", 2, 200)]
    assert looped.report.workspace_bytes < 200


def test_functions_that_double_or_recur(tmp_path):
    def calling(callees):
        net, opsets = Net(), [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
        net.output(net.f0(net.input((3,)), domain="local"))
        functions = []
        for number, callee in enumerate(callees):
            pairs = zip("xabc", "abcy", strict=True)
            nodes = [helper.make_node(callee, [a], [b], domain="local") for a, b in pairs]
            functions.append(helper.make_function("local", f"f{number}", "x", "y", nodes, opsets))
        return net.model(functions=functions).SerializeToString()

    assert "50,000 operators" in refusal(tmp_path, calling([f"f{k}" for k in range(1, 15)]))
    assert "calls itself" in refusal(tmp_path, calling(["f0"]))


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x: net.Add(x, net.Transpose(x)),
        lambda net, x: net.MatMul(x, net.Transpose(x)),
        lambda net, x: net.Expand(x, [2**16, 2**40]),
        lambda net, x: net.Pad(x, [0, 0, 0, 2**40]),
        lambda net, x: net.Add(x, net.ConstantOfShape([2**20, 2**20])),
        lambda net, x: net.MaxPool(net.Reshape(x, [1, 1, -1]), kernel_shape=[2**15]),
    ],
)
def test_huge_intermediate_tensors(tmp_path, build):
    net = Net()
    net.output(build(net, net.input((1, 1), declared=(2**16, 1))))
    assert "over the limit of 16,777,216 elements" in refusal(tmp_path, net.content())


def test_a_shape_that_doubles_while_the_batch_is_open(tmp_path):
    net = Net()
    shape = net.Shape(net.input((1, 2), declared=("N", 2)))
    for _ in range(40):
        shape = net.Concat(shape, shape, axis=0)
    net.output(shape, dtype="int64")
    assert "over the limit of 16,777,216 elements" in refusal(tmp_path, net.content())


def test_endless_rearranging(tmp_path):
    net = Net()
    x = net.input((2, 3))
    for _ in range(limits.MAX_MOVES + 1):
        x = net.Reshape(net.Transpose(x), [2, 3])
    net.output(x)
    assert "rearrangements in a row" in refusal(tmp_path, net.content())


def test_a_huge_file(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(tvm_rnn.TvmRnnError, match="bytes in its file"):
        tvm_rnn.import_model(tmp_path / "model")


def test_flatbuffer_tables_that_share_their_bytes(tmp_path):
    class Shared:
        """Packed once, however often it is listed."""

        def __init__(self, table):
            self.table, self.offset = table, None

        def Pack(self, builder):
            self.offset = self.offset or self.table.Pack(builder)
            return self.offset

    def packed(change):
        model = schema.ModelT.InitFromPackedBuf(single_operator("TANH", [Tensor([3])], Tensor([3])))
        change(model, model.subgraphs[0])
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def operators(model, graph):
        graph.operators = [Shared(graph.operators[0])] * 1000
        model.subgraphs = [Shared(graph)] * 1000

    def names(model, graph):
        graph.tensors[0].name = "x" * 2**20
        graph.tensors = [Shared(graph.tensors[0])] * 1000

    def buffers(model, graph):
        model.buffers = [Shared(schema.BufferT(data=np.zeros(2**22, np.uint8)))] * 1000
        graph.tensors += [schema.TensorT(shape=[2**20], buffer=k) for k in range(1, 100)]

    assert "50,000 operators" in refusal(tmp_path, packed(operators))
    assert "bytes of names" in refusal(tmp_path, packed(names))
    assert "bytes of constants" in refusal(tmp_path, packed(buffers))


@pytest.mark.parametrize("kind", ["GRU", "ReverseSequence"])
def test_a_length_out_of_range_fails_the_run(tmp_path, kind):
    net = Net()
    x, lengths = net.input((4, 1, 2)), net.input((1,), "int32", values=[[1], [4]])
    weights = net.random(1, 9, 2), net.random(1, 9, 3), None
    if kind == "GRU":
        net.output(net.GRU(x, *weights, lengths, hidden_size=3))
    else:
        net.output(net.ReverseSequence(x, net.Cast(lengths, to=onnx.TensorProto.INT64)))
    main = """
        #include <stdio.h>
        #include "tvmgen_default.h"
        int main(void) {
            int32_t lengths[] = {0, 4, 5, -1, INT32_MAX, INT32_MIN};
            float x[8] = {0}, y[12];
            for (int i = 0; i < 6; i++) {
                struct tvmgen_default_inputs in = {x, &lengths[i]};
                struct tvmgen_default_outputs out = {y};
                printf("%d", tvmgen_default_run(&in, &out) != 0);
            }
        }
    """
    assert run_c(main, [check(tmp_path, net)]) == b"001111"


def test_odd_names_stay_text(tmp_path):
    net = Net()
    names = [*filter(None, NAMES), "invalid~", "invalid^"]
    net.output(net.Sum(*(net.input((2,), name=name) for name in names)))
    content = (
        net.content().replace(b"invalid~", b"invalid\xff").replace(b"invalid^", b"invalid\xfe")
    )
    path = tmp_path / 'a "b" */\n\udcff??/.ONNX'.replace("/", "")
    path.write_bytes(content)
    compiled = compile_to(tmp_path, path)
    expected = [*names[:-2], "invalid\\xff", "invalid\\xfe"]
    assert [port["name"] for port in compiled.metadata["inputs"]] == expected
    assert json.loads((compiled.root / "metadata.json").read_bytes())
    assert run_on_extremes(compiled, np.random.default_rng(0)) == ""


@pytest.mark.parametrize("name", ["1 */ int", "重み\n??/"])
def test_odd_module_names(tmp_path, name):
    check(tmp_path, layer("rnn", "fused", steps=2), module_name=name)


def test_onnx_fields_in_any_order(tmp_path):
    model = layer("rnn", "fused").model()
    model.ClearField("ir_version")
    content = model.SerializeToString() + onnx.ModelProto(ir_version=10).SerializeToString()
    assert compile_to(tmp_path, content).cells == [("rnn", 7, 5)]


def test_a_packed_model_is_named_as_such(tmp_path):
    content, archive = recurrent_model("rnn"), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("model.tflite", content)
    assert "a gzip file. Unpack it" in refusal(tmp_path, gzip.compress(content))
    assert "a zip file. Unpack it" in refusal(tmp_path, archive.getvalue())
