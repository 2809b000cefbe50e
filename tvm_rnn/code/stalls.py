"""The cycles that generated code waits for a slow flash, from its tree.

Code is read from the flash when it first runs, and again on each trip of a loop that the cache
cannot hold. So in most models each kernel starts cold on every step.
"""

from typing import NamedTuple

from tvm_rnn.code import expressions as ex
from tvm_rnn.code import statements as st
from tvm_rnn.code.estimate import Arguments, Estimator, bound_arguments, trips_of
from tvm_rnn.code.flash_reads import FlashReads
from tvm_rnn.targets.flash import FlashTiming

#: A loop just beyond the cache misses on every row. Its size is only estimated, so the share of
#: misses rises between two multiples of the cache's: for assembly, and for what a compiler makes.
_ASSEMBLY_LIMITS, _C_LIMITS = (0.98, 1.04), (1.0, 1.4)
#: The core and the prefetch work at once, but neither evenly, so together they take somewhat longer
#: than the slower: this norm of the two.
_OVERLAP = 6


class Stalls(NamedTuple):
    code: float
    data: float


class _Frame(NamedTuple):
    """The call that a block is run in."""

    arguments: Arguments
    is_assembly: bool = False
    #: Its misses of data in a cycle, each of which keeps the flash from reading code.
    density: float = 0


class StallEstimator:
    def __init__(self, estimator: Estimator, reads: FlashReads, flash: FlashTiming) -> None:
        self._estimator, self._reads, self._flash = estimator, reads, flash

    def stalls(self, block: st.Block) -> Stalls:
        """Of one run from cold caches, with the functions that it calls."""
        data = self._reads.misses(block) * self._flash.wait_states
        return Stalls(self._fetching(block, _Frame({})), data)

    def _fetching(self, block: st.Block, frame: _Frame) -> float:
        straight, stalls = list[st.Statement](), 0.0
        for statement in block:
            if isinstance(statement, st.Loop):
                trips, copies = trips_of(statement, frame.arguments)
                again = max(trips - copies, 0) * self._overflow(statement, copies, frame)
                trip = [*statement.body, st.Part(statement.overhead, 1 / copies)]
                # No prefetch foresees the jump back.
                stalls += again / copies * self._flash.wait_states
                stalls += (copies + again) * self._fetching(trip, frame)
            elif isinstance(statement, st.If):
                stalls += sum(share * self._fetching(arm, frame) for share, arm in statement.arms)
            elif statement.children:
                stalls += self._fetching(statement.children, frame)
            elif isinstance(statement, st.Evaluate) and self._is_function(statement.call):
                stalls += self._calling(statement)
            else:
                straight.append(statement)
        return stalls + self._straight(straight, frame.density)

    def _is_function(self, x: ex.Expr) -> bool:
        return isinstance(x, ex.Call) and x.function in self._estimator.functions

    def _calling(self, statement: st.Evaluate) -> float:
        call = statement.call
        assert isinstance(call, ex.Call)
        callee = self._estimator.functions[call.function]
        density = self._reads.misses([statement]) / max(self._estimator.cost([statement]), 1)
        # The call itself takes a row or so, and both it and the return jump into cold code.
        jumps = 3 * self._flash.wait_states
        frame = _Frame(bound_arguments(callee, call), callee.is_assembly, density)
        return jumps + self._fetching(callee.framed, frame)

    def _overflow(self, loop: st.Loop, copies: float, frame: _Frame) -> float:
        """The share of its code that a trip has to read again."""
        size = self._estimator.loop_bytes(loop) - copies * self._skipped_bytes(loop.body)
        fits, overflows = _ASSEMBLY_LIMITS if frame.is_assembly else _C_LIMITS
        caches = size / max(self._flash.code_cache_bytes, 1)
        return min(max((caches - fits) / (overflows - fits), 0), 1)

    def _skipped_bytes(self, block: st.Block) -> int:
        """A choice is there for the sake of its shorter arm, so that is taken to be usual."""
        return sum(
            max(self._estimator.block_bytes([st.Evaluate(arm)]) for arm in (x.first, x.second))
            for x in st.expressions_in(block)
            if isinstance(x, ex.Choice)
        )

    def _straight(self, block: st.Block, density: float) -> float:
        flash, cycles = self._flash, self._estimator.cost(block)
        size = max(self._estimator.block_bytes(block) - self._skipped_bytes(block), 0)
        rows, misses = size / flash.row_bytes, density * cycles
        if not flash.prefetch:
            return rows * flash.wait_states
        core = cycles + misses * flash.wait_states
        reading = (rows + misses) * (flash.wait_states + 1)
        both = float((core**_OVERLAP + reading**_OVERLAP) ** (1 / _OVERLAP))
        return min(both - core, rows * (flash.wait_states + 1))
