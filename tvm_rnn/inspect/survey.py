"""Judge a model on every known board, each with the code for its own core."""

from dataclasses import replace
from functools import cache

from tvm_rnn.driver.build import Build, build
from tvm_rnn.driver.choose.budget import Limit
from tvm_rnn.driver.choose.search import least_weight_bytes
from tvm_rnn.driver.passes import Compilation, rerun_with
from tvm_rnn.inspect.result import BoardFit
from tvm_rnn.lower.emit.cost import estimate_cost
from tvm_rnn.ops.foreign import CustomKernel
from tvm_rnn.ops.scan import all_nodes
from tvm_rnn.report import CompileReport
from tvm_rnn.support.progress import no_progress
from tvm_rnn.targets.boards import Board, list_boards

#: Of the size of a matrix with its padding, what another kernel may be left with.
_MIN_PACKED = 0.85


def survey_boards(unit: Compilation) -> tuple[BoardFit, ...]:
    """`--max-flash` and `--max-ram` hold on each board too, where they are below its memory."""
    # A plug-in may give each core a kernel of its own, which is then part of the graph.
    depends_on_core = any(isinstance(node.op, CustomKernel) for node in all_nodes(unit.model.graph))

    @cache
    def build_for(cpu: str | None, flash: int | None, ram: int | None) -> Build:
        within = f" within {flash:,} B and {ram:,} B" if flash else ""
        unit.progress(f"Estimating for {cpu or 'portable C'}{within}")
        options = replace(unit.options, cpu=cpu, target=None, max_flash=flash, max_ram=ram)
        if depends_on_core and not options.quantize:
            built = build(rerun_with(unit, options))
        else:
            built = build(replace(unit, options=options, progress=no_progress))
        return built

    def judge(board: Board, flash: int, ram: int) -> BoardFit:
        built = build_for(board.target_cpu, None, None)
        if not _fits(built.report, flash, ram) and _might_fit(built, flash, ram):
            built = build_for(board.target_cpu, flash, ram)
        report, cost = built.report, estimate_cost(built.module, board.slow_flash)
        return BoardFit(
            board=board.name,
            cpu=board.cpu,
            emulated=board.emulated,
            fits=_fits(report, flash, ram),
            flash=report.footprint.flash,
            flash_limit=flash,
            ram=report.footprint.total_ram,
            ram_limit=ram,
            cost=cost.total,
            unit=cost.unit,
            seconds=cost.seconds(board.clock_hz),
        )

    budget = unit.options.budget
    return tuple(
        judge(board, _within(board.flash, budget.flash), _within(board.ram, budget.ram))
        for board in list_boards()
        if board.flash and board.ram
    )


def _within(size: int, limit: Limit | None) -> int:
    return min(size, limit.size) if limit else size


def _fits(report: CompileReport, flash: int, ram: int) -> bool:
    return report.footprint.flash_bound <= flash and report.footprint.ram_bound <= ram


def _might_fit(built: Build, flash: int, ram: int) -> bool:
    """No choice of kernels shrinks the weights much, nor the state, inputs and outputs at all."""
    report = built.report
    largest = max((layer.weight_bytes for layer in report.layers), default=0)
    weights = max(largest * _MIN_PACKED, least_weight_bytes(built.program.choices))
    return weights <= flash and report.state_bytes + report.io_bytes <= ram
