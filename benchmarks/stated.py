"""Figures of peers that a run does not build. stated.json holds them, with their method."""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.measure import Figures


def stated_figures(model: str, core: str) -> dict[str, Figures]:
    """Of the "best" peer and, where that was timed, of "tflm"."""
    row = json.loads(Path(__file__).with_name("stated.json").read_bytes())["results"][model][core]
    tflm = {"tflm": Figures(row["tflm_cost"])} if "tflm_cost" in row else {}
    return {"best": Figures(row["cost"], row["flash"], row["ram"]), **tflm}
