"""Models of any size, in both formats, for each way in which one can pass the limits."""

import numpy as np

from model_generators.onnx.net import Net
from model_generators.tflite.builder import Graph, Tensor
from model_generators.tflite.loops import counter, counting_to, like

ROW = (1, 3)
WEIGHTS = np.arange(9, dtype=np.float32).reshape(3, 3) / 16


def _tflite_step(graph, x, operators):
    x = graph.add("FULLY_CONNECTED", [x, WEIGHTS, None], Tensor(ROW))
    for _ in range(operators - 1):
        x = graph.add("TANH", [x], Tensor(ROW))
    return x


def _onnx_step(net, x, operators):
    x = net.MatMul(x, WEIGHTS.T)
    for _ in range(operators - 1):
        x = net.Tanh(x)
    return x


def _while(graph, initial, condition, body):
    outputs = [like(tensor) for tensor in body.inputs]
    return graph.add(
        "WHILE", initial, outputs, cond_subgraph_index=condition, body_subgraph_index=body
    )


def tflite_loops(*trips, operators=1, in_a_row=1):
    """Nested loops, the outermost first."""

    def add_loop(graph, x, trips):
        if not trips:
            return _tflite_step(graph, x, operators)
        body, inputs = Graph(), [counter(), Tensor(ROW)]
        outputs = [body.add("ADD", [inputs[0], 1], counter()), add_loop(body, inputs[1], trips[1:])]
        return _while(graph, [0, x], counting_to(trips[0], inputs), body.subgraph(outputs, inputs))[
            1
        ]

    graph, x = Graph(), Tensor(ROW)
    for _ in range(in_a_row):
        x = add_loop(graph, x, trips)
    return graph.serialise(x)


def onnx_body(net, *shapes):
    body = Net(outer=net)
    body.input((), "int64")
    return body, body.input((), "bool"), *map(body.input, shapes)


def onnx_loops(*trips, operators=1, in_a_row=1):
    def add_loop(net, x, trips):
        if not trips:
            return _onnx_step(net, x, operators)
        body, going, state = onnx_body(net, ROW)
        body.output(body.Identity(going), dtype="bool")
        body.output(add_loop(body, state, trips[1:]))
        return net.Loop(trips[0], True, x, body=body.graph())

    net = Net()
    x = net.input(ROW)
    for _ in range(in_a_row):
        x = add_loop(net, x, trips)
    net.output(x)
    return net.content()


def tflite_counting_in_a_variable(trips, operators=2):
    def handle(graph):
        return graph.add("VAR_HANDLE", [], Tensor([], "resource"), shared_name="count")

    def count(graph):
        return graph.add("READ_VARIABLE", [handle(graph)], counter())

    graph, test, body, state = Graph(), Graph(), Graph(), Tensor(ROW)
    graph.add("ASSIGN_VARIABLE", [handle(graph), 0], [])
    going = test.add("LESS", [count(test), trips], Tensor([], "bool"))
    body.add("ASSIGN_VARIABLE", [handle(body), body.add("ADD", [count(body), 1], counter())], [])
    step = body.subgraph(_tflite_step(body, state, operators), [state])
    return graph.serialise(_while(graph, [Tensor(ROW)], test.subgraph(going, [like(state)]), step))


def tflite_counting_in_a_shape(trips, operators=2):
    """The loop collects its results until it has enough."""
    graph, test, body = Graph(), Graph(), Graph()
    x, inputs, tested = Tensor(ROW), *([Tensor(ROW), Tensor([-1, 3])] for _ in range(2))
    shape = test.add("SHAPE", [tested[1]], Tensor([2], "int32"), out_type="int32")
    length = test.add("GATHER", [shape, 0], counter())
    going = test.add("LESS_EQUAL", [length, trips], Tensor([], "bool"))
    state = _tflite_step(body, inputs[0], operators)
    rows = body.add("CONCATENATION", [inputs[1], state], Tensor([-1, 3]), axis=0)
    step = body.subgraph([state, rows], inputs)
    return graph.serialise(_while(graph, [x, x], test.subgraph(going, tested), step)[0])


def onnx_counting_in_a_shape(trips, operators=2):
    net = Net()
    x = net.input(ROW)
    body, _, state, rows = onnx_body(net, ROW, ROW)
    state = _onnx_step(body, state, operators)
    rows = body.Concat(rows, state, axis=0)
    body.output(body.LessOrEqual(body.Gather(body.Shape(rows), 0), trips), dtype="bool")
    body.output(state, rows)
    net.output(net.Loop(None, True, x, x, body=body.graph(), outputs=2)[0])
    return net.content()


def onnx_cell_with_context(steps):
    """No matrix touches its state, and every step reads and transforms one other input."""
    net = Net()
    x, context = net.input((steps, *ROW)), net.input(ROW)
    body = Net(outer=net)
    state, row = body.input(ROW), body.input(ROW)
    kept = body.Mul(state, body.Sigmoid(body.Tanh(context)))
    body.output(body.Tanh(body.Add(kept, row)))
    net.output(net.Scan(net.input(ROW), x, body=body.graph(), num_scan_inputs=1))
    return net.content()


def _unrelated(count, kinds):
    """The kind of each operator, with random weights for it."""
    rng = np.random.default_rng(0)
    for kind in rng.choice(kinds, count):
        yield kind, rng.random((3, 3), np.float32)


def tflite_unrelated(count, kinds=("tanh", "add", "skip", "dense")):
    graph, values = Graph(), [Tensor(ROW)]
    for kind, weights in _unrelated(count, kinds):
        name, *operands = {
            "tanh": ["TANH"],
            "add": ["ADD", weights[0]],
            "skip": ["MUL", values[len(values) // 2]],
            "dense": ["FULLY_CONNECTED", weights, None],
        }[kind]
        values.append(graph.add(name, [values[-1], *operands], Tensor(ROW)))
    return graph.serialise(values[-1])


def onnx_unrelated(count, kinds=("tanh", "add", "skip", "dense")):
    net = Net()
    values = [net.input(ROW)]
    for kind, weights in _unrelated(count, kinds):
        name, *operands = {
            "tanh": ["Tanh"],
            "add": ["Add", weights[0]],
            "skip": ["Mul", values[len(values) // 2]],
            "dense": ["MatMul", weights],
        }[kind]
        values.append(getattr(net, name)(values[-1], *operands))
    net.output(values[-1])
    return net.content()
