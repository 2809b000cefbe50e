"""Damaged and hostile archives, arrays, records and board files give a result or one message."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import os
import tarfile
import tracemalloc
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.fuzz.damage import cases, damage_bytes, damage_json
from tvm_rnn import TvmRnnError, export_archive
from tvm_rnn.deploy.inputs import prepare_feed
from tvm_rnn.deploy.timeouts import RunTimeout
from tvm_rnn.driver.choose.lookup import Lookup
from tvm_rnn.driver.choose.records import Record, encode, read_records
from tvm_rnn.ir.dtypes import INT8
from tvm_rnn.lower.schedule.workloads import MatvecWorkload, PassWorkload
from tvm_rnn.package import tar
from tvm_rnn.package.archive import Ports, TensorInfo, read_archive
from tvm_rnn.support.npz import read_arrays, read_npz
from tvm_rnn.targets.boards import find_board, list_boards, row_of
from tvm_rnn.targets.cpus import find_cpu
from tvm_rnn.targets.weights import SYMMETRIC_WEIGHTS

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/0.1"
ARCHIVE = (FIXTURES / "model.tar.gz").read_bytes()
with tarfile.open(fileobj=io.BytesIO(ARCHIVE)) as _tar:
    FILES = {member.name: _tar.extractfile(member).read() for member in _tar}


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "project_api")
    import api_server.generate

    return api_server


def fuzz(path, count, damage, *readers):
    """Each reader must take some of the files and refuse some, or the damage tests nothing."""
    outcomes = Counter()
    for seed, rng in cases(count):
        path.write_bytes(damage(rng))
        for reader in readers:
            try:
                reader(path)
                outcomes[reader, "read"] += 1
            except TvmRnnError as error:
                assert "\n" not in str(error), seed
                outcomes[reader, "refused"] += 1
            except Exception as error:
                raise AssertionError(f"seed {seed} in {reader.__name__}") from error
    assert len(outcomes) == 2 * len(readers), outcomes


@contextlib.contextmanager
def refused_in_little_memory(reason, most_bytes=8 << 20):
    tracemalloc.start()
    try:
        with pytest.raises(TvmRnnError, match=reason):
            yield
        assert tracemalloc.get_traced_memory()[1] < most_bytes
    finally:
        tracemalloc.stop()


def header(name, **fields):
    member = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(member, key, value)
    return member.tobuf(tarfile.PAX_FORMAT)


def tar_bytes(files, extra=b""):
    blocks = [
        header(n, size=len(data)) + data + bytes(-len(data) % 512) for n, data in files.items()
    ]
    return b"".join(blocks) + extra + bytes(1024)


def test_archives_with_damaged_metadata(tmp_path, servers):
    metadata = json.loads(FILES["./metadata.json"])
    (module,) = metadata["modules"].values()
    for key in module.keys() - {"inputs", "outputs", "layers", "isa", "export_datetime"}:
        del module[key]  # nothing reads them, so they would only dilute the damage

    def damage(rng):
        text = json.dumps(damage_json(metadata, rng))
        return tar_bytes(FILES | {"./metadata.json": text.encode()})

    def run(path):
        archive = read_archive(path)
        prepare_feed(archive, {}, "random", "inputs")
        RunTimeout(None, sum(layer.macs for layer in archive.layers), None)

    def export(path):
        export_archive(path, tmp_path / "exported", kind="cmake", name="net")

    def generate(path):
        model = read_archive(path)
        servers.binding.binding_source(model)
        servers.demo._data_source(model, {})

    fuzz(tmp_path / "m.tar", 60, damage, run, export, generate)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_compressed_archive_is_refused_or_the_same(tmp_path, compress):
    whole, expected = compress(tar_bytes(FILES)), read_archive(FIXTURES / "model.tar.gz")

    def same(path):
        found = read_archive(path)
        assert (found.sources, found.headers) == (expected.sources, expected.headers)

    fuzz(tmp_path / "m", 60, lambda r: damage_bytes(whole, r) if r.random() < 0.9 else whole, same)


def test_archives_with_damaged_headers(tmp_path):
    def damage(rng):
        """With a right checksum, so that the header is believed."""
        blocks = header(rng.choice(["a.c", "é" * 80]), size=3)
        first = bytearray(damage_bytes(blocks[:160], rng).ljust(160, b"\0")[:160] + blocks[160:512])
        first[148:156] = b" " * 8
        first[156:157] = rng.choice([first[156:157], *map(str.encode, "0123456xgLKS")])
        first[148:156] = b"%06o\0 " % sum(first)
        rest = (
            damage_bytes(blocks[512:], rng) if blocks[512:] and rng.random() < 0.3 else blocks[512:]
        )
        return tar_bytes(FILES, bytes(first) + rest + b"abc".ljust(512, b"\0"))

    def unpack(path):
        tar.unpack(path, tmp_path / "a/b")

    fuzz(tmp_path / "m.tar", 200, damage, read_archive, unpack)
    assert {p.name for p in (*tmp_path.iterdir(), *(tmp_path / "a").iterdir())} == {
        "m.tar",
        "a",
        "b",
    }


HOSTILE = {
    "parent": (header("a/../../escaped"), "outside the archive's directory"),
    "symbolic link": (header("l", type=tarfile.SYMTYPE, linkname=".."), "a link"),
    "hard link": (header("l", type=tarfile.LNKTYPE, linkname="../m.tar"), "a link"),
    "device": (header("d", type=tarfile.CHRTYPE), "a device"),
    "pipe": (header("p", type=tarfile.FIFOTYPE), "a device"),
    "sparse": (header("s", pax_headers={"GNU.sparse.map": "0,0"}), "a sparse file"),
    "duplicate": (header("metadata.json"), "twice"),
    "deep": (header("a/" * 1500 + "b"), "unusable name"),
    "huge": (header("h", size=1 << 40), "256 MiB"),
    "negative size": (header("n", pax_headers={"size": "-1536"}), "damaged"),
    "huge header": (header("x", type=tarfile.XHDTYPE, size=1 << 32), "damaged"),
    "bad checksum": (header("late.c").replace(b"late", b"lost"), "damaged"),
    "countless": (header("d", type=tarfile.DIRTYPE) * 10_001, "10,000 members"),
}


@pytest.mark.parametrize("kind", [*HOSTILE, "absolute"])
def test_a_hostile_archive_is_refused_before_anything_is_written(tmp_path, kind):
    extra, reason = HOSTILE.get(kind) or (header(str(tmp_path / "escaped")), "outside")
    path = tmp_path / "m.tar"
    path.write_bytes(tar_bytes(FILES, extra))
    with pytest.raises(TvmRnnError, match=reason):
        read_archive(path)
    with pytest.raises(TvmRnnError, match=reason):
        tar.unpack(path, tmp_path / "unpacked")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("start", [header("zeros", size=300 << 20), tar_bytes(FILES)], ids=len)
def test_a_gzip_bomb_is_refused(tmp_path, start):
    (tmp_path / "m").write_bytes(gzip.compress(start) + gzip.compress(bytes(1 << 20)) * 301)
    with refused_in_little_memory("256 MiB"):
        read_archive(tmp_path / "m")


def test_huge_metadata_and_tensors_are_refused(tmp_path):
    metadata = json.loads(FILES["./metadata.json"])
    (module,) = metadata["modules"].values()
    module["inputs"][0] |= {"shape": [1 << 30], "dtype": "int8", "size": 1 << 30}
    texts = {"64 MiB": json.dumps(metadata), "8 MiB": " " * (9 << 20), "damaged": "[" * 100_000}
    for reason, text in texts.items():
        (tmp_path / "m").write_bytes(tar_bytes(FILES | {"./metadata.json": text.encode()}))
        with pytest.raises(TvmRnnError, match=reason):
            read_archive(tmp_path / "m")


def zip_bytes(members, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return content.getvalue()


def npy_bytes(fields, data):
    text = repr(fields).encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + data


@pytest.mark.filterwarnings("ignore")
def test_damaged_arrays(tmp_path):
    (tensor,) = read_archive(FIXTURES / "model.tar.gz").inputs
    fields = {"descr": tensor.dtype.str, "fortran_order": True, "shape": list(tensor.shape)}

    def damage(rng):
        stage = rng.randrange(4)
        given = damage_json(fields, rng) if stage == 0 else dict(fields)
        with contextlib.suppress(TypeError, KeyError):
            given["shape"] = tuple(given["shape"])
        npy = npy_bytes(given, bytes(tensor.size))
        npy = damage_bytes(npy, rng) if stage == 1 else npy
        if rng.random() < 0.2:
            return npy
        whole = zip_bytes({f"{tensor.name}.npy": npy}, rng.choice([0, zipfile.ZIP_DEFLATED]))
        return damage_bytes(whole, rng) if stage > 1 else whole

    def run(path):
        prepare_feed(Ports([tensor], (), {}, {}), read_npz(path), "zeros", str(path))

    fuzz(tmp_path / "in.npz", 400, damage, run, read_arrays)


def test_arrays_past_the_limits_are_refused(tmp_path):
    npy = npy_bytes({"descr": "|i1", "fortran_order": False, "shape": (1,)}, b"\0")
    bomb = bytearray(zip_bytes({"x.npy": npy}, zipfile.ZIP_DEFLATED))
    size_at = bomb.rindex(b"PK\x01\x02") + 24
    bomb[size_at : size_at + 4] = (1 << 30).to_bytes(4, "little")
    files = {
        "512 MiB": bomb,
        "method that NumPy does not write": zip_bytes({"x.npy": npy}, zipfile.ZIP_BZIP2),
        "two arrays of one name": zip_bytes({"x.npy": npy, "x": npy}),
    }
    for reason, content in files.items():
        (tmp_path / "in.npz").write_bytes(content)
        with refused_in_little_memory(reason):
            read_npz(tmp_path / "in.npz")


def test_too_many_invocations_are_refused():
    small, large = (
        TensorInfo(n, (k,), np.dtype("int8"), None, None) for n, k in [("a", 1), ("b", 999)]
    )
    for count, reason in [(1_000_001, "at most 1,000,000"), (100_000, "not given")]:
        with refused_in_little_memory(reason):
            prepare_feed(
                Ports([small, large], (), {}, {}),
                {"a": np.zeros((count, 1), np.int8)},
                "random",
                "inputs",
            )


def test_damaged_records_are_skipped_or_usable(tmp_path):
    cpu, measured = (
        find_cpu("cortex-m4"),
        {"costs": (1e-3,), "unit": "cycles", "flash": 9, "ram": 9},
    )
    workloads = (
        MatvecWorkload(INT8, SYMMETRIC_WEIGHTS, 64, 32, 8, True),
        PassWorkload(8, "tanh.int16*1", 1, False),
    )
    sound = [
        Record(cpu=cpu, board="b", workload=workload, config=config, count=500, **measured)
        for workload in workloads
        for config in (workload.heuristic(cpu), workload.space(cpu)[-1])
    ]
    lines = [encode(record).encode() for record in sound]
    skipped = Counter()
    for seed, rng in cases(150):
        line = rng.choice(lines)
        as_json = json.dumps(damage_json(json.loads(line), rng)).encode()
        (tmp_path / "log").write_bytes(as_json if seed % 4 else damage_bytes(line, rng))
        found = read_records([tmp_path / "log"]).records
        skipped[not found] += 1
        for record in found:
            lookup = Lookup(record.cpu, record.board, [*sound, record])
            for workload in (record.workload, *workloads):
                assert lookup(record.cpu, workload).config in workload.space(record.cpu), seed
    assert len(skipped) == 2


def test_record_files_past_the_limits_are_refused(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b"\n" * 250_001)
    with pytest.raises(TvmRnnError, match="250,000 lines"):
        read_records([path])
    os.truncate(path, 1 << 32)
    with refused_in_little_memory("64 MiB", 80 << 20):
        read_records([path])
    path.write_bytes(b"1 " * 1_000_000)
    assert read_records([path]).warnings == [f"{path}: skipped line 1: damaged, or cut off."]


def test_damaged_board_files(tmp_path):
    rows = list(map(row_of, list_boards()))

    def damage(rng):
        table = {"base": rng.choice(rows), "mine": {"extends": "base", "clock_hz": 8e6}}
        if rng.random() < 0.2:
            return damage_bytes(json.dumps(table).encode(), rng)
        return json.dumps(damage_json(table, rng)).encode()

    def find(path):
        assert find_board(f"{path}:mine").name == "mine"

    fuzz(tmp_path / "b.json", 150, damage, find)


def test_board_files_past_the_limits_are_refused(tmp_path):
    memories = {f"M{n}": {"origin": n << 10, "length": "1K"} for n in range(40)}
    crowded = json.dumps({"b": {"extends": "nucleo_f401re", "memories": memories}})
    for reason, text in {"128 KiB": " " * (1 << 20), "at most 30 others": crowded}.items():
        (tmp_path / "b.json").write_text(text)
        with pytest.raises(TvmRnnError, match=reason):
            find_board(tmp_path / "b.json")
    with pytest.raises(TvmRnnError, match="cannot read"):
        find_board("~no such user/b.json")


@pytest.mark.parametrize("reader", [read_archive, read_npz, find_board])
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path, reader):
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(TvmRnnError, match="is not a file"):
        reader(tmp_path / "pipe.json")
