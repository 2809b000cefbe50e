"""From a partitioned Relax module to C: the stages after recognition, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import tvm

from tvm_rnn.driver.choose.plan import Request, make_plan
from tvm_rnn.driver.options import CompileOptions
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.frontend.relax import read_module
from tvm_rnn.ir.graph import Graph, Layer, Model
from tvm_rnn.lower.emit.interface import Interface, describe
from tvm_rnn.lower.emit.module import Sources
from tvm_rnn.lower.schedule.program import Choice, Matvec, Program, all_work
from tvm_rnn.lower.schedule.schedule import schedule
from tvm_rnn.lower.schedule.workloads import Chooser, choose_by_heuristic
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.quantise.quantise import quantise
from tvm_rnn.passes.quantise.quantiser import Quantised
from tvm_rnn.passes.quantise.samples import windows_of
from tvm_rnn.passes.recognise.extensions import custom_kernels
from tvm_rnn.passes.recognise.layers import label_layers
from tvm_rnn.passes.state.modes import (
    with_internal_state,
    without_state,
    without_windows_as_state,
)
from tvm_rnn.passes.state.pairs import refuse_doubts, with_pairs
from tvm_rnn.passes.stream.stream import make_streaming
from tvm_rnn.report import (
    STATE_NOTES,
    Arithmetic,
    CompileReport,
    LayerReport,
    StateMode,
    StatePair,
    Streaming,
)
from tvm_rnn.targets.cpus import Target


@dataclass(frozen=True)
class Build:
    interface: Interface
    program: Program
    sources: Sources
    report: CompileReport


@dataclass(frozen=True)
class Prepared:
    """A model after every transformation, ready to be scheduled."""

    partitioned: tvm.IRModule
    options: CompileOptions
    #: With the inputs and outputs of the file, and its pairs.
    original: Model
    model: Model
    interface: Interface
    state: StateMode
    quantised: Quantised | None
    streaming: Streaming | None

    @property
    def cpu(self) -> Target:
        return self.options.core

    def schedule(self, choose: Chooser = choose_by_heuristic) -> Program:
        return schedule(self.model, self.cpu, choose)


def prepare(
    partitioned: tvm.IRModule,
    options: CompileOptions,
    progress: Callable[[str], None] = lambda _step: None,
) -> Prepared:
    quantisation = options.quantisation
    # A plug-in's kernel is float C that the quantiser could not see into.
    original = read_module(partitioned, None if quantisation else custom_kernels(options.core))
    everything = range(len(original.initial_state))
    cleared = {"carry": (), "reset": everything}.get(options.state or "", original.transient_state)
    original = without_state(original, cleared)
    label_layers(original.graph)
    model = original = with_pairs(original, options.state_pairs)
    if not options.is_fragment:
        refuse_doubts(model, only_of_cells=options.state != "internal")
    internal = {}
    if options.state == "internal":
        internal = {model.inputs[i].name: model.graph.inputs[i] for i in model.pairs}
        model = with_internal_state(model)
    stream = quantised = None
    if options.streaming:
        model, stream = make_streaming(model)
        model = without_windows_as_state(model, windows_of(stream))
    state: StateMode = "carry" if model.initial_state else "reset" if cleared else "none"
    if quantisation:
        if _arithmetic(model.graph) != "float":
            raise TvmRnnError("it is quantised already. Give the float model, or drop --quantize.")
        quantised = quantise(model, quantisation, stream, internal, progress)
        model = quantised.model
    interface = describe(model, options.module_name)
    return Prepared(partitioned, options, original, model, interface, state, quantised, stream)


def build(partitioned: tvm.IRModule, cpu: Target, module_name: str) -> Build:
    """A part of a model that TVM has cut out, with the default options."""
    options = CompileOptions(cpu=cpu.name, module_name=module_name, is_fragment=True)
    return finish(prepare(partitioned, options))


def finish(prepared: Prepared, progress: Callable[[str], None] = lambda _step: None) -> Build:
    """Choose the kernels and generate the C. It may exceed the budget, if nothing fits."""
    model, interface, state, cpu = prepared.model, prepared.interface, prepared.state, prepared.cpu
    options = prepared.options
    request = Request(
        cpu=cpu,
        board=options.found_board.name if options.found_board else None,
        compiler=options.compiler,
        budget=options.budget,
        record_files=options.record_files,
        sizes_only=options.sizes_only,
    )
    plan = make_plan(model, interface, STATE_NOTES[state], request, progress)
    program, sources = plan.program, plan.sources
    report = CompileReport(
        module_name=interface.module,
        cpu=cpu.name,
        layers=_layer_reports(program),
        constant_bytes=sources.constant_bytes,
        workspace_bytes=program.workspace_bytes,
        state_bytes=program.state_bytes,
        io_bytes=plan.footprint.io,
        footprint=plan.footprint,
        state=state,
        arithmetic=_arithmetic(model.graph),
        notes=(*model.notes, *plan.notes),
        accuracy=prepared.quantised.accuracy if prepared.quantised else None,
        streaming=prepared.streaming,
        state_pairs=_state_pairs(prepared),
    )
    return Build(interface, program, sources, report)


def _state_pairs(prepared: Prepared) -> tuple[StatePair, ...]:
    original, internal = prepared.original, prepared.options.state == "internal"
    return tuple(
        StatePair(original.outputs[o].name, original.inputs[i].name, internal)
        for i, o in (original if internal else prepared.model).pairs.items()
    )


def _arithmetic(graph: Graph) -> Arithmetic:
    nodes = list(all_nodes(graph))
    if any("per_row" in node.attrs for node in nodes):
        return "hybrid"
    is_integer = any("scales" in n.attrs or n.op in ("rescale", "multiply_high") for n in nodes)
    return "integer" if is_integer else "float"


def _layer_reports(program: Program) -> tuple[LayerReport, ...]:
    products: dict[Layer | None, list[tuple[Matvec, int]]] = defaultdict(list)
    for work, times in all_work(program.tasks):
        if isinstance(work, Matvec):
            products[work.layer].append((work, times))
    choices: dict[Layer | None, list[Choice]] = defaultdict(list)
    for choice in program.choices:
        choices[choice.layer].append(choice)
    result_types = program.result_types
    return tuple(
        LayerReport(
            name=layer.name,
            kind=layer.kind,
            hidden=layer.hidden or None,
            steps=layer.steps if layer.hidden else None,
            macs=sum(work.macs * times for work, times in products[layer]),
            weight_bytes=sum(w.nbytes for w in {work.weights for work, _ in products[layer]}),
            kernels=tuple(dict.fromkeys(work.calls[0].kernel.name for work, _ in products[layer])),
            dtype=result_types[layer],
            chosen_by=tuple(dict.fromkeys(choice.decision.source for choice in choices[layer])),
        )
        for layer in program.layers
    )
