"""The cycles that small trees wait for a flash. The expected counts are worked out by hand."""

from dataclasses import replace

import pytest

from tvm_rnn.code import estimate
from tvm_rnn.code import statements as st
from tvm_rnn.code.estimate import Estimator
from tvm_rnn.code.expressions import Address, Affine, Call, Element, Expr, Variable
from tvm_rnn.code.flash_reads import Constant, FlashReads
from tvm_rnn.code.stalls import StallEstimator
from tvm_rnn.targets.cpus import ANY_CPU
from tvm_rnn.targets.flash import FlashTiming
from tvm_rnn.targets.prices import Price

FLASH = FlashTiming(
    wait_states=4, row_bytes=8, line_bytes=32, code_cache_bytes=1024, data_cache_bytes=256
)
CONSTANTS = {"weights": Constant(4000, 2), "small": Constant(16, 4)}
WEIGHTS, UNIT, number = Variable("weights"), Variable("i"), Expr.number
KERNEL = st.Function("kernel", [st.Parameter("", "w")], [], text=str, is_assembly=True)


@pytest.fixture(autouse=True)
def prices(monkeypatch):
    free = dict.fromkeys(("loop", "argument", "call", "access", "function"), Price(0, 0, 0))
    monkeypatch.setattr(estimate, "prices_of", lambda _: free | {"word": Price(1, 4, 0)})


def stalls(block, flash=FLASH, kernel=KERNEL, **options):
    estimator = Estimator([kernel, st.Function("entry", [], block, text=str)], ANY_CPU)
    reads = FlashReads(estimator, CONSTANTS, flash, **options)
    return StallEstimator(estimator, reads, flash).stalls(block)


def loop(trips, *body, counter="t"):
    return st.Loop(counter, number(trips), body)


def call(array, offset=0, *terms):
    return st.Evaluate(Call("kernel", [Address(array, Affine(offset, terms))]))


def test_weights_wait_once_for_each_row_on_every_step():
    steps = [loop(7, call(WEIGHTS), call(WEIGHTS, 3000))]
    assert stalls(steps).data == 7 * 8000 / 8 * 4
    assert stalls(steps, weights_in_ram=True).data == 0
    assert stalls([loop(10, call(WEIGHTS, 0, (Variable("t"), 400)))]).data == 8000 / 8 * 4


def test_what_fits_the_data_cache_waits_only_once():
    assert stalls([loop(7, call(Variable("small")))]).data == 64 / 8 * 4
    assert stalls([loop(7, call(Variable("arena")))]).data == 0


@pytest.mark.parametrize(("streams", "misses"), [(8, 1 + 99 / 4), (9, 100)])
def test_more_streams_than_lines_miss_on_every_load(streams, misses):
    loads = [Element(WEIGHTS, Affine(100 * k, [(UNIT, 1)])) for k in range(streams)]
    block = [loop(100, *(st.Let("int", "x", x) for x in loads), counter="i")]
    assert stalls(block).data == streams * misses * 4


@pytest.mark.parametrize(("words", "cold_trips"), [(240, 1), (280, 50)])
def test_a_loop_beyond_the_cache_is_read_on_every_trip(words, cold_trips):
    kernel = replace(KERNEL, body=[loop(50, st.Part("word", words))])
    block = [call(Variable("arena"))]
    # Two words take two cycles, and their row five.
    assert stalls(block, kernel=kernel).code == pytest.approx(cold_trips * words * 1.5, rel=0.05)
    found = stalls(block, replace(FLASH, prefetch=False), kernel)
    assert found.code == pytest.approx(cold_trips * words * 2, rel=0.05)


def test_a_kernel_starts_cold_on_each_step_that_the_cache_cannot_hold():
    kernel = replace(KERNEL, body=[loop(50, st.Part("word", 200))])
    alone, beside = ([loop(30, call(Variable("arena")), st.Part("word", n))] for n in (0, 200))
    assert stalls(alone, kernel=kernel).code == pytest.approx(300, rel=0.05)
    assert stalls(beside, kernel=kernel).code == pytest.approx(30 * 600, rel=0.05)
