"""BYOC's `RunCodegen` gives C for each whole layer, which is built and run here."""

import re

import numpy as np
import pytest
from tvm import relax

import tvm_rnn
from model_generators.tflite.models import recurrent_model
from tests.relax.test_modules import Numpy, cell_module, keras_gru, lstm, rnn, shapes_of, unroll
from tests.support import oracles
from tests.support.harness import SANITISE, STRICT, assert_same, call


def generated_c(mod, **options):
    """What `RunCodegen` makes of a partitioned module, and the C of each offloaded function."""
    generated = relax.transform.RunCodegen({"rnn_mcu": options})(mod)
    sources = [external.inspect_source() for external in generated.attrs["external_mods"]]
    return generated, {re.search(r"tvmgen_(\w+)_run\(", text)[1]: text for text in sources}


def run_offloaded(directory, mod, name, source, arguments):
    """Build the C of one function, and call it with buffers of that function's own types."""
    function = mod[name]
    results = getattr(function.ret_ty, "fields", [function.ret_ty])
    shapes = [[int(length) for length in result.shape.values] for result in results]
    record = np.dtype([(f"y{k}", str(y.dtype), shapes[k]) for k, y in enumerate(results)])
    ins, outs = [f"x{k}" for k in range(len(arguments))], record.names
    sizes = [x.nbytes for x in arguments] + [record[y].itemsize for y in outs]
    buffers = zip([*ins, *outs], sizes, strict=True)
    (directory / "main.c").write_text(f"""{source}
        #include <stdio.h>
        {" ".join(f"static _Alignas(8) char {x}[{size}];" for x, size in buffers)}
        int main(void) {{
            struct tvmgen_{name}_inputs in = {{{", ".join(f"(void *){x}" for x in ins)}}};
            struct tvmgen_{name}_outputs out = {{{", ".join(f"(void *){y}" for y in outs)}}};
            if ({" || ".join(f"!fread({x}, sizeof {x}, 1, stdin)" for x in ins)}) return 1;
            if (tvmgen_{name}_run(&in, &out)) return 1;
            {" ".join(f"fwrite({y}, sizeof {y}, 1, stdout);" for y in outs)}
            return 0;
        }}
    """)
    call(["cc", *STRICT, *SANITISE, directory / "main.c", "-lm", "-o", directory / "main"])
    printed = call([directory / "main"], b"".join(x.tobytes() for x in arguments))
    return [np.frombuffer(printed, record)[0][y] for y in outs]


@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("cell", [keras_gru, lstm, rnn])
def test_run_codegen_gives_c_for_a_whole_layer(tmp_path, cell, steps):
    partitioned = tvm_rnn.partition_for_rnn_mcu(cell_module(cell, steps))
    generated, sources = generated_c(partitioned, mcpu="cortex-m4")
    ((name, source),) = sources.items()
    assert "dsp.float32" in source
    assert not re.search(r"rnn\.(scan|dense|tanh)", generated.script())

    rng = np.random.default_rng(1)
    x, *states = (rng.standard_normal(shape, "float32") for shape in shapes_of(cell, steps))
    given = {"view": x, **{f"x{k}": value for k, value in enumerate([x, *states])}}
    arguments = [given[param.name] for param in partitioned[name].params]
    got = run_offloaded(tmp_path, partitioned, name, source, arguments)
    expected = unroll(Numpy, cell, x, states, steps)
    assert_same(got[: len(expected)], expected)


def test_run_codegen_gives_each_integer_layer_of_a_file_to_the_bit(tmp_path):
    model = recurrent_model("gru", dtype="int8", hidden=(9, 6), steps=5, sequences=True)
    (tmp_path / "m.tflite").write_bytes(model)
    partitioned = tvm_rnn.partition_for_rnn_mcu(tvm_rnn.import_model(tmp_path / "m.tflite"))
    _, sources = generated_c(partitioned)
    assert len(sources) == 2
    (x,) = oracles.random_inputs(model)
    sequence = x[0]
    for name in sorted(sources):
        *_, sequence = run_offloaded(tmp_path, partitioned, name, sources[name], [sequence])
    np.testing.assert_array_equal(sequence.swapaxes(0, 1), oracles.tflm(model, [x[:1]])[0][0])
