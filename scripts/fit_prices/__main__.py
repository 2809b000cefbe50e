"""Measure the probes and the sample models, solve for the prices, and write them to `kernels/`."""

from __future__ import annotations

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from scripts.fit_prices.measure import Bench
from scripts.fit_prices.observations import Observation, observe
from scripts.fit_prices.probes import with_probes
from scripts.fit_prices.samples import modules
from tvm_rnn.support.files import data_directory
from tvm_rnn.targets.cpus import CPUS
from tvm_rnn.targets.prices import Price, declared_prices

#: A core of each family. On Helium the compilers differ most, so its costs lie between theirs.
_COMPILERS = {
    "cortex-m0": ["gcc"],
    "cortex-m3": ["gcc"],
    "cortex-m4": ["gcc"],
    "cortex-m55": ["gcc", "clang"],
}
#: A probe counts less than a model's own code, in which registers are scarce.
_PROBE_WEIGHT = 0.6
#: Errors count in proportion to what was measured, plus this much.
_FLOORS = {"cost": 100, "code_bytes": 40, "stack_bytes": 100}
#: Settles the prices of names that always come together.
_RIDGE = 1e-4
#: Each round gives less weight to what is further overestimated, as code that is folded away is.
_ROUNDS, _OUTLIER = 6, 0.1

Weighted = tuple[Observation, float]
#: By name and then by column, the fields of a `Price`.
Prices = dict[str, dict[str, list[float]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=Path("build/prices"))
    parser.add_argument("--cores", nargs="+", choices=_COMPILERS, default=list(_COMPILERS))
    options = parser.parse_args()
    directory = options.directory.resolve()
    bench, cpus = Bench(directory), [CPUS[core] for core in options.cores]
    groups: dict[tuple[str, str], list[Weighted]] = defaultdict(list)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        jobs = []
        for number, module in enumerate(modules(directory, cpus)):
            probed = [(with_probes(module), _PROBE_WEIGHT)] if number < len(cpus) else []
            for each, weight in [*probed, (module, 1.0)]:
                for compiler in _COMPILERS[str(module.program.cpu.name)]:
                    seen = observe(bench, each, compiler)
                    jobs.append((threads.submit(_gathered, seen), weight))
        for number, (job, weight) in enumerate(jobs, 1):
            for found in job.result():
                groups[found.column, found.quantity].append((found, weight))
            print(f"Build {number} of {len(jobs)}", flush=True)

    prices: Prices = defaultdict(lambda: defaultdict(lambda: [0.0] * len(Price._fields)))
    for (column, quantity), group in groups.items():
        for name, figure in _solve(group, f"{quantity} on {column}").items():
            prices[name][column][Price._fields.index(quantity)] = figure
    fitted = {column for column, _ in groups}
    for name, columns in declared_prices().items():
        for column in columns.keys() - fitted:
            prices[name][column] = columns[column]
    _write(prices)


def _gathered(seen: Iterable[Observation]) -> list[Observation]:
    return list(seen)


def _solve(group: Sequence[Weighted], title: str) -> dict[str, float]:
    """Least squares of the relative errors, with no price below zero."""
    names = sorted({name for seen, _ in group for name in seen.counts})
    counts = np.array([[seen.counts.get(name, 0) for name in names] for seen, _ in group])
    measured, floor = np.array([seen.measured for seen, _ in group]), _FLOORS[group[0][0].quantity]
    sizes, errors = np.sqrt(measured + floor), np.zeros(len(group))
    for _ in range(_ROUNDS):
        weights = [weight for _, weight in group] / sizes / np.maximum(errors / _OUTLIER, 1) ** 0.5
        rows = counts * weights[:, None]
        ridge = np.diag(np.sqrt(_RIDGE) * np.linalg.norm(rows, axis=0))
        wanted = np.concatenate([measured * weights, np.zeros(len(names))])
        figures = nnls(np.vstack([rows, ridge]), wanted, maxiter=100 * len(names))[0]
        # Errors relative to the measurement alone would favour prices that are too low.
        sizes = np.maximum(measured, counts @ figures) + floor
        errors = (counts @ figures - measured) / sizes
    middle, high = np.percentile(np.abs(errors), [50, 95])
    print(f"{title}: {len(group)} observations, half within {middle:.1%}, 95% within {high:.1%}")
    return {name: round(float(figure), 2) for name, figure in zip(names, figures, strict=True)}


def _write(prices: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """The parts of a kernel are named after its template, such as `dsp/matvec_bytes`."""
    files: dict[str, list[str]] = defaultdict(list)
    for name, columns in sorted(prices.items()):
        path = f"{name.partition('/')[0]}/figures.json" if "/" in name else "prices.json"
        files[path].append(f"{json.dumps(name)}: {json.dumps(columns)}")
    for path, rows in files.items():
        (data_directory("kernels") / path).write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
