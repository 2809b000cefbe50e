"""One recurrent layer in each of the forms that exporters write."""

import numpy as np

from model_generators.onnx.net import Net

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
FORMS = ("fused", "unrolled", "loop", "scan")


def _step(net, cell, weights, x, states, scripted=False):
    """As PyTorch's cells are exported."""
    w, r, w_bias, r_bias = weights
    h = states[0]
    fed, fed_back = net.Gemm(x, w, w_bias, transB=1), net.Gemm(h, r, r_bias, transB=1)
    if cell == "rnn":
        return [net.Tanh(net.Add(fed, fed_back))]
    if cell == "lstm":
        i, o, f, g = net.Split(net.Add(fed, fed_back), axis=1, num_outputs=4, outputs=4)
        c = net.Add(net.Mul(net.Sigmoid(f), states[1]), net.Mul(net.Sigmoid(i), net.Tanh(g)))
        return [net.Mul(net.Sigmoid(o), net.Tanh(c)), c]
    xs, hs = (net.Split(each, axis=1, num_outputs=3, outputs=3) for each in (fed, fed_back))
    z, reset = (net.Sigmoid(net.Add(xs[k], hs[k])) for k in (0, 1))
    n = net.Tanh(net.Add(xs[2], net.Mul(reset, hs[2])))
    if scripted:
        return [net.Add(net.Mul(net.Add(net.Neg(z), 1.0), n), net.Mul(z, h))]
    return [net.Add(net.Mul(net.Sub(h, n), z), n)]


def layer(
    cell,
    form,
    *,
    steps=5,
    batch=1,
    width=3,
    hidden=7,
    state="input",
    reverse=False,
    seed=0,
    scale=0.5,
):
    """Gives the sequence and the final states. `state` is "input", "constant" or "zero"."""
    net = Net(seed)
    rows, count = GATES[cell] * hidden, 2 if cell == "lstm" else 1
    arrays = [net.random(rows, *more, scale=scale) for more in ([width], [hidden], [], [])]
    x = net.input((steps, batch, width), name="x")
    states = [
        net.input((batch, hidden))
        if state == "input"
        else net.constant(net.random(batch, hidden) * (state == "constant"))
        for _ in range(count)
    ]
    if form == "fused":
        y, *states = getattr(net, cell.upper())(
            *(x, arrays[0][None], arrays[1][None], np.concatenate(arrays[2:])[None], None),
            *(net.Unsqueeze(each, [0]) for each in states),
            hidden_size=hidden,
            direction="reverse" if reverse else "forward",
            linear_before_reset=1 if cell == "gru" else None,
            outputs=1 + count,
        )
        net.output(net.Squeeze(y, [1]), *(net.Squeeze(each, [0]) for each in states))
        return net

    weights = [net.constant(array) for array in arrays]
    if form == "unrolled":
        ys = {}
        for t in range(steps)[:: -1 if reverse else 1]:
            states = _step(net, cell, weights, net.Gather(x, t), states)
            ys[t] = net.Unsqueeze(states[0], [0])
        net.output(net.Concat(*(ys[t] for t in range(steps)), axis=0), *states)
        return net

    body = Net(outer=net)
    if form == "loop":
        t, going = body.input((), "int64"), body.input((), "bool")
        body.output(body.Identity(going), dtype="bool")
    current = [body.input((batch, hidden)) for _ in states]
    if form == "loop":
        row = body.Gather(x, body.Sub(steps - 1, t) if reverse else t)
    else:
        row = body.input((batch, width))
    updates = _step(body, cell, weights, row, current, scripted=form == "loop")
    body.output(*updates, body.Identity(updates[0]))
    if form == "loop":
        trips = net.Gather(net.Shape(x), 0)
        *states, y = net.Loop(trips, True, *states, body=body.graph(), outputs=count + 1)
        y = net.Slice(y, [-1], [-steps - 1], [0], [-1]) if reverse else y
    else:
        order = {f"scan_{side}_directions": [int(reverse)] for side in ("input", "output")}
        *states, y = net.Scan(
            *states, x, body=body.graph(), num_scan_inputs=1, outputs=count + 1, **order
        )
    net.output(y, *states)
    return net
