"""Rebuild a float model in integers, with a precision for each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from tvm_rnn import ops
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Graph, Layer, Model, Node, Port, Value, constant
from tvm_rnn.ir.operator import IntegerForm
from tvm_rnn.ops import label
from tvm_rnn.ops.linear import Dynamic, Linear
from tvm_rnn.ops.scan import ScanBuilder
from tvm_rnn.passes.quantise.affine import Affine
from tvm_rnn.passes.quantise.calibrate import Calibration
from tvm_rnn.passes.quantise.formats import FLOAT, Format, Kind, Span, Stored
from tvm_rnn.passes.quantise.operators import INTEGER_FORMS, Call, has_integer_form
from tvm_rnn.passes.quantise.tensors import (
    Carried,
    Computed,
    Constant,
    Given,
    Joined,
    Moved,
    Tensor,
)

#: A float tensor of the old graph becomes a `Tensor`, and any other stays a plain value.
New = Tensor | Value
_FLOAT_PRECISIONS = ("hybrid", "float32")
#: Beyond this a value stands for infinity, as in an attention mask, and leaves no steps for others.
_HUGE = 1e8
#: From here down, the 16 bits of a softmax's input have steps of 1/16 or more.
_MIN_SCORE = -1024
#: How many times larger than any result a constant operand may be.
_MAX_UNSEEN = 1e4


@dataclass(frozen=True)
class Plan:
    precisions: Mapping[Layer, str]
    #: The formats of the inputs and outputs that are not to stay float.
    ports: Mapping[Value, Format] = field(default_factory=dict)
    results: Mapping[int, Format] = field(default_factory=dict)


def translate(model: Model, calibration: Calibration, plan: Plan) -> tuple[Model, list[Node]]:
    """The new model, still to be pruned, and the operators that have no integer form."""
    translator = _Translator(calibration, plan)
    return translator.model(model), translator.unconverted


class _Translator:
    def __init__(self, calibration: Calibration, plan: Plan) -> None:
        self._calibration, self._spans, self._plan = calibration, calibration.spans.copy(), plan
        self._new: dict[Value, New] = {}
        self._updates: set[Value] = set()
        self._last_layer: Layer | None = None
        self.unconverted: list[Node] = []

    def model(self, model: Model) -> Model:
        graph, ports, results = model.graph, len(model.inputs), len(model.outputs)
        inputs, input_ports = [], []
        for x, port in zip(graph.inputs, model.inputs, strict=False):
            held = self._plan.ports.get(x, Format(x.dtype))
            inputs.append(Value(x.shape, held.dtype))
            self._new[x] = self._given(x, inputs[-1], f"input {port.name!r}", held)
            input_ports.append(_described(port, held))
        states = list(zip(graph.inputs[ports:], graph.outputs[results:], strict=True))
        copies = [self._carry(current, update) for current, update in states]
        self._nodes(graph)

        outputs, output_ports, initial_state = [], [], []
        for index, (y, port) in enumerate(zip(graph.outputs, model.outputs, strict=False)):
            held = self._plan.results.get(index, Format(y.dtype))
            outputs.append(label(self._at(y, held), self._last_layer))
            output_ports.append(_described(port, held))
        for (_, update), kept, initial in zip(states, copies, model.initial_state, strict=True):
            for copy in kept.values():
                inputs.append(copy.value)
                outputs.append(label(self._at(update, copy.format), self._last_layer))
                initial_state.append(copy.format.encode(initial) if copy.format.bits else initial)
        return replace(
            model,
            graph=Graph(inputs, outputs),
            inputs=input_ports,
            outputs=output_ports,
            initial_state=initial_state,
        )

    def _get(self, old: Value) -> New:
        if old.is_constant and old not in self._new:
            self._new[old] = Constant(old) if old.dtype == FLOAT32 else old
        return self._new[old]

    def _tensor(self, old: Value) -> Tensor:
        new = self._get(old)
        assert isinstance(new, Tensor)
        return new

    def _at(self, old: Value, target: Format = FLOAT) -> Value:
        new = self._get(old)
        return new.at(target) if isinstance(new, Tensor) else new

    def _given(self, old: Value, new: Value, title: str, held: Format = FLOAT) -> New:
        return Given(self._spans[old], title, Stored(new, held)) if old.dtype == FLOAT32 else new

    def _title(self, node: Node) -> str:
        what = "state" if node.outputs[0] in self._updates else node.op.caption
        return f"{what} in {node.layer.name}" if node.layer else what

    def _carried(self, old: Value, span: Span, copies: dict[Kind, Stored], natural: Kind) -> None:
        is_real = old.dtype == FLOAT32
        self._new[old] = Carried(span, copies, natural) if is_real else copies[Kind.FLOAT].value

    def _carry(self, current: Value, update: Value) -> dict[Kind, Stored]:
        """Define a state, with one set of formats for all time."""
        span = self._spans[update] = self._spans[current] | self._spans[update]
        self._updates.add(update)
        formats = {kind: Format.choose(kind, span) for kind in Kind}
        if current.dtype != FLOAT32:
            formats = {Kind.FLOAT: Format(current.dtype)}
        copies = {k: Stored(Value(current.shape, held.dtype), held) for k, held in formats.items()}
        self._carried(current, span, copies, Kind.WIDE)
        return copies

    def _nodes(self, graph: Graph) -> None:
        in_float = self._float_nodes(graph)
        for node in graph.nodes:
            self._last_layer = node.layer or self._last_layer
            if isinstance(node.op, ops.Scan):
                self._scan(node)
            elif _is_movement(node):
                self._new[node.output] = self._moved(node)
            elif node in in_float:
                self._unchanged(node)
            else:
                self._integer(node)

    def _float_nodes(self, graph: Graph) -> set[Node]:
        """Those that cannot or shall not be integer, and the cheap ones that feed only them."""
        found: set[Node] = set()
        feeding: set[Node] = set()
        for node in reversed(graph.nodes):
            tensors = (*node.inputs, *node.outputs)
            users = [user for y in node.outputs for user in graph.users[y]]
            is_cheap = not isinstance(node.op, ops.Dense) and not (node.layer and node.layer.hidden)
            only_feeds = bool(users) and is_cheap and feeding.issuperset(users)
            if isinstance(node.op, ops.Scan) or _is_movement(node):
                feeding.update([node] if only_feeds and not isinstance(node.op, ops.Scan) else [])
            elif (
                all(x.dtype != FLOAT32 for x in tensors)
                or self._precision(node) in _FLOAT_PRECISIONS
            ):
                found.add(node)
            elif (
                not has_integer_form(node)
                or any(map(self._is_unbounded, tensors))
                or self._is_masking(node)
            ):
                found.add(node)
                feeding.add(node)
                self.unconverted.append(node)
            elif only_feeds or _scales_by_float(node):
                found.add(node)
                feeding.add(node)
        return found

    def _precision(self, node: Node) -> str:
        assert node.layer
        return self._plan.precisions[node.layer]

    def _is_unbounded(self, x: Value) -> bool:
        if x.is_constant:
            return x.size > 1 and x.dtype == FLOAT32 and not (np.abs(x.array) < _HUGE).all()
        return x in self._calibration.unbounded or self._spans[x].peak > _HUGE

    def _is_masking(self, node: Node) -> bool:
        """Whether a mask's large number, such as -10000, would take the steps of the scores."""
        if isinstance(node.op, ops.Softmax):
            return bool(self._spans[node.inputs[0]].low * node.op.beta < _MIN_SCORE)
        # Data that mask nothing never show that number in a result.
        peak = self._spans[node.outputs[0]].peak
        if isinstance(node.op, ops.Select) or (isinstance(node.op, ops.Multiply) and not peak):
            numbers = (x.array for x in node.inputs if x.is_constant and x.dtype == FLOAT32)
            return any(np.abs(x).max() > _MAX_UNSEEN * max(peak, 1) for x in numbers)
        return False

    def _unchanged(self, node: Node) -> None:
        inputs = [self._at(x) for x in node.inputs]
        if isinstance(node.op, ops.Dense) and self._precision(node) == "hybrid":
            rounded = self._calibration.rounded(node.inputs[1])
            bias = inputs[2].array if inputs[2].is_constant and not inputs[2].is_stepwise else None
            bias = None if bias is None else np.asarray(bias + rounded.correction, np.float32)
            y = Linear(rounded.integers, bias, rounded.scales, Dynamic(symmetric=False))(inputs[0])
            if bias is None:
                y = ops.add(y, inputs[2])
                if rounded.correction.any():
                    y = ops.add(y, constant(rounded.correction, FLOAT32))
            results = [label(y, node.layer, node.role)]
        else:
            results = node.clone([label(x, node.layer) for x in inputs])
        for old, new in zip(node.outputs, results, strict=True):
            self._new[old] = self._given(old, new, self._title(node))

    def _integer(self, node: Node) -> None:
        operands = [self._get(x) for x in node.inputs]
        if isinstance(node.op, ops.Comparison) and all(self._is_float(x) for x in node.inputs):
            return self._unchanged(node)  # rounding could only change the answer
        result = INTEGER_FORMS[node.op.integer_form](
            Call(node, operands, self._precision(node), self._calibration)
        )
        if isinstance(result, Affine):
            form = replace(result, shape=node.output.shape)
            span, title = self._spans[node.output], self._title(node)
            computed = Computed(span, title, form, node)
            if node.output in self._updates and len(form.terms) > 1:  # its users share one sum
                computed = Computed(span, title, computed.settled(), node)
            self._new[node.output] = computed
        else:
            self._new[node.output] = label(result, node.layer, node.role)
        return None

    def _is_float(self, x: Value) -> bool:
        native = self._tensor(x).native
        return x.is_constant or (native is not None and native.format == FLOAT)

    def _moved(self, node: Node) -> New:
        """An operator that only chooses among its inputs' elements works in any format."""
        real = [x for x in node.inputs if x.dtype == FLOAT32]

        def move(parts: Sequence[Value]) -> Value:
            remaining = iter(parts)
            inputs = [next(remaining) if x in real else self._at(x) for x in node.inputs]
            if isinstance(node.op, ops.Rearrangement):
                return (ops.rebuild(node, inputs) or node.outputs)[0]
            return node.clone([label(x, node.layer) for x in inputs])[0]

        if not real:
            return move([])
        span, source = self._spans[node.output], self._tensor(real[0])
        if len(real) > 1:
            return Joined(span, [self._tensor(x) for x in real], move)
        trips = node.op.layout.steps if isinstance(node.op, ops.View) else 1
        size = node.output.size * trips
        if source.native and size <= real[0].size:  # convert only the part that is used
            part = replace(source.native, value=move([source.native.value]))
            return Given(span, source.title, part)
        whole = trips == 1 and size >= real[0].size
        return Moved(span, source, cache(lambda x: move([x])), whole)

    def _scan(self, node: Node) -> None:
        old, new = ScanBuilder.of(node), ScanBuilder(ops.Scan.of(node).steps)
        layer = next((n.layer for n in old.step.nodes if n.layer), None)
        copies = [self._carry(state.current, state.update) for state in old.states]
        for inner, outer in old.captured.items():
            self._new[inner] = self._captured(new, outer, layer)
        self._nodes(old.step)

        for state, kept in zip(old.states, copies, strict=True):
            for copy in kept.values():
                carried = new.add_state(label(self._at(state.initial, copy.format), layer))
                carried.current = copy.value
                carried.update = label(self._at(state.update, copy.format), self._last_layer)
        for row in old.emitted:
            made = self._get(row)
            if isinstance(made, Tensor):
                copies.append({kind: made.stored(kind) for kind in Kind})
            else:
                copies.append({Kind.FLOAT: Stored(made, Format(made.dtype))})
            new.emitted += [label(copy.value, self._last_layer) for copy in copies[-1].values()]

        results = iter(new.build())
        for index, (y, kept) in enumerate(zip(node.outputs, copies, strict=True)):
            outside = {kind: replace(copy, value=next(results)) for kind, copy in kept.items()}
            natural = Kind.WIDE if index < len(old.states) else Kind.INT16
            self._carried(y, self._spans[y], outside, natural)

    def _captured(self, scan: ScanBuilder, outer: Value, layer: Layer | None) -> New:
        @cache
        def capture(value: Value) -> Value:
            if value.is_constant:
                return value
            inner = Value(value.shape, value.dtype)
            scan.captured[inner] = label(value, layer)
            return inner

        source = self._get(outer)
        if not isinstance(source, Tensor):
            return capture(source)
        inside = Moved(source.span, source, capture, whole=True)
        inside.native = inside.moved_native()
        return inside


def _scales_by_float(node: Node) -> bool:
    """Whether it multiplies a tensor by the result of an operator that has no integer form.

    Such a gain, a power or a reciprocal, is large just where the tensor is small. Fixed point would
    need room for both at their largest, and float costs no more than converting the gain.
    """
    if not isinstance(node.op, ops.Multiply) or any(x.is_constant for x in node.inputs):
        return False
    for x in node.inputs:
        while isinstance(x.op, ops.View):
            x = x.node.inputs[0]
        if (
            x.op
            and not isinstance(x.op, ops.Scan)
            and not (_is_movement(x.node) or has_integer_form(x.node))
        ):
            return True
    return False


def _is_movement(node: Node) -> bool:
    return node.op.integer_form is IntegerForm.MOVEMENT


def _described(port: Port, held: Format) -> Port:
    return Port(port.name, held.scale, held.zero_point) if held.bits else port
