"""Measuring trials in parallel: packing them into images, and splitting those that fail."""

import contextlib
import math
import queue
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tvm_rnn.driver.choose.records import ErrorNo
from tvm_rnn.farm.runner import Outcome, Request, Runner, Timing, module_name
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.tune.image import Code, fits, image_bytes

#: Positions in the list of trials being measured.
_Image = list[int]


class Pool:
    def __init__(self, runner: Runner, timing: Timing) -> None:
        self.runner, self._timing = runner, timing
        self.cpu = find_cpu(runner.board.target_cpu)

    def measure(self, codes: Sequence[Code]) -> Generator[tuple[int, Outcome], None, None]:
        """Give each trial's position and outcome once, as they come."""
        events: queue.Queue[tuple[int, Outcome] | Future[list[_Image]]] = queue.Queue()
        stop, control = threading.Event(), image_bytes(self.runner.board, [])

        def run(image: _Image) -> list[_Image]:
            """Return the smaller images to try in place of one that cannot be built."""
            content = image_bytes(self.runner.board, [codes[n] for n in image])
            request = Request(content, list(range(len(image))), control)
            with contextlib.closing(self.runner.run(request, self._timing)) as outcomes:
                for outcome in outcomes:
                    if stop.is_set():
                        break
                    if outcome.error_no == ErrorNo.DEVICE_COMPILE and len(image) > 1:
                        return _split(image, outcome.message)
                    events.put((image[outcome.candidate], outcome))
            return []

        def submit(images: list[_Image]) -> int:
            for image in images:
                threads.submit(run, image).add_done_callback(events.put)
            return len(images)

        threads, unfinished = ThreadPoolExecutor(self.runner.parallel), 0
        try:
            unfinished = submit(self._packed(codes))
            while unfinished:
                if isinstance(event := events.get(), Future):
                    unfinished += submit(event.result()) - 1
                else:
                    yield event
        finally:
            stop.set()
            if unfinished:
                self.runner.cancel()
            threads.shutdown(cancel_futures=True)

    def _packed(self, codes: Sequence[Code]) -> list[_Image]:
        """As few images as fit the board and keep every thread busy, with alike shares of work."""
        board, count = self.runner.board, min(self.runner.parallel, len(codes))
        share = math.ceil(len(codes) / (count or 1))
        images: list[_Image] = []
        for n in sorted(range(len(codes)), key=lambda n: n % count):
            for image in images:
                if len(image) < share and fits(
                    [codes[m] for m in (*image, n)], board.flash, board.ram
                ):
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
