"""Hold each output of a board against the reference, by the rule that suits the model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tvm_rnn.arithmetic.noise import Noise
from tvm_rnn.deploy.feedback import Arrays
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.ir.graph import Array
from tvm_rnn.package.archive import TensorInfo
from tvm_rnn.passes.quantise.options import allowed_noise
from tvm_rnn.validate.compare import Tolerance, largest_errors, over_time
from tvm_rnn.validate.compiled import Compiled
from tvm_rnn.validate.reference import Reference
from tvm_rnn.validate.result import OutputCheck

#: A right model rounds in many places, and a nudge only at the inputs.
_ERRORS_PER_NUDGE = 8


@dataclass(frozen=True)
class Judge:
    compiled: Compiled
    reference: Reference
    #: As the user gave them.
    tolerance: float | None
    min_snr: float | None

    @property
    def rule(self) -> Tolerance:
        report = self.compiled.report
        if report.accuracy:
            return Tolerance(not self.compiled.is_integer, 0 if self.compiled.is_integer else None)
        is_exact = report.arithmetic == "integer" and self.reference.exact
        return Tolerance(report.arithmetic != "float" and not is_exact, self.tolerance)

    def checks(
        self, results: Arrays, twins: Arrays | None, nudged: dict[int, Array] | None = None
    ) -> list[OutputCheck]:
        """A quantised model's `twins` are what the same C gives on this machine.

        With `nudged`, an error is allowed that the reference itself makes of a change in last bits.
        """
        checks = []
        for o, place in enumerate(self.compiled.places[1]):
            if place not in self.reference.outputs:
                continue
            tensor, actual = self.compiled.archive.outputs[o], results[o]
            right = self._shaped(self.reference.outputs[place], actual, o)
            step = tensor.scale or 1 if self.compiled.is_quantised_here(tensor) else 1
            worst = largest_errors(actual, right) / step
            judged, allowed = worst, np.full(len(worst), self.rule.of(right))
            if twins:
                judged, allowed = self._against_twin(actual, twins[o], right, step)
            if nudged:
                spread = largest_errors(self._shaped(nudged[place], actual, o), right)
                spread = np.maximum.accumulate(np.where(np.isfinite(spread), spread, 0))
                allowed = np.maximum(allowed, _ERRORS_PER_NUDGE * spread)
            actual, right = (self._about_zero(tensor, x) for x in (actual, right))
            check = OutputCheck(
                name=tensor.name,
                dtype=str(tensor.dtype),
                max_error=float(judged.max()),
                tolerance=float(allowed.max()),
                first_wrong=next(iter(np.flatnonzero(judged > allowed).tolist()), None),
                over_time=over_time(worst, actual, right),
            )
            checks.append(self._with_noise(check, o, Noise.between(actual, right)))
        return checks

    def _against_twin(
        self, actual: Array, twin: Array, right: Array, step: float
    ) -> tuple[Array, Array]:
        """Rounding hides a small fault, so the board is held to the same C on this machine."""
        judged = largest_errors(actual, twin) / step
        allowed = self.rule.of(twin) / step
        if self.tolerance is not None:
            judged, allowed = (
                np.maximum(judged, largest_errors(actual, right) / step),
                self.tolerance,
            )
        elif self.rule.rounded:
            # Once a float rounds the other way, the two go on as far apart as each is from float.
            noise = largest_errors(twin, right) / step
            allowed = max(allowed, noise[np.isfinite(noise)].max(initial=0))
        return judged, np.full(len(judged), allowed)

    def _with_noise(self, check: OutputCheck, o: int, noise: Noise) -> OutputCheck:
        accuracy = self.compiled.report.accuracy
        if accuracy is None and self.min_snr is None:
            return check
        is_classifier = accuracy is not None and accuracy.outputs[o].agreement is not None
        # The quantiser may stop right at the limit, and runtimes sum floats a little differently.
        allowed = allowed_noise(self.min_snr, self.compiled.is_state(o)) * 1.001
        return replace(
            check,
            snr_db=noise.snr_db,
            agreement=noise.agreement if is_classifier else None,
            one_decision=is_classifier and noise.has_one_decision,
            too_noisy=noise.share > allowed,
        )

    def _about_zero(self, tensor: TensorInfo, values: Array) -> Array:
        """A zero point is no signal."""
        if not tensor.zero_point or self.compiled.is_quantised_here(tensor):
            return values
        return values.astype(np.int64) - tensor.zero_point

    def _shaped(self, theirs: Array, ours: Array, o: int) -> Array:
        if ours.size != theirs.size:
            raise TvmRnnError(
                f"{self.reference.name} gives output {o} the shape {theirs.shape[1:]}, and the "
                f"compiled model {ours.shape[1:]}. Check --input-shapes."
            )
        return theirs.reshape(ours.shape)
