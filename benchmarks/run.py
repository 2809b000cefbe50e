"""Measure cost, flash and RAM on emulated Cortex-M boards, and print Markdown tables."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import tables, tools
from benchmarks.cases import MODELS, Case, prepare_case
from benchmarks.contenders import CONTENDERS
from benchmarks.errors import BenchmarkError
from benchmarks.measure import CORES, Row, fastest
from benchmarks.page import PAGE, update_page
from benchmarks.stated import stated_figures
from tvm_rnn import TvmRnnError


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    try:
        rows = list(_measure_suite(options.models, options.cores, options.compilers))
        figures = f"{tools.describe(options.compilers)}\n\n{tables.render(rows)}"
        print("All figures are emulated. Those marked as stated were not measured in this run.")
        print(figures)
        if options.update_docs:
            update_page(PAGE, figures)
    except (BenchmarkError, TvmRnnError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=MODELS,
        default=list(MODELS),
        metavar="MODEL",
        help=f"default: all of {', '.join(MODELS)}",
    )
    parser.add_argument(
        "--cores", nargs="+", choices=CORES, default=list(CORES), help="default: all"
    )
    parser.add_argument(
        "--compilers",
        nargs="+",
        choices=tools.COMPILERS,
        default=tools.default_compilers(),
        help="the fastest build counts; default: gcc, and clang if it is installed",
    )
    parser.add_argument(
        "--update-docs", action="store_true", help="also rewrite the tables of docs/performance.md"
    )
    options = parser.parse_args(argv)
    chosen = {*options.models, *options.cores, *options.compilers}
    if options.update_docs and chosen != {*MODELS, *CORES, *tools.COMPILERS}:
        parser.error("--update-docs needs every model and core, and both GCC and Clang")
    return options


def _measure_suite(models: list[str], cores: list[str], compilers: list[str]) -> Iterator[Row]:
    for number, name in enumerate(models, 1):
        _progress(f"[{number}/{len(models)}] {name}")
        with tempfile.TemporaryDirectory(prefix="tvm-rnn-bench-") as directory:
            case = prepare_case(MODELS[name], Path(directory))
            for core in cores:
                yield _measure_row(case, core, compilers)


def _measure_row(case: Case, core: str, compilers: list[str]) -> Row:
    figures = {}
    for name, build in CONTENDERS.items():
        if archives := build(case, core):
            best = figures[name] = fastest(case, archives, core, compilers)
            _progress(f"    {core:12}{name:15}{best.cost:12,.0f} {CORES[core].unit}")
    return Row(case.name, core, case.macs, figures | stated_figures(case.name, core))


def _progress(line: str) -> None:
    """On standard error, so that standard output is only Markdown."""
    print(line, file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
