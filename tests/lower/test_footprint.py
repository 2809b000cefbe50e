"""The estimate of flash and RAM, against what the linker and the board report."""

import re
import shutil

import pytest

from model_generators.tflite.models import recurrent_model
from tvm_rnn import compile_model, run_archive
from tvm_rnn.lower.emit.c_outline import read_outline
from tvm_rnn.lower.emit.module import Sources
from tvm_rnn.lower.emit.unrolling import count_unrollable, limit_unrolling


@pytest.mark.skipif(
    not all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm"))),
    reason="needs the Arm toolchain and QEMU",
)
@pytest.mark.parametrize(
    ("board", "dtype"), [("microbit", "float32"), ("mps2-an386", "int8"), ("mps3-an547", "int8")]
)
def test_the_estimate_is_close(tmp_path, board, dtype):
    model, archive = tmp_path / "m.tflite", tmp_path / "m.tar"
    model.write_bytes(recurrent_model("lstm", "fused", dtype, inputs=9, hidden=40, steps=4, head=3))
    estimate = compile_model(model, archive, board=board).footprint
    linked = run_archive(archive, board=board, time=True).memory
    assert estimate.flash == pytest.approx(linked.flash, rel=0.1)
    assert estimate.ram == pytest.approx(linked.ram, abs=8)
    assert estimate.stack == pytest.approx(linked.stack, abs=256)
    assert 4 * 40 * 49 < estimate.layers[0].flash < estimate.flash


def test_reading_c():
    source = """
    static const struct t { int8_t a[3]; int32_t b; int16_t c; } steps[5] = {{.a = {1, 2, 3}}};
    static const int16_t table[2 * 4] = {1, 2}; /* { */
    static const double unsized[] = {
        1.5, -2.0, 3.0,
    };
    #if RNN_NATIVE
    static inline int native(void) { return '}'; }
    #elif defined(OTHER)
    int other(void) { return 1; }
    #else
    int plain(void) { return 2; }
    #endif
    """
    outline = read_outline(source, is_native=True)
    assert outline.tables == {"steps": 60, "table": 16, "unsized": 24}
    assert (list(outline.inlined), outline.functions) == (["native"], {})
    assert list(read_outline(source, is_native=False).functions) == ["plain"]


def test_which_loops_are_left_rolled():
    source = """
    for (int32_t row = 0; row < 9; row++) {
        RNN_STRIDED_LOOP for (int32_t i = 0; i < 9; i++) {
            for (int32_t lane = 0; lane < RNN_LANES; lane++) x[lane] = 0;
        }
    }
    RNN_UNROLL(2)
    RNN_STRIDED_LOOP
    for (int32_t k = 0; k < 9; k++) y[k] = 0;
    """

    def rolled(allow_innermost):
        sources = limit_unrolling(Sources({}, {"m.c": source}, 0), allow_innermost=allow_innermost)
        text = sources.as_one_file()
        return re.findall(r"RNN_NO_UNROLL .*?int32_t (\w+)", text), count_unrollable(text)

    assert rolled(allow_innermost=True) == (["row"], 1)
    assert rolled(allow_innermost=False) == (["row", "i"], 0)
