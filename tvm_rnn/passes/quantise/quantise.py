"""Read the calibration data, decide which samples count, and quantise a model on those."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array, Model, Value
from tvm_rnn.passes.quantise import split
from tvm_rnn.passes.quantise.options import Quantisation
from tvm_rnn.passes.quantise.quantiser import Quantised, Quantiser
from tvm_rnn.passes.quantise.samples import Samples, random_samples, read_samples, source_of
from tvm_rnn.passes.roll.axis_order import sink_transposes
from tvm_rnn.report import Streaming

#: In decibels: what room for outliers may cost the other samples, unless that leaves them enough.
_MAX_OUTLIER_COST, _AMPLE_SNR = 10.0, 30.0
_OUTLIERS_SHOWN = 8


def quantise(
    model: Model,
    options: Quantisation,
    stream: Streaming | None,
    internal: Mapping[str, Value],
    progress: Callable[[str], None],
) -> Quantised:
    """`model` is float, and its layers have names. `internal` is as for `read_samples`."""
    model = replace(model, graph=sink_transposes(model.graph))

    def calibrated(samples: Samples) -> Quantiser:
        return Quantiser(model, options, samples, stream, progress)

    if options.calibration is None:
        if (made_up := calibrated(random_samples(model, stream))).saw_nan:  # a log, or a root
            made_up = calibrated(random_samples(model, stream, low=0))
        return made_up.result()
    samples = read_samples(model, options.calibration, stream, internal)
    samples = split.with_held_out(samples, samples.without_state(model).is_stream(model))
    if not len(outliers := split.find_outliers(samples)):
        return calibrated(samples).result()

    samples.held_out[outliers] = False
    ordinary = split.without(samples, outliers)
    ordinary = split.with_held_out(ordinary, ordinary.without_state(model).is_stream(model))
    keeping, clipping = calibrated(samples), calibrated(ordinary)
    which = _samples_named(outliers)
    if clipping.noise_on(samples).share < keeping.noise_on(samples).share:
        clipped = clipping.result()
        note = f"{which}, far outside the others, would saturate: left out of scales and figures"
        return Quantised(
            replace(clipped.model, notes=[*clipped.model.notes, note]),
            replace(clipped.accuracy, outliers=tuple(outliers.tolist())),
            clipped.samples,
        )
    kept, best = keeping.noise_on(ordinary), clipping.noise_on(ordinary)
    if kept.snr_db < min(best.snr_db - _MAX_OUTLIER_COST, _AMPLE_SNR):
        raise TvmRnnError(
            f"{source_of(options.calibration)}: room for {which}, far outside the others, would "
            f"leave those {kept.snr_db:.0f} dB. Remove what is a glitch or a marker. If such "
            "values are real, make them more than a twentieth of the samples."
        )
    return keeping.result()


def _samples_named(numbers: Array) -> str:
    more = f" and {len(numbers) - _OUTLIERS_SHOWN} more" * (len(numbers) > _OUTLIERS_SHOWN)
    listed = ", ".join(map(str, numbers[:_OUTLIERS_SHOWN]))
    return f"sample{'s' * (len(numbers) > 1)} {listed}{more}"
