"""How long to wait for an invocation, during which busy firmware is as silent as a dead board."""

from tvm_rnn.deploy.client import Timeouts

#: Several times what soft float takes on a Cortex-M0, to leave room for the model's other work.
_MAX_CYCLES_PER_MAC = 500
#: Taken for a core that does not report its clock.
_SLOW_CLOCK_HZ = 16_000_000
#: How much longer than the longest so far an invocation may take.
_MAX_SLOWDOWN = 10


class RunTimeout:
    def __init__(self, timeouts: Timeouts, macs: int, clock_hz: int | None) -> None:
        self._timeouts = timeouts
        self._estimate = macs * _MAX_CYCLES_PER_MAC / (clock_hz or _SLOW_CLOCK_HZ) or None
        self._longest = 0.0

    def record(self, seconds: float) -> None:
        """Learn from a whole invocation."""
        self._longest = max(self._longest, seconds)
        self._estimate = self._longest * _MAX_SLOWDOWN

    @property
    def seconds(self) -> float | None:
        """None for no limit."""
        limit, margin = self._timeouts.answer, self._timeouts.handshake
        if not self._timeouts.adaptive or self._estimate is None or not limit or not margin:
            return limit
        return min(limit, margin + round(self._estimate))
