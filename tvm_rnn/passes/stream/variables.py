"""A model's own variables stream if they are only initial states, which a reset then gives."""

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Value, ancestors
from tvm_rnn.ops import Scan
from tvm_rnn.passes.stream.trace import Trace


def require_initial_states(trace: Trace) -> None:
    """Refuse a variable that the last step still reads: it would change once for each window."""
    model, timeline, (operations, outputs) = trace.model, trace.timeline, trace.run()
    makers = {source: each for each in operations for source in each.results}
    read: list[Value] = [y for y, x in zip(model.graph.outputs, outputs, strict=False) if not x]
    pending = [output.operand for output in outputs if output]
    while pending:
        for source in timeline.distinct_owners(pending.pop().numbers[-1]):
            if source in timeline.timeless:
                read.append(timeline.timeless[source])
            elif each := makers.pop(source, None):
                pending += each.operands
                if isinstance(loop := each.node.op, Scan):
                    read += [x for x in each.node.inputs[loop.states :] if x not in trace.timed]
    read += [x for node in ancestors(read) for x in node.inputs]
    if not set(read).isdisjoint(model.graph.inputs[len(model.inputs) :]):
        raise TvmRnnError(
            "it keeps a variable that is no recurrent layer's state, and changes once for each "
            "window. Export it without, or drop --streaming."
        )
