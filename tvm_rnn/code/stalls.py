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
#: misses rises between these multiples of the cache's.
_FITS, _OVERFLOWS = 0.95, 1.15
#: The core and the prefetch work at once, but neither evenly, so together they take somewhat longer
#: than the slower: this norm of the two.
_OVERLAP = 4


class Stalls(NamedTuple):
    code: float
    data: float


class StallEstimator:
    def __init__(self, estimator: Estimator, reads: FlashReads, flash: FlashTiming) -> None:
        self._estimator, self._reads, self._flash = estimator, reads, flash

    def stalls(self, block: st.Block) -> Stalls:
        """Of one run from cold caches, with the functions that it calls."""
        data = self._reads.misses(block) * self._flash.wait_states
        return Stalls(self._fetching(block, {}, 0), data)

    def _fetching(self, block: st.Block, arguments: Arguments, density: float) -> float:
        """`density` is the misses of data in a cycle, for each of which the flash is taken."""
        straight, stalls = list[st.Statement](), 0.0
        for statement in block:
            if isinstance(statement, st.Loop):
                trips, copies = trips_of(statement, arguments)
                again = max(trips - copies, 0) * self._overflow(statement)
                trip = [*statement.body, st.Part(statement.overhead, 1 / copies)]
                # No prefetch foresees the jump back.
                stalls += again / copies * self._flash.wait_states
                stalls += (copies + again) * self._fetching(trip, arguments, density)
            elif isinstance(statement, st.If):
                stalls += sum(s * self._fetching(a, arguments, density) for s, a in statement.arms)
            elif statement.children:
                stalls += self._fetching(statement.children, arguments, density)
            elif isinstance(statement, st.Evaluate) and self._is_function(statement.call):
                stalls += self._calling(statement)
            else:
                straight.append(statement)
        return stalls + self._straight(straight, density)

    def _is_function(self, x: ex.Expr) -> bool:
        return isinstance(x, ex.Call) and x.function in self._estimator.functions

    def _calling(self, statement: st.Evaluate) -> float:
        assert isinstance(call := statement.call, ex.Call)
        callee = self._estimator.functions[call.function]
        density = self._reads.misses([statement]) / max(self._estimator.cost([statement]), 1)
        # The call itself takes a row or so, and both it and the return jump into cold code.
        jumps = 3 * self._flash.wait_states
        return jumps + self._fetching(callee.framed, bound_arguments(callee, call), density)

    def _overflow(self, loop: st.Loop) -> float:
        share = self._estimator.loop_bytes(loop) / max(self._flash.code_cache_bytes, 1)
        return min(max((share - _FITS) / (_OVERFLOWS - _FITS), 0), 1)

    def _straight(self, block: st.Block, density: float) -> float:
        flash, cycles = self._flash, self._estimator.cost(block)
        rows, misses = self._estimator.block_bytes(block) / flash.row_bytes, density * cycles
        if not flash.prefetch:
            return rows * flash.wait_states
        core = cycles + misses * flash.wait_states
        reading = (rows + misses) * (flash.wait_states + 1)
        both = float((core**_OVERLAP + reading**_OVERLAP) ** (1 / _OVERLAP))
        return min(both - core, rows * (flash.wait_states + 1))
