"""The archive's layout, and the C API as an application uses it."""

import subprocess
import sys
import tarfile

import numpy as np
import pytest

from model_generators.tflite.builder import Graph, Tensor
from model_generators.tflite.models import recurrent_model
from tests.support import oracles
from tests.support.harness import STRICT, call, check, compile_to, needs_arm, run_c

PRELUDE = """
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "tvmgen_default.h"
static int8_t x[TVMGEN_DEFAULT_X_SIZE], y[TVMGEN_DEFAULT_Y_SIZE];
static struct tvmgen_default_inputs in = {x};
static struct tvmgen_default_outputs out = {y};
"""
MODEL = recurrent_model("lstm", "fused", "int8", inputs=5, hidden=7, steps=4, head=3)


@pytest.fixture
def lstm(tmp_path):
    return compile_to(tmp_path, MODEL, state="carry")


def test_layout_and_metadata(lstm):
    with tarfile.open(lstm.archive) as tar:
        names = tar.getnames()
    assert {
        "./metadata.json",
        "./codegen/host/src/default_lib0.c",
        "./codegen/host/include/tvmgen_default.h",
        "./parameters/default.params",
        "./src/default.relay",
    } <= set(names)
    (x,), _ = oracles.signature(MODEL)
    assert lstm.metadata["inputs"] == [
        {
            "name": "x",
            "c_name": "x",
            "shape": [1, 4, 5],
            "dtype": "int8",
            "size": 20,
            "scale": x.scale,
            "zero_point": x.zero_point,
        }
    ]
    (main,) = lstm.metadata["memory"]["functions"]["main"]
    assert (main["io_size_bytes"], main["outputs"]) == (23, {"y": {"size": 3, "dtype": "int8"}})
    assert (lstm.metadata["executors"], lstm.metadata["style"]) == (["aot"], "full-model")
    assert lstm.report.macs == 4 * 4 * 7 * (5 + 7) + 3 * 7


def test_the_same_input_gives_the_same_bytes(tmp_path):
    (tmp_path / "m.tflite").write_bytes(recurrent_model("gru", dtype="int8", hidden=(5, 6), head=3))
    for seed in "12":
        command = [
            "env",
            "SOURCE_DATE_EPOCH=1000",
            f"PYTHONHASHSEED={seed}",
            sys.executable,
            "-m",
            "tvm_rnn",
        ]
        call([*command, "compile", tmp_path / "m.tflite", "-o", tmp_path / seed])
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_instances_keep_separate_state_and_reset_restores_it(lstm):
    main = """
    static void show(void) { fwrite(y, sizeof y, 1, stdout); }
    int main(void) {
        void *a = malloc(TVMGEN_DEFAULT_STATE_BYTES), *b = malloc(TVMGEN_DEFAULT_STATE_BYTES);
        void *workspace = malloc(TVMGEN_DEFAULT_WORKSPACE_BYTES);
        assert(fread(x, sizeof x, 1, stdin));
        tvmgen_default_init_state(a);
        tvmgen_default_init_state(b);
        void *order[] = {a, a, b, a, b};
        for (int i = 0; i < 5; i++) {
            memset(workspace, 37 * i, TVMGEN_DEFAULT_WORKSPACE_BYTES);
            assert(!tvmgen_default_invoke(&in, &out, order[i], workspace));
            show();
        }
        for (int i = 0; i < 3; i++) {
            if (i == 2) tvmgen_default_reset();
            assert(!tvmgen_default_run(&in, &out));
            show();
        }
        free(a), free(b), free(workspace);
    }
    """
    (x,) = oracles.random_inputs(MODEL, 1)
    (runs,) = oracles.tflm(MODEL, [np.repeat(x, 3, 0)])
    assert not np.array_equal(runs[0], runs[1])
    assert run_c(PRELUDE + main, [lstm], x.tobytes()) == runs[[0, 1, 0, 2, 1, 0, 1, 0]].tobytes()


def test_hooks_and_tensor_tables(lstm):
    main = r"""
    void tvmgen_default_layer_begin(int32_t layer) {
        printf("%s:", tvmgen_default_layer_names[layer]);
    }
    void tvmgen_default_layer_end(int32_t layer, const void *output, uint32_t size) {
        assert(output && (layer == 0 || output == y));
        printf("%u ", (unsigned)size);
    }
    int main(void) {
        const struct tvmgen_tensor_info *info = &tvmgen_default_input_info[0];
        const int32_t shape[TVMGEN_DEFAULT_X_RANK] = TVMGEN_DEFAULT_X_SHAPE;
        assert(info->rank == 3 && !memcmp(shape, info->shape, sizeof shape));
        assert(info->scale == TVMGEN_DEFAULT_X_SCALE);
        assert(info->zero_point == TVMGEN_DEFAULT_X_ZERO_POINT);
        printf("%s %s %a ", info->name, info->dtype, info->scale);
        return tvmgen_default_run(&in, &out);
    }
    """
    name, dtype, scale, *hooks = (
        run_c(PRELUDE + main, [lstm], flags=["-DTVMGEN_DEFAULT_LAYER_HOOKS"]).decode().split()
    )
    assert (name, dtype, float.fromhex(scale)) == (
        "x",
        "int8",
        oracles.signature(MODEL)[0][0].scale,
    )
    assert hooks == ["lstm0:7"] * 4 + ["dense0:3"]


def test_two_modules_link_into_one_program(tmp_path, lstm):
    other = compile_to(tmp_path, MODEL, module_name="Wake word")
    main = """
    #include "tvmgen_wake_word.h"
    int main(void) {
        int8_t z[sizeof y];
        struct tvmgen_wake_word_inputs in2 = {x};
        struct tvmgen_wake_word_outputs out2 = {z};
        if (tvmgen_default_run(&in, &out) || tvmgen_wake_word_run(&in2, &out2)) return 1;
        printf("%d", memcmp(y, z, sizeof y));
    }
    """
    assert run_c(PRELUDE + main, [lstm, other]) == b"0"


def test_awkward_names_stay_text(tmp_path):
    names = [
        'a */ "b"\n\\',
        "int",
        "2x",
        "a_b",
        "a-b",
        "A_B",
        "wörter??/",
        "workspace",
        "state",
        "NULL",
        "/*",
    ]
    graph = Graph()
    results = [graph.add("TANH", [Tensor([2], name=n)], Tensor([2], name=n + "!")) for n in names]
    compiled = check(tmp_path, graph.serialise(results))
    main = r"""
    #include <stdio.h>
    #include "tvmgen_default.h"
    int main(void) {
        for (int i = 0; i < TVMGEN_DEFAULT_NUM_INPUTS; i++) {
            printf("%s|", tvmgen_default_input_info[i].name);
        }
    }
    """
    assert run_c(main, [compiled]).decode().split("|")[:-1] == names
    call(
        ["c++", "-Wall", "-Werror", "-fsyntax-only", "-xc++", compiled.include / "tvmgen_default.h"]
    )


@needs_arm
@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_arm_builds_are_clean_and_need_only_string_functions(tmp_path, cpu, dtype):
    model = recurrent_model("lstm", "fused", dtype, hidden=9, head=3, softmax=True)
    compiled, target = compile_to(tmp_path, model, cpu=cpu), tmp_path / "model.o"
    abi = "soft" if cpu == "cortex-m0" else "hard"
    for level in ("-O0", "-Os", "-O2"):
        flags = [
            *STRICT,
            level,
            f"-mcpu={cpu}",
            "-mthumb",
            f"-mfloat-abi={abi}",
            f"-I{compiled.include}",
        ]
        call(["arm-none-eabi-gcc", *flags, "-c", compiled.source, "-o", target])
        needed = call(["arm-none-eabi-nm", "-uj", target]).decode().split()
        assert {name for name in needed if not name.startswith("__")} <= {"memcpy", "memset"}


@needs_arm
def test_building_for_a_lesser_core_says_why_it_fails(tmp_path):
    compiled = compile_to(tmp_path, MODEL, cpu="cortex-m55")
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", f"-I{compiled.include}", "-fsyntax-only"]
    done = subprocess.run([*command, compiled.source], capture_output=True, text=True)
    assert done.returncode and "Made for cortex-m55" in done.stderr


@needs_arm
def test_unused_wrappers_cost_no_ram(tmp_path):
    compiled, program = compile_to(tmp_path, MODEL, cpu="cortex-m4"), tmp_path / "program"
    flags = ["-O2", "-mcpu=cortex-m4", "-ffunction-sections", "-fdata-sections", "-nostartfiles"]

    def ram(entry):
        link = [f"-Wl,--gc-sections,--entry=tvmgen_default_{entry}", f"-I{compiled.include}"]
        call(["arm-none-eabi-gcc", *flags, *link, compiled.source, "-o", program])
        return sum(map(int, call(["arm-none-eabi-size", program]).splitlines()[1].split()[1:3]))

    assert ram("invoke") < 4  # the linker pads its empty sections
    assert ram("run") >= compiled.report.workspace_bytes + compiled.report.state_bytes
