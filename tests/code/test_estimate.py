"""One tree, printed and costed. The expected counts are worked out by hand."""

import pytest

from tvm_rnn.code import estimate
from tvm_rnn.code import statements as st
from tvm_rnn.code.estimate import Estimator
from tvm_rnn.code.expressions import Call, Element, Expr, Kind, Variable
from tvm_rnn.code.foreign import plugin_function, with_marked_loops
from tvm_rnn.code.printer import NO_UNROLL, print_function
from tvm_rnn.targets.cpus import ANY_CPU
from tvm_rnn.targets.prices import Price

number = Expr.number
X, COUNT, T = Variable("x"), Variable("count"), Variable("t")
X_I = Element(X, Variable("i"), kind=Kind.FLOAT)
SQUARE = st.Function(
    "square",
    [st.Parameter("float *", "x"), st.Parameter("int32_t", "count")],
    [st.Loop("i", COUNT, [st.Assign(X_I, X_I * X_I)], unroll=2)],
    local_bytes=24,
)
IS_EVEN = T.infix("%", number(2)).infix("==", number(0))
STEP = st.If(IS_EVEN, 3 / 5, [st.Evaluate(Call("square", [X, number(10)]))])
STEPS = st.Loop("t", number(5), [STEP, st.Loop("i", number(7), [st.Assign(X_I, -X_I)])])
ENTRY = st.Function("entry", [st.Parameter("float *", "x")], [STEPS])


@pytest.fixture
def estimator(monkeypatch):
    free = ("function", "parameter", "argument", "call", "branch", "access", "float add")
    prices = dict.fromkeys(free, Price(0, 0, 0)) | {"loop": Price(1, 100, 8)}
    monkeypatch.setattr(
        estimate, "prices_of", lambda _: prices | {"float multiply": Price(3, 4, 0)}
    )
    return Estimator([SQUARE, ENTRY], ANY_CPU)


def test_runs_are_counted_through_loops_branches_and_calls(estimator):
    runs = estimator.executed(ENTRY.body)
    assert (runs["call"], runs["float multiply"], runs["float add"]) == (3, 3 * 10, 5 * 7)
    assert runs["access"] == 3 * 3 * 10 + 2 * 5 * 7
    assert estimator.cost(ENTRY.body) == pytest.approx(3 * 30 + (5 + 3 * 5 + 5 * 7))


def test_bytes_of_functions_and_loops_and_the_stack(estimator):
    assert estimator.function_bytes("square") == 100 + 2 * 4
    assert estimator.function_bytes("entry") == 200
    assert estimator.loop_bytes(STEPS) == 200 + 108
    assert estimator.loop_bytes(STEPS.body[1]) == 100
    assert estimator.stack_bytes("entry") == 16 + 8 + 24


def test_the_same_tree_is_printed():
    assert print_function(ENTRY, "").splitlines() == [
        "RNN_KERNEL void entry(float *x) {",
        "    RNN_NO_UNROLL for (int32_t t = 0; t < 5; t++) {",
        "        if (t % 2 == 0) {",
        "            square(x, 10);",
        "        }",
        "        for (int32_t i = 0; i < 7; i++) {",
        "            x[i] = -(x[i]);",
        "        }",
        "    }",
        "}",
    ]
    assert print_function(ENTRY, NO_UNROLL).count(NO_UNROLL) == 2
    assert NO_UNROLL not in print_function(SQUARE, NO_UNROLL)  # Clang refuses a second pragma


FOREIGN = """
    static const int16_t table[10] = {1};
    float sums[6];
    for (int32_t row = 0; row < 9; row++) {
        for (int32_t i = 0; i < 9; i++) x[i] = expf(x[i] * 2); /* y[0] / 3 */
    }
    RNN_UNROLL(2)
    for (int32_t k = 0; k < 9; k++) y[k] = 0;
"""


def test_a_plugin_is_sized_from_its_words_however_they_are_spaced():
    spaced, dense = (plugin_function("f", c, 81) for c in (FOREIGN, FOREIGN.replace(" * ", "*")))
    assert spaced.body == dense.body
    assert (spaced.tables[0].nbytes, spaced.local_bytes) == (20, 24)
    linked = Estimator([spaced], ANY_CPU).reached(["f"])
    assert {"expf", "float multiply"} <= linked
    assert "float divide" not in linked


@pytest.mark.parametrize(("inner_loop", "rolled"), [("", ["row"]), (NO_UNROLL, ["row", "i"])])
def test_which_foreign_loops_are_left_rolled(inner_loop, rolled):
    lines = with_marked_loops(FOREIGN, inner_loop).splitlines()
    assert [line.split()[3] for line in lines if NO_UNROLL in line] == rolled
