"""The graph after fusion: the tasks that the generated C runs."""

from collections import defaultdict

from tvm_rnn.inspect.html.diagram import Box, Diagram, Frame, lay_out
from tvm_rnn.inspect.html.timeline import Timeline
from tvm_rnn.inspect.html.wording import counted
from tvm_rnn.lower.schedule.program import Buffer, Ref


def draw_after(timeline: Timeline) -> Diagram:
    program, names = timeline.program, timeline.names
    given = [*program.inputs, *program.state]
    #: The boxes whose results each buffer holds at the moment.
    writers: dict[Buffer, list[int]] = defaultdict(list)
    writers.update({buffer: [index] for index, buffer in enumerate(given)})
    sources: dict[int, list[int]] = defaultdict(list)

    def run(moments: range) -> None:
        for now in moments:
            moment, box = timeline.moments[now], len(given) + now
            sources[box] += [writer for ref in moment.reads for writer in writers[ref.buffer]]
            for ref in moment.writes:
                writers[ref.buffer] = [box] if _is_whole(ref) else [*writers[ref.buffer], box]

    done = 0
    for body, steps in timeline.loops:
        run(range(done, body.stop))
        if steps > 1:
            run(body)  # a second step, to find what each hands to the next
        done = body.stop
    run(range(done, len(timeline.moments)))

    def port(buffer: Buffer, reads: list[int]) -> Box:
        tip = [names[buffer], f"{buffer.region}, {counted(buffer.nbytes, 'byte')}"]
        return Box(names[buffer], buffer.region, tip, "port", reads)

    boxes = [
        port(buffer, [writer for writer in writers[buffer] if writer != index])
        for index, buffer in enumerate(given)
    ]
    for index, moment in enumerate(timeline.moments, len(given)):
        results = ", ".join(dict.fromkeys(names[ref.buffer] for ref in moment.writes))
        tip = [moment.title, *moment.details, f"writes {results}"]
        labels = (moment.layer.name, moment.action) if moment.layer else (moment.action, results)
        boxes.append(Box(*labels, tip, timeline.colour(moment.layer), sources[index]))
    boxes += [port(buffer, writers[buffer]) for buffer in program.outputs]
    frames = [
        Frame(f"loop of {counted(steps, 'step')}", range(len(given) + b.start, len(given) + b.stop))
        for b, steps in timeline.loops
    ]
    return lay_out(boxes, frames)


def _is_whole(ref: Ref) -> bool:
    return ref.layout.size >= ref.buffer.count
