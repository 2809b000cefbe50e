"""Small models with explicit state, and ways to play a recording through them."""

import numpy as np
import onnxruntime

from model_generators.onnx.net import Net
from tests.support.harness import run_c


def frames(shape, count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, *shape)).astype(np.float32)


def named_outputs(net, **outputs):
    """Give the net these outputs, under these names."""
    for name, value in outputs.items():
        net.Identity(value)
        net.nodes[-1].output[0] = name
        net.output(name)
    return net


def gru(net, x, h, width, hidden):
    weights = net.random(1, 3 * hidden, width), net.random(1, 3 * hidden, hidden, scale=0.3)
    return net.GRU(x, *weights, net.random(1, 6 * hidden), "", h, hidden_size=hidden, outputs=2)[1]


def step_lstm(names=("x", "h", "c", "y", "hn", "cn"), forget_bias=0.0, gain=1.0):
    """One step of an LSTM of 4 inputs and 12 units, and a head. A large bias makes it slow."""
    net = Net()
    x, h, c = (net.input((1, 1, n), name=name) for n, name in zip((4, 12, 12), names, strict=False))
    bias = net.random(2, 4, 12, scale=0.1)
    bias[0, 2] += forget_bias  # the order is input, output, forget, cell
    bias[0, 0] -= forget_bias
    weights = net.random(1, 48, 4), net.random(1, 48, 12, scale=0.2), bias.reshape(1, -1)
    _, hn, cn = net.LSTM(x, *weights, "", h, c, hidden_size=12, outputs=3)
    y = net.MatMul(hn, gain * net.random(12, 3))
    return named_outputs(net, **dict(zip(names[3:], (y, hn, cn), strict=True)))


def play(net, given, pairs):
    """ONNX Runtime's outputs, with `pairs` of input and output positions fed back from zero."""
    session, names = onnxruntime.InferenceSession(net.content()), list(net.feeds)
    state, rows = {names[i]: np.zeros_like(net.feeds[names[i]][0]) for i in pairs}, []
    for row in zip(*given.values(), strict=True):
        rows.append(session.run(None, dict(zip(given, row, strict=True)) | state))
        state = {names[i]: rows[-1][o].reshape(state[names[i]].shape) for i, o in pairs.items()}
    return [np.stack(column) for column in zip(*rows, strict=True)]


def play_in_place(compiled, signals):
    """Under the sanitisers, as firmware would: one buffer for each pair that the header lists."""
    ins, outs = compiled.metadata["inputs"], compiled.metadata["outputs"]
    main = f"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "tvmgen_default.h"
        int main(void) {{
            static void *in[{len(ins)}], *out[{len(outs)}];
            int is_state[{len(ins)}] = {{0}};
            for (int i = 0; i < {len(ins)}; i++) {{
                in[i] = calloc(tvmgen_default_input_info[i].size, 1);
            }}
            for (int k = 0; k != TVMGEN_DEFAULT_NUM_STATE_PAIRS; k++) {{
                out[tvmgen_default_state_pairs[k].output] = in[tvmgen_default_state_pairs[k].input];
                is_state[tvmgen_default_state_pairs[k].input] = 1;
            }}
            for (int o = 0; o < {len(outs)}; o++) {{
                if (!out[o]) out[o] = malloc(tvmgen_default_output_info[o].size);
            }}
            struct tvmgen_default_inputs inputs;
            struct tvmgen_default_outputs outputs;
            memcpy(&inputs, in, sizeof in);
            memcpy(&outputs, out, sizeof out);
            for (;;) {{
                for (int i = 0; i < {len(ins)}; i++) {{
                    const size_t size = tvmgen_default_input_info[i].size;
                    if (!is_state[i] && !fread(in[i], size, 1, stdin)) return 0;
                }}
                if (tvmgen_default_run(&inputs, &outputs)) return 1;
                for (int o = 0; o < {len(outs)}; o++) {{
                    fwrite(out[o], tvmgen_default_output_info[o].size, 1, stdout);
                }}
            }}
        }}
    """
    feed = b"".join(x.tobytes() for row in zip(*signals, strict=True) for x in row)
    record = np.dtype([(f"y{i}", p["dtype"], tuple(p["shape"])) for i, p in enumerate(outs)])
    rows = np.frombuffer(run_c(main, [compiled], feed), record)
    return [rows[name] for name in record.names]
