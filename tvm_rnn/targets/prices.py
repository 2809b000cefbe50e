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


def declared_prices() -> dict[str, dict[str, list[float]]]:
    """Those of C, and the figures that each directory of `kernels/` declares for its kernels.

    Each name has a column for each family of cores and each cycle model.
    """
    kernels = data_directory("kernels")
    paths = [kernels / "prices.json", *kernels.glob("*/figures.json")]
    return dict(row for path in paths for row in json.loads(path.read_text()).items())


@cache
def prices_of(cpu: Target) -> Mapping[str, Price]:
    """Until a name has been fitted to a cycle model, its instructions stand for its cycles."""
    found = {
        name: columns.get(cpu.cycle_model or "") or columns.get(cpu.prices)
        for name, columns in declared_prices().items()
    }
    return {name: Price(*figures) for name, figures in found.items() if figures}
