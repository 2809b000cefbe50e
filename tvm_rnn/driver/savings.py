"""What quantising or streaming would do for a model that does not fit, found by doing it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from tvm_rnn.driver.build import build
from tvm_rnn.driver.passes import Compilation, rerun_with
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.report import CompileReport, Saving

#: An option that saves a smaller share of each exceeded memory is not worth a mention.
_MIN_SHARE = 0.02


def find_savings(unit: Compilation, report: CompileReport) -> tuple[Saving, ...]:
    """The options that help, each alone, and together if neither is enough."""
    options, now = unit.options, report.footprint
    flash, ram = options.budget.flash_use(now), options.budget.ram_use(now)
    changes: dict[str, Mapping[str, Any]] = {}
    if report.arithmetic == "float":
        changes["--quantize int8"] = {"quantize": "int8"}
    if not options.streaming and any((layer.steps or 1) > 1 for layer in report.layers):
        changes["--streaming"] = {"streaming": True} | (
            {"state": None} if options.state == "reset" else {}
        )

    def attempt(*flags: str) -> list[Saving]:
        unit.progress(f"Trying {' '.join(flags)}")
        keywords = dict(chain.from_iterable(changes[flag].items() for flag in flags))
        try:
            other = rerun_with(unit, replace(options, sizes_only=True, **keywords))
            then = build(other).report.footprint
        except TvmRnnError:  # it does not apply to this model
            return []
        fits = not options.budget.excess(then)
        helps = any(
            not use.fits and bound < use.bound * (1 - _MIN_SHARE)
            for use, bound in ((flash, then.flash_bound), (ram, then.ram_bound))
        )
        return [Saving(" ".join(flags), then.flash, then.total_ram, fits)] if fits or helps else []

    savings = [saving for flag in changes for saving in attempt(flag)]
    if len(changes) > 1 and savings and not any(saving.fits for saving in savings):
        savings += attempt(*changes)
    return tuple(savings)


def describe_refusal(complaints: Sequence[str], savings: Sequence[Saving]) -> str:
    lines = ["the model does not fit, even with the smallest kernels.", *complaints]
    lines += [
        f"With {saving.flags} it needs about {saving.flash:,} B of flash and {saving.ram:,} B of "
        f"RAM, and {'fits' if saving.fits else 'still does not fit'}."
        for saving in savings
    ]
    if not any(saving.fits for saving in savings):
        lines += [] if savings else ["Adding --quantize or --streaming would not help."]
        lines.append("Use a smaller model or more memory.")
    return "\n  ".join(lines)
