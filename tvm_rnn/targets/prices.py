"""What generated code takes on each family of cores. `scripts/fit_prices` writes the figures."""

import json
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from tvm_rnn.support.files import data_directory
from tvm_rnn.targets.cpus import Target


class Price(NamedTuple):
    """Of a construct of C, a routine or a part of a kernel, when GCC builds it with -O2."""

    #: Cycles on a core that has a model of them, and instructions on any other.
    cost: float
    code_bytes: float
    stack_bytes: float


@cache
def prices_of(cpu: Target) -> Mapping[str, Price]:
    """Those of C, and the figures that each directory of `kernels/` declares for its kernels."""
    kernels = data_directory("kernels")
    paths = [kernels / "prices.json", *kernels.glob("*/figures.json")]
    rows = (row for path in paths for row in json.loads(path.read_text()).items())
    # Until a new name has been fitted, its instructions stand for its cycles.
    found = ((name, row.get(cpu.cycle_model) or row.get(cpu.prices)) for name, row in rows)
    return {name: Price(*figures) for name, figures in found if figures}
