"""Sharing trials among runners: packing images, and getting past those that fail."""

from __future__ import annotations

import contextlib
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tvm_rnn.driver.choose.records import ErrorNo
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.farm.runner import Outcome, Request, Runner, RunnerLostError, module_name
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.tune.image import Code, fits, image_bytes

#: Positions in the list of trials being measured.
_Image = list[int]


@dataclass(frozen=True)
class Timing:
    """How each trial is run; see `Request`."""

    number: int = 1
    repeat: int = 1
    min_repeat_ms: int = 0
    timeout: int = 60

    def request(self, count: int) -> Request:
        return Request(
            candidates=list(range(count)),
            number=self.number,
            repeat=self.repeat,
            min_repeat_ms=self.min_repeat_ms,
            timeout=self.timeout,
        )


class Pool:
    def __init__(
        self,
        runners: Sequence[Runner],
        timing: Timing,
        tell: Callable[[str], None] = lambda _news: None,
    ) -> None:
        self.facts = runners[0].facts
        for runner in runners:
            if differing := [
                k for k, v in runner.facts.items() if (k, v) not in self.facts.items()
            ]:
                raise TvmRnnError(
                    f"the boards differ in {', '.join(differing)}, so their costs cannot be "
                    "compared. Give each kind of board and compiler its own key."
                )
        self.cpu = find_cpu(self.facts["cpu"])
        self.runners, self._timing, self._tell = list(runners), timing, tell
        #: Of each runner that has been seen to build and run an empty image.
        self._units: dict[int, str] = {}

    def measure(self, codes: Sequence[Code]) -> Generator[tuple[int, Outcome], None, None]:
        """Give each trial's position and outcome once, as they come."""
        waiting, idle, done = deque(self._packed(codes)), list(self.runners), set()
        busy: dict[Future[list[_Image]], tuple[Runner, _Image]] = {}
        events: queue.Queue[tuple[int, Outcome] | Future[list[_Image]]] = queue.Queue()
        stop = threading.Event()

        def run(runner: Runner, image: _Image) -> list[_Image]:
            """Return the smaller images to try in place of one that cannot be built."""
            with contextlib.closing(self._run(runner, [codes[n] for n in image])) as outcomes:
                for outcome in outcomes:
                    if stop.is_set():
                        break
                    if outcome["error_no"] == ErrorNo.DEVICE_COMPILE:
                        outcomes.close()
                        if len(image) > 1:
                            return _split(image, outcome["message"])
                        outcome["unit"] = self._proven_unit(runner)
                    events.put((image[outcome["candidate"]], outcome))
            return []

        def cancel() -> None:
            stop.set()
            for runner, _ in busy.values():
                runner.cancel()

        with ThreadPoolExecutor(len(idle)) as threads, contextlib.ExitStack() as afterwards:
            afterwards.callback(cancel)
            while waiting or busy:
                while waiting and idle:
                    runner, image = idle.pop(), waiting.popleft()
                    future = threads.submit(run, runner, image)
                    busy[future] = runner, image
                    future.add_done_callback(events.put)
                event = events.get()
                if not isinstance(event, Future):
                    done.add(event[0])
                    yield event
                    continue
                runner, image = busy.pop(event)
                try:
                    waiting += event.result()
                    idle.append(runner)
                except RunnerLostError as error:
                    self.runners.remove(runner)
                    if not self.runners:
                        raise
                    self._tell(f"Going on with one board fewer: {str(error).rstrip('.')}")
                    if rest := [n for n in image if n not in done]:
                        waiting.append(rest)

    def _run(self, runner: Runner, codes: Sequence[Code]) -> Generator[Outcome, None, None]:
        return runner.run(image_bytes(self.cpu, codes), self._timing.request(len(codes) or 1))

    def _proven_unit(self, runner: Runner) -> str:
        """A missing compiler, say, must not go on record as a fault of every candidate."""
        if id(runner) in self._units:
            return self._units[id(runner)]
        (outcome,) = self._run(runner, [])
        if outcome["error_no"]:
            raise RunnerLostError(f"cannot measure on {self.facts['board']}: {outcome['message']}")
        return self._units.setdefault(id(runner), outcome["unit"])

    def _packed(self, codes: Sequence[Code]) -> list[_Image]:
        """As few images as fit the board and keep every runner busy, with alike shares of work."""
        count = min(len(self.runners), len(codes))
        most, memory = (
            math.ceil(len(codes) / (count or 1)),
            (self.facts["flash"], self.facts["ram"]),
        )
        images: list[_Image] = []
        for n in sorted(range(len(codes)), key=lambda n: n % count):
            for image in images:
                if len(image) < most and fits([codes[m] for m in (*image, n)], *memory):
                    image.append(n)
                    break
            else:
                images.append([n])
        return images


def _split(image: _Image, message: str) -> list[_Image]:
    """Set apart the trials that the compiler names, or else halve the image."""
    named = [n for place, n in enumerate(image) if f"{module_name(place)}_" in message]
    parts = [[n] for n in named] + [[n for n in image if n not in named]]
    return [part for part in parts if part] if named else [image[0::2], image[1::2]]
