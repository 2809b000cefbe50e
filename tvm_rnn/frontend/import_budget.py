"""Count the work of an import, so that a small file cannot ask for any amount of it."""

from collections.abc import Iterable
from dataclasses import dataclass

from tvm_rnn import limits
from tvm_rnn.ir.graph import Value

_INDEX_BYTES = 4  # moving a narrower constant takes no less time


@dataclass
class ImportBudget:
    operators: int = 0
    folded_bytes: int = 0

    def converted(self, results: Iterable[object] = ()) -> None:
        """Count one operator, with those of its results that are new."""
        self.operators += 1
        for result in results:
            if isinstance(result, Value) and result.is_constant:
                self.folded_bytes += result.size * max(result.array.itemsize, _INDEX_BYTES)
        limits.check_total(
            self.folded_bytes, limits.MAX_FOLDED_BYTES, "bytes to compute from its constants"
        )
