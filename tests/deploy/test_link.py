"""The wire protocol against real firmware, over a line that loses and corrupts bytes."""

import random
import struct
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.deploy.archives import ACCUMULATOR, LENGTH, sample_inputs, write_archive
from tvm_rnn import TvmRnnError
from tvm_rnn.deploy import device as device_module
from tvm_rnn.deploy.client import Timeouts, TransportTimeoutError
from tvm_rnn.deploy.device import Device, Kind
from tvm_rnn.deploy.link import Frame, Link
from tvm_rnn.deploy.project import temporary_project
from tvm_rnn.deploy.timeouts import RunTimeout
from tvm_rnn.package.archive import read_archive
from tvm_rnn.targets.boards import find_board

QUICK = Timeouts(retry=0.02, handshake=20, answer=20)


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    source = ACCUMULATOR.replace("END(0)", "tvmgen_toy_layer_end(0, state, 4 * (step + 1))")
    archive = read_archive(write_archive(tmp_path_factory.mktemp("link") / "model.tar", source))
    with temporary_project(archive, find_board("host"), {}) as project:
        project.start(layer_hooks=True)
        yield project


@pytest.fixture
def project(built_project):
    built_project.server.open_transport({})  # fresh firmware, with no answers left on the line
    return built_project


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]


DAMAGE = {
    "lost": lambda data: b"",
    "corrupted": flip_a_bit,
    "cut short": lambda data: data[:-3],
    "doubled": lambda data: data * 2,
    "after a banner": lambda data: b"*** Booting ***\r\n\xdb" * 400 + data,
}


class NoisyLine:
    """Damages every other transfer in one direction."""

    def __init__(self, stream, direction, damage):
        self.stream, self.direction, self.damage = stream, direction, damage
        self.transfers = 0

    def carry(self, direction, data):
        if direction != self.direction:
            return data
        self.transfers += 1
        return self.damage(data) if self.transfers % 2 else data

    def read(self, size, timeout):
        return self.carry("answers", self.stream.read(size, timeout))

    def write(self, data, timeout):
        self.stream.write(self.carry("requests", data), timeout)


def first_inputs(length):
    x, gain = (array[0] for array in sample_inputs(1).values())
    return [x[:, :length], gain]


def assert_runs_once_each(line, project, length):
    """Three invocations of the accumulator, moving only `length` elements to keep it quick."""
    sums, scaled = project.archive.outputs
    archive = replace(project.archive, outputs=(replace(sums, shape=(1, length)), scaled))
    device = Device(line, QUICK, archive)
    x, gain = first_inputs(length)
    device.reset()
    for _ in range(3):
        device.invoke([x, gain])
    sums, scaled = device.outputs()
    assert np.array_equal(sums, 3 * x.astype(int))
    assert np.array_equal(scaled, 3 * gain)


@pytest.mark.parametrize("direction", ["requests", "answers"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_each_invocation_runs_exactly_once(project, direction, damage):
    assert_runs_once_each(NoisyLine(project.server, direction, DAMAGE[damage]), project, 16)


class RandomLine(NoisyLine):
    """Drops, doubles and corrupts single bytes in both directions."""

    def __init__(self, stream, seed, rate):
        self.stream, self.random, self.rate, self.errors = stream, random.Random(seed), rate, 0

    def carry(self, direction, data):
        return b"".join(self.carry_byte(bytes([byte])) for byte in data)

    def carry_byte(self, byte):
        if self.random.random() >= self.rate:
            return byte
        self.errors += 1
        return self.random.choice([b"", byte * 2, self.random.randbytes(1), b"\xc0", b"\xdb"])


@pytest.mark.parametrize(
    ("seed", "rate", "length"), [(0, 0.01, 80), (1, 0.03, 16), (2, 5e-4, 2000)]
)
def test_random_byte_errors_change_nothing(project, seed, rate, length):
    line = RandomLine(project.server, seed, rate)
    assert_runs_once_each(line, project, length)
    assert line.errors > 5


class PolledUart:
    """Holds one byte while the firmware is busy, which a run is for several repeats."""

    def __init__(self, stream):
        self.stream, self.repeats_left, self.last, self.overruns = stream, 0, None, 0

    def write(self, data, timeout):
        if self.repeats_left:
            self.repeats_left -= 1
            self.overruns += 1
            # The firmware finds the byte that the register held, and the rest of the last copy.
            data = b"" if self.repeats_left else data[:1] + data[len(data) // 2 :]
        elif data != self.last and Frame.decode(data[1:-1]).kind == Kind.RUN:
            self.repeats_left, self.last = 3, data
        self.stream.write(data, timeout)

    def read(self, size, timeout):
        if self.repeats_left:
            raise TransportTimeoutError
        return self.stream.read(size, timeout)


def test_a_uart_that_overruns_during_a_run(project):
    line = PolledUart(project.server)
    assert_runs_once_each(line, project, 16)
    assert line.overruns == 9


def test_a_trace_gives_each_layers_output_once(project):
    device = Device(RandomLine(project.server, 3, 0.01), QUICK, project.archive)
    x, gain = first_inputs(5)
    expected = [(0, x[0, : step + 1].astype("<i4").tobytes()) for step in range(5)]
    assert list(device.trace([x, gain])) == [*expected, (1, None)]
    assert device.layer_cost(0)[1] == 5


@pytest.mark.parametrize("new_host", [False, True])
def test_an_abandoned_trace_runs_to_its_end(project, new_host):
    device = Device(project.server, QUICK, project.archive)
    x, gain = first_inputs(LENGTH)
    next(device.trace([x, gain]))
    if new_host:
        device = Device(project.server, QUICK, project.archive)
    device.invoke([x, gain])
    assert np.array_equal(device.outputs()[0], 2 * x.astype(int))


def test_a_trace_needs_the_hooks(project):
    device = Device(project.server, QUICK, replace(project.archive, layers=()))
    with pytest.raises(TvmRnnError, match="no layer hooks"):
        next(device.trace(first_inputs(1)))


@pytest.mark.parametrize("lost", [Kind.WRITE, Kind.RUN, Kind.STEP, Kind.READ])
def test_a_restart_is_never_passed_over(project, lost):
    class Restarting(RandomLine):
        def write(self, data, timeout):
            self.stream.write(data, timeout)
            if not self.errors and Frame.decode(data[1:-1]).kind == lost:
                self.errors += 1
                self.stream.open_transport({})

    device = Device(Restarting(project.server, 0, 0), QUICK, project.archive)
    with pytest.raises(TvmRnnError, match="restarted during the run"):
        list(device.trace(first_inputs(1)))
    with pytest.raises(TvmRnnError, match="restarted during the run"):
        device.invoke(first_inputs(1))


def test_every_byte_value_survives_framing():
    frame = Frame(0xC0DB, Kind.DONE, bytes(range(256)) + b"\xdb\xdc\xdb\xdd\xc0")
    encoded = frame.encode()
    assert encoded.count(b"\xc0") == 2
    assert Frame.decode(encoded[1:-1]) == frame


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        (Kind.WRITE, struct.pack("<HI", 0, LENGTH) + b"x"),
        (Kind.WRITE, struct.pack("<HI", 0, 0xFFFFFFFF) + b"xx"),
        (Kind.WRITE, struct.pack("<HI", 2, 0) + b"x"),
        (Kind.WRITE, b""),
        (Kind.READ, struct.pack("<HIH", 4, 0, 1)),
        (Kind.READ, struct.pack("<HIH", 2, 0, 4097)),
        (Kind.READ, struct.pack("<HIH", 0xFFFF, 0, 1)),
        (Kind.LAYER, struct.pack("<I", 2)),
        (Kind.STEP, b""),
        (0x7F, b""),
    ],
)
def test_requests_out_of_bounds_are_refused(project, kind, payload):
    link = Link(project.server, retry=None)
    link.exchange(Kind.HELLO, b"", 20)
    assert link.exchange(kind, payload, 20).kind == Kind.REFUSED


def test_another_model_is_noticed(project):
    with pytest.raises(TvmRnnError, match="holds another model"):
        Device(project.server, QUICK, replace(project.archive, sha256=bytes(32)))


def test_another_protocol_version_is_noticed(project, monkeypatch):
    monkeypatch.setattr(device_module, "PROTOCOL_VERSION", 3)
    with pytest.raises(TvmRnnError, match=r"speaks version 2 .* version 3"):
        Device(project.server, QUICK, project.archive)


class OtherDevice:
    """Replies to each request with what `reply` makes of it."""

    def __init__(self, reply):
        self.reply, self.waiting = reply, b""

    def write(self, data, timeout):
        self.waiting = self.reply(data)

    def read(self, size, timeout):
        data, self.waiting = self.waiting, b""
        if not data:
            time.sleep(timeout)
            raise TransportTimeoutError
        return data


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda data: b"", "no reply .* port .* baud rate .* flashed"),
        (lambda data: data, "only echoes"),
        (lambda data: b"\x1b[1;32mHello World!\r\n", "other firmware, .*Hello World!'"),
        (lambda data: random.Random(0).randbytes(99), "unreadable bytes .* baud rate"),
    ],
)
def test_a_failed_greeting_is_explained(built_project, reply, message):
    with pytest.raises(TvmRnnError, match=message):
        Device(OtherDevice(reply), replace(QUICK, handshake=0.1), built_project.archive)


def test_a_board_that_falls_silent_is_not_given_the_models_time(project):
    line = NoisyLine(project.server, "requests", lambda data: data)
    device = Device(line, Timeouts(retry=0.02, handshake=1, answer=None), project.archive)
    line.stream = OtherDevice(lambda data: b"")
    with pytest.raises(TvmRnnError, match="stopped replying for 1 s"):
        device.invoke(first_inputs(LENGTH))


def test_a_board_that_dies_in_an_invocation_is_not_given_the_whole_minute(project, monkeypatch):
    monkeypatch.setattr("tvm_rnn.deploy.timeouts._MAX_SLOWDOWN", 0)  # whatever this machine's load
    line = NoisyLine(project.server, "requests", lambda data: data)
    device = Device(line, Timeouts(0.02, handshake=1, answer=60, adaptive=True), project.archive)
    device.invoke(first_inputs(1))
    line.stream = OtherDevice(lambda data: b"")
    with pytest.raises(TvmRnnError, match=r"did not finish in 1 s.*power.*timeout_sec"):
        device.invoke([])


def test_the_wait_follows_the_model():
    timeouts = Timeouts(0.25, handshake=5, answer=60, adaptive=True)
    assert RunTimeout(timeouts, 0, None).seconds == 60
    run_timeout = RunTimeout(timeouts, 840_000, 84_000_000)
    waits = [run_timeout.seconds]
    for took in (0.02, 2, 0.02, 30):
        run_timeout.record(took)
        waits.append(run_timeout.seconds)
    assert waits == [10, 5, 25, 25, 60]


@pytest.mark.parametrize(("chosen", "expected"), [(None, 30), (60, 60), (0, None)])
def test_a_chosen_timeout_is_never_shortened(built_project, chosen, expected):
    options = {**built_project.options, "timeout_sec": chosen}
    run_timeout = replace(built_project, options=options).connect()._run_timeout
    run_timeout.record(1)
    assert run_timeout.seconds == expected
