"""Figures of peers that a run does not build. stated.json holds them, with their method."""

from __future__ import annotations

import json
from pathlib import Path

from benchmarks.measure import Figures

PEERS = {"tflm": "TFLM + CMSIS-NN (stated)", "best": "best peer (stated)"}


def stated_figures(model: str, core: str) -> dict[str, Figures]:
    results = json.loads(Path(__file__).with_name("stated.json").read_bytes())["results"]
    entry = results.get(model, {}).get(core, {})
    return {title: Figures(**entry[key]) for key, title in PEERS.items() if key in entry}
