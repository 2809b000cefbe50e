"""Calibrate, choose each layer's precision, translate, and measure the result."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tvm_rnn import ops
from tvm_rnn.arithmetic.noise import Noise, noisiest
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.dtypes import FLOAT32
from tvm_rnn.ir.graph import Graph, Layer, Model, Value
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.passes.prune import prune
from tvm_rnn.passes.quantise.accuracy import Comparison, Probed, compare, is_classifier, is_label
from tvm_rnn.passes.quantise.calibrate import Calibration
from tvm_rnn.passes.quantise.formats import Format, Kind, Span
from tvm_rnn.passes.quantise.options import FINE, LADDERS, QUICK, Quantisation, allowed_noise
from tvm_rnn.passes.quantise.samples import Samples
from tvm_rnn.passes.quantise.search import Meter, Precisions, cheapest
from tvm_rnn.passes.quantise.simulate import Runs, joined_runs, quick_runs, simulate, typical_runs
from tvm_rnn.passes.quantise.translate import PortFormats, Translator
from tvm_rnn.report import Accuracy, LayerAccuracy, OutputAccuracy, Streaming

#: Of independent samples, accuracy is measured on no more than this. A stream is played whole.
_MAX_MEASURED = 2000
#: For each multiplication: about its cycles on a Cortex-M4, and for float a little for its flash.
_COSTS = {
    QUICK: 1.25,
    FINE: 1.4,
    "hybrid": 1.4,
    "int16x8": 1.75,
    "int16": 3.5,
    "float16": 4.0,
    "float32": 5.0,
}
#: Whoever asks for integer ports may have no FPU.
_SOFT_FLOAT_COST = 100.0
#: In decibels: what the quick form of int8 may cost an output unasked, if it leaves so many.
_QUICK_COSTS = ((1.5, -math.inf), (6.0, 30.0), (math.inf, 40.0))
#: Powers of its weights' loss by which a state may get coarser. At a half the two errors are equal.
_BALANCES = (1 / 4, 3 / 8)
_SECONDS_BETWEEN_REPORTS = 2.0
_DIVERGES = (
    "the state keeps growing from one sample to the next, so the scales are for one sample only: "
    "reset the model after each, or set its state as the data do"
)


@dataclass(frozen=True)
class Quantised:
    model: Model
    accuracy: Accuracy
    #: The data as they were played to measure it.
    samples: Samples


class Quantiser:
    def __init__(
        self,
        model: Model,
        options: Quantisation,
        samples: Samples,
        stream: Streaming | None,
        progress: Callable[[str], None],
        ordinary: Samples | None = None,
    ) -> None:
        """`ordinary` are the samples without their outliers, which would drown the noise."""
        self._options, self._progress = options, progress
        self._reported = time.monotonic()
        self._sizes = _sizes(model.graph)
        self._floors = self._kept()
        self._probed = Probed.of(model)
        self._model = self._probed.model
        self._calibration = Calibration(self._model.graph, not samples.is_random)
        self._feeds_back = True
        self._balance, self._coarse_weights = 0.0, dict[Value, float]()
        self._calibrate(samples)
        # Small errors build up in slow state, and over longer runs than the data may have.
        for layer in self._calibration.slow_layers():
            if layer and self._floors[layer] == QUICK and layer.name not in options.keep_precision:
                self._floors[layer] = FINE
        self._samples = self._as_used(ordinary or samples)
        self._measured = typical_runs(self._model, self._samples, _MAX_MEASURED)
        self._with_outliers = self._as_used(samples) if ordinary else None
        self._labels = [is_label(y) for y in self._model.graph.outputs]
        self._skipped = _meaningless_calls(stream, samples.steps > 1) if stream else 0
        self._play = partial(simulate, skip=self._skipped)
        self._ports = self._port_formats()
        everything = range(self._probed.results)
        self._results = [o for o in everything if o not in model.pairs.values()] or [*everything]
        self._allowed = [allowed_noise(options.min_snr, o not in self._results) for o in everything]

    @property
    def saw_nan(self) -> bool:
        return bool(self._calibration.unbounded)

    @property
    def float_operators(self) -> list[str]:
        return self._translated(self._floors)[1]

    def _kept(self) -> Precisions:
        kept, names = self._options.keep_precision, [layer.name for layer in self._sizes]
        if unknown := [name for name in kept if name not in names]:
            raise TvmRnnError(
                f"--keep-precision names {unknown[0]!r}, but the layers are {', '.join(names)}."
            )
        return {layer: kept.get(layer.name, self._options.mode) for layer in self._sizes}

    def _calibrate(self, samples: Samples) -> None:
        """Windows and recorded states also run as one stream, unless the model then diverges."""
        model, fed = self._model, samples.without_state(self._model)
        self._watch("Calibrating", self._calibration, samples, typical_runs(model, samples))
        if samples.is_random or (samples.steps == 1 and len(fed.arrays) == len(samples.arrays)):
            return
        longer = Calibration(model.graph, study_inputs=False)
        runs = joined_runs(model, fed) if samples.steps > 1 else typical_runs(model, fed)
        self._watch("Running without resets", longer, fed, runs)
        if not self._calibration.widen(longer):
            self._model = replace(model, notes=[*model.notes, _DIVERGES])
            self._feeds_back = bool(model.initial_state) and samples.steps == 1

    def _as_used(self, samples: Samples) -> Samples:
        """Recorded state would hide an error that builds up."""
        is_fed_back = self._feeds_back and samples.steps == 1
        return samples.without_state(self._model) if is_fed_back else samples

    def _watch(self, title: str, calibration: Calibration, samples: Samples, runs: Runs) -> None:
        self._progress(f"{title} on {samples.calls:,} invocations")
        done = 0
        for batch in simulate(self._model, samples, runs, calibration.observe):
            done += len(batch.held_out)
            self._report(f"{title}: {done:,} of {samples.calls:,}")

    def _report(self, text: str) -> None:
        if time.monotonic() - self._reported > _SECONDS_BETWEEN_REPORTS:
            self._progress(text)
            self._reported = time.monotonic()

    def _port_formats(self) -> PortFormats:
        """State keeps 16 bits, and one format for both ends so that it can be fed back as it is."""
        graph, spans = self._model.graph, self._calibration.spans
        inputs = [Format(x.dtype) for x in graph.inputs[: len(self._model.inputs)]]
        outputs = [Format(y.dtype) for y in graph.outputs[: len(self._model.outputs)]]
        if not self._options.integer_ports:
            return inputs, outputs
        kind = Kind.INT8 if self._options.mode == "int8" else Kind.INT16
        for i, x in enumerate(graph.inputs[: len(inputs)]):
            if x.dtype == FLOAT32:
                inputs[i] = Format.choose(kind, spans[x])
        for o, y in enumerate(graph.outputs[: self._probed.results]):
            if y.dtype == FLOAT32:
                outputs[o] = _result_format(kind, y, spans[y])
        for i, o in self._model.pairs.items():
            if outputs[o].bits:
                both = spans[graph.inputs[i]] | spans[graph.outputs[o]]
                inputs[i] = outputs[o] = Format.choose(Kind.INT16, both)
        return inputs, outputs

    def noise_on(self, samples: Samples) -> Noise:
        """Of the noisiest result at the precisions that were asked for, on other samples."""
        model = self._probed.without_probes(self._translated(self._floors)[0])
        noise = self._compare(model, self._as_used(samples))
        return noisiest(*(noise.overall[o] for o in self._results))

    def _compare(self, model: Model, samples: Samples, limit: int | None = None) -> Comparison:
        runs = typical_runs(self._model, samples, limit)
        exact, rough = (self._play(each, samples, runs) for each in (self._model, model))
        return compare(exact, rough, self._labels)

    def _with_outliers_too(self, model: Model, noise: Comparison) -> Comparison:
        if self._with_outliers is None:
            return noise
        return noise.no_better_than(self._compare(model, self._with_outliers, _MAX_MEASURED))

    @staticmethod
    def _excess(noise: Comparison, limits: Sequence[float]) -> list[float]:
        """For each output, its noise as a multiple of what is allowed."""
        return [
            0.0 if allowed == math.inf else noise.worst(o).share / allowed
            for o, allowed in enumerate(limits)
        ]

    def _raised_precisions(self, ladder: Sequence[str], limits: Sequence[float]) -> Precisions:
        costs = {**_COSTS, "float32": _SOFT_FLOAT_COST} if self._options.integer_ports else _COSTS
        graph = self._model.graph
        weighted, with_forms = _weighted(graph), _with_two_forms(graph)
        choices: dict[Layer, list[tuple[str, float]]] = {}
        for layer, floor in self._floors.items():
            every = LADDERS[self._options.mode]
            serves = {FINE: layer in with_forms, "float32": True}
            higher = [p for p in every[every.index(floor) :] if serves.get(p, layer in weighted)]
            rungs = (precision if precision in higher else floor for precision in ladder)
            choices[layer] = [(name, costs[name] * self._sizes[layer]) for name in rungs]
        title, trials = f"Searching for precisions that reach {_target(limits)}", itertools.count(1)

        def meter(samples: Samples, runs: Runs) -> Meter:
            exact = list(self._play(self._probed.without_probes(self._model), samples, runs))

            def worst_excess(precisions: Precisions) -> float:
                self._report(f"{title}: trial {next(trials)}")
                model = self._probed.without_probes(self._translated(precisions)[0])
                noise = compare(exact, self._play(model, samples, runs), self._labels)
                if runs is self._measured:  # and not an estimate
                    noise = self._with_outliers_too(model, noise)
                return max(self._excess(noise, limits))

            return worst_excess

        self._progress(title)
        samples = self._samples
        quick = quick_runs(self._model, samples, self._measured, self._skipped)
        alike = replace(samples, held_out=np.zeros(samples.count, bool))
        return cheapest(choices, meter(samples, self._measured), meter(alike, quick), 1.0)

    def _limits_of_quick_form(self, quick: Comparison) -> list[float] | None:
        """Without `min_snr`, the noise that each output may have, if the quick form gives more."""
        options, with_forms = self._options, _with_two_forms(self._model.graph)
        finer = {x: FINE for x, p in self._floors.items() if p == QUICK and x in with_forms}
        is_ample = all(quick.worst(o).snr_db >= _QUICK_COSTS[-1][1] for o in self._results)
        if options.min_snr is not None or not finer or is_ample:
            return None
        fine = self._measure(self._translated(self._floors | finer)[0])
        if max(self._excess(fine, self._allowed)) > 1:
            return None  # the whole ladder is needed
        limits = [*self._allowed]
        for o in self._results:
            least = min(max(fine.worst(o).snr_db - cost, left) for cost, left in _QUICK_COSTS)
            limits[o] = min(limits[o], 10 ** (-least / 10))
        return limits if max(self._excess(quick, limits)) > 1 else None

    def _translated(self, precisions: Precisions) -> tuple[Model, list[str]]:
        """The model, and the operators that stay float."""
        translator = Translator(self._calibration, precisions, {})
        model = translator.model(self._model, self._ports)
        # A state's formats are set before it is known what its matrices will be joined to.
        self._coarse_weights = translator.coarse_weights()
        if self._balance and self._coarse_weights:
            coarser = {x: loss**self._balance for x, loss in self._coarse_weights.items()}
            translator = Translator(self._calibration, precisions, coarser)
            model = translator.model(self._model, self._ports)
        return model, list(dict.fromkeys(translator.float_operators))

    def _measure(self, model: Model) -> Comparison:
        self._progress("Measuring the accuracy")
        model = prune(model)
        return self._with_outliers_too(model, self._compare(model, self._samples, _MAX_MEASURED))

    def _balanced(self) -> tuple[Model, list[str], Comparison]:
        """At the precisions that were asked for.

        Coarser steps of a state give steps back to its joined weights. But other layers read the
        state too, so only a measurement shows how far that helps.
        """

        def share(noise: Comparison) -> float:
            return max(noise.overall[o].share for o in self._results)

        model, float_operators = self._translated(self._floors)
        noise = self._measure(model)
        for balance in _BALANCES if self._coarse_weights and not self._options.for_sizes else ():
            before, self._balance = self._balance, balance
            other = self._translated(self._floors)[0]
            if not share(other_noise := self._measure(other)) < share(noise):
                self._balance = before
                break
            model, noise = other, other_noise
        return model, float_operators, noise

    def result(self) -> Quantised:
        precisions, (model, float_operators, noise) = self._floors, self._balanced()
        ladder, limits = LADDERS[self._options.mode], self._allowed
        if stricter := self._limits_of_quick_form(noise):
            ladder, limits = (QUICK, FINE), stricter
        if max(self._excess(noise, limits)) > 1:
            precisions = self._raised_precisions(ladder, limits)
            model, float_operators = self._translated(precisions)
            model = replace(model, notes=[*model.notes, self._raising(precisions, noise, limits)])
            noise = self._measure(model)
        if max(excess := self._excess(noise, self._allowed)) > 1 + 1e-9:
            o = excess.index(max(excess))
            advice = ", use int16x8 or leave out --quantize-io" * self._options.integer_ports
            raise TvmRnnError(
                f"output {model.outputs[o].name!r} reaches only {noise.worst(o).snr_db:.1f} dB, "
                f"even with every layer in float. Lower --min-snr{advice}."
            )
        accuracy = self._accuracy(precisions, noise, float_operators)
        played = self._with_outliers or self._samples
        return Quantised(self._probed.without_probes(model), accuracy, played)

    def _raising(self, precisions: Precisions, before: Comparison, limits: list[float]) -> str:
        o = int(np.argmax(self._excess(before, limits)))
        goal = f"reach {_target(limits)} (--min-snr)"
        if limits != self._allowed:
            goal = "keep its accuracy, which --min-snr would trade for speed"
        raised = (f"{x.name} to {p}" for x, p in precisions.items() if p != self._floors[x])
        return (
            f"output {self._model.outputs[o].name!r} had {before.worst(o).snr_db:.1f} dB. Raised "
            f"to {goal}: {', '.join(raised)}"
        )

    def _accuracy(
        self, precisions: Precisions, comparison: Comparison, float_operators: list[str]
    ) -> Accuracy:
        model, samples, count = self._model, self._samples, self._probed.results
        # Random data set no scale, so none of them is held out.
        noise = comparison.overall if samples.is_random else comparison.held_out
        calls = self._measured.starts[:, None] + np.arange(self._measured.length)
        played = np.unique(calls // samples.steps)
        tested = len(played) if samples.is_random else int(samples.held_out[played].sum())
        after = dict(zip(self._probed.layers, noise[count:], strict=True))
        feeds = {o: model.inputs[i].name for i, o in model.pairs.items()}
        classifiers = [is_classifier(y) for y in model.graph.outputs[:count]]
        return Accuracy(
            mode=self._options.mode,
            invocations=tested * samples.steps,
            on_random_data=samples.is_random,
            layers=tuple(
                LayerAccuracy(
                    name=layer.name,
                    precision=precision,
                    snr_db=after[layer].snr_db if layer in after else math.inf,
                    raised=precision != self._floors[layer],
                )
                for layer, precision in precisions.items()
            ),
            outputs=tuple(
                OutputAccuracy(
                    name=port.name,
                    snr_db=noise[o].snr_db,
                    agreement=noise[o].agreement if classifiers[o] else None,
                    feeds=feeds.get(o),
                    one_decision=classifiers[o] and noise[o].has_one_decision,
                )
                for o, port in enumerate(model.outputs[:count])
            ),
            float_operators=tuple(float_operators),
        )


def _meaningless_calls(stream: Streaming, are_windows: bool) -> int:
    """How many calls after a reset come before every output is one of the window model's."""
    return max(
        stream.steps - 1 if are_windows and y.axis is None else y.first_call for y in stream.outputs
    )


def _sizes(graph: Graph) -> Counter[Layer]:
    """Roughly the multiplications of each layer, in the order of the graph."""
    sizes: Counter[Layer] = Counter()
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan):
            sizes.update({k: n * node.op.steps for k, n in _sizes(node.op.step).items()})
        elif node.layer:
            terms = node.inputs[0].shape[-1] if isinstance(node.op, ops.Dense) else 1
            reduced = node.inputs[0].size if isinstance(node.op, ops.Reduce) else 0
            sizes[node.layer] += max(node.outputs[0].size * terms, reduced)
    return sizes


def _weighted(graph: Graph) -> set[Layer | None]:
    return {node.layer for node in all_nodes(graph) if isinstance(node.op, ops.Dense | ops.Reduce)}


def _with_two_forms(graph: Graph) -> set[Layer | None]:
    """The layers in which the quick form of int8 may differ from the fine one."""
    return {
        node.layer
        for node in all_nodes(graph)
        if isinstance(node.op, ops.Curve)
        or (isinstance(node.op, ops.Dense) and len(ops.dense_chain(node)) > 1)
        or (isinstance(node.op, ops.Multiply) and not any(x.is_constant for x in node.inputs))
    }


def _target(limits: Sequence[float]) -> str:
    return f"{-10 * math.log10(min(limits)):.4g} dB"


def _result_format(kind: Kind, y: Value, seen: Span) -> Format:
    """A probability must be able to reach 1, whether or not the data took it there."""
    is_probability = isinstance(ops.unreshaped(y).op, ops.Softmax | ops.Sigmoid)
    return Format.choose(kind, Span(0, 1), 1) if is_probability else Format.choose(kind, seen)
