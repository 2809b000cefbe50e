"""The wire protocol against real firmware, over a line that loses and corrupts bytes."""

import struct
from dataclasses import replace

import pytest

from tests.deploy.archives import LENGTH, sample_inputs, write_archive
from tvm_rnn import TvmRnnError
from tvm_rnn.boards import find_board
from tvm_rnn.deploy import device as device_module
from tvm_rnn.deploy.client import Timeouts
from tvm_rnn.deploy.device import Device, Kind
from tvm_rnn.deploy.link import Frame, Link
from tvm_rnn.deploy.project import temporary_project
from tvm_rnn.package.archive import read_archive

QUICK = Timeouts(retry=0.02, handshake=20, answer=20)


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    archive = read_archive(write_archive(tmp_path_factory.mktemp("link") / "model.tar"))
    with temporary_project(archive, find_board("host"), {}) as project:
        project.start(layer_hooks=False)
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


@pytest.mark.parametrize("direction", ["requests", "answers"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_each_invocation_runs_exactly_once(project, direction, damage):
    # Outputs of one short frame each: a long one spans reads, and would be damaged every time.
    sums, scaled = project.archive.outputs
    archive = replace(project.archive, outputs=(replace(sums, shape=(1, 16)), scaled))
    device = Device(NoisyLine(project.server, direction, DAMAGE[damage]), QUICK, archive)
    x, gain = (array[0] for array in sample_inputs(1).values())
    device.reset()
    for _ in range(3):
        device.invoke([x, gain])
    assert device.outputs()[0].tolist() == (3 * x[:, :16].astype(int)).tolist()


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
        (Kind.LAYER, struct.pack("<I", 0)),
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
    monkeypatch.setattr(device_module, "PROTOCOL_VERSION", 2)
    with pytest.raises(TvmRnnError, match=r"speaks version 1 .* version 2"):
        Device(project.server, QUICK, project.archive)


def test_silence_is_reported(project):
    line = NoisyLine(project.server, "requests", DAMAGE["lost"])
    with pytest.raises(TvmRnnError, match="did not answer HELLO"):
        Device(line, Timeouts(retry=None, handshake=0.05, answer=None), project.archive)
