"""From a recognised model to a program."""

from __future__ import annotations

from functools import partial

from tvm_rnn import limits
from tvm_rnn.cpus import Cpu
from tvm_rnn.ir.graph import Model
from tvm_rnn.ir.layout import Layout
from tvm_rnn.ir.scan import count_operators, everywhere
from tvm_rnn.roll.axis_order import sink_transposes
from tvm_rnn.schedule import arena
from tvm_rnn.schedule.dynamic import expand_dynamic
from tvm_rnn.schedule.loops import optimise_loops
from tvm_rnn.schedule.lower import lower
from tvm_rnn.schedule.products import Constants, ProductPlanner
from tvm_rnn.schedule.program import Buffer, Program, Ref, all_work
from tvm_rnn.schedule.workloads import Chooser, choose_by_heuristic


def schedule(model: Model, cpu: Cpu, choose: Chooser = choose_by_heuristic) -> Program:
    limits.check_scheduled(count_operators(model.graph))
    # One scale for a whole tensor must be found before its rows go their own ways through a loop.
    graph = everywhere(model.graph, partial(expand_dynamic, per_row=False))
    graph = optimise_loops(sink_transposes(graph))
    graph = everywhere(graph, partial(expand_dynamic, per_row=True))
    given, results = graph.inputs[: len(model.inputs)], graph.outputs[: len(model.outputs)]
    inputs = [Buffer("input", x.dtype, x.size, "input", i) for i, x in enumerate(given)]
    outputs = [Buffer("output", y.dtype, y.size, "output", i) for i, y in enumerate(results)]
    state = [Buffer("state", str(s.dtype), s.size, "state", data=s) for s in model.initial_state]
    planner = ProductPlanner(cpu, Constants(), choose)
    tasks = lower(
        graph,
        planner,
        inputs={
            x: Ref(buffer, Layout.packed(x.shape))
            for x, buffer in zip(graph.inputs, inputs + state, strict=True)
        },
        outputs=[
            (y, Ref(buffer, Layout.packed(y.shape)))
            for y, buffer in zip(results, outputs, strict=True)
        ],
        updates=list(zip(graph.inputs[len(inputs) :], graph.outputs[len(outputs) :], strict=True)),
    )
    layers = list(dict.fromkeys(work.layer for work, _ in all_work(tasks) if work.layer))
    sizes = arena.plan_state(state), arena.plan_workspace(tasks)
    limits.check_total(sum(sizes), limits.MOST_MEMORY_BYTES, "bytes of scratch and state")
    return Program(cpu, tasks, inputs, outputs, state, layers, *sizes, choices=planner.choices)
