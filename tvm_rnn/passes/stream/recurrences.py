"""Tell the operations that feed themselves, which are the cells, from the layers around them."""

from collections.abc import Sequence

from tvm_rnn.ir.graph import Layer, reachable
from tvm_rnn.passes.stream.loops import cell_of, is_recurrence
from tvm_rnn.passes.stream.operation import Operation
from tvm_rnn.passes.stream.timeline import Timeline


def find_cells(
    operations: Sequence[Operation], timeline: Timeline
) -> dict[Operation, Layer | None] | None:
    """The layer of each operation in the streaming model, or None if no state is fed back."""
    merged = {each.results[0]: each for each in operations if each.key and len(each.times) > 1}
    inputs = {
        each: [merged[k] for k in timeline.distinct_owners(each.last_read) if k in merged]
        for each in merged.values()
    }
    behind = {each: set(reachable(inputs[each], inputs.__getitem__)) for each in inputs}

    layers: dict[Operation, Layer | None] = {}
    for each in inputs:
        if each in behind[each] and each not in layers:
            cycle = [other for other in inputs if other in behind[each] and each in behind[other]]
            known = (x.node.layer for x in cycle if x.node.layer and x.node.layer.hidden)
            hidden = max(x.node.outputs[0].shape[-1:] or (1,) for x in cycle)[0]
            layers.update(dict.fromkeys(cycle, next(known, Layer("custom", "custom", hidden))))
    loops = [x for x in operations if is_recurrence(x.node)]
    if not layers and all(len(loop.times) == 1 for loop in loops):
        return None

    # What rolling took for a cell may have been a sum over the taps of a convolution.
    cells = {*layers.values(), *(cell_of(loop.node) for loop in loops)}
    for each in operations:
        layer = each.node.layer
        layers.setdefault(each, layer if layer in cells or not (layer and layer.hidden) else None)
    return layers
