"""Board farms, with TVM's own tracker and real workers, all on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.deploy.archives import M4, needs_arm, running, sample_inputs, write_archive
from tvm_rnn import TvmRnnError, run_archive
from tvm_rnn.cli.main import main
from tvm_rnn.deploy.measure import Plan
from tvm_rnn.driver.choose.records import config_key, read_records
from tvm_rnn.farm import client, wire, worker
from tvm_rnn.farm.run import run_on_farm
from tvm_rnn.farm.runner import Request, Timing
from tvm_rnn.farm.tracker import Tracker, parse_farm
from tvm_rnn.targets.boards import find_board
from tvm_rnn.tune.farm import FarmRunner
from tvm_rnn.tune.image import image_bytes

pytest.importorskip("tornado")
psutil = pytest.importorskip("psutil")

LOOPBACK = "127.0.0.1"
MODEL = str(Path(__file__).parents[2] / "benchmarks/models/stream_gru_int8.tflite")
UNTIMED = Plan(time=False, profile=False, repeat=1, number=1)


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Site:
    """A tracker, and the workers that a test starts."""

    def __init__(self):
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address, self.workers = f"{LOOPBACK}:{self.port}", []
        self.start_tracker()

    def start_tracker(self):
        flags = f"--host {LOOPBACK} --port {self.port} --port-end {self.port + 1} --silent"
        command = [sys.executable, "-m", "tvm.exec.rpc_tracker", *flags.split()]
        self.tracker = subprocess.Popen(command, start_new_session=True)
        until(lambda: self.servers() is not None)

    def stop_tracker(self):
        os.killpg(self.tracker.pid, signal.SIGKILL)
        self.tracker.wait()
        until(lambda: self.servers() is None)

    def servers(self):
        address = wire.Address(LOOPBACK, self.port)
        with contextlib.suppress(OSError), contextlib.closing(Tracker(address)) as tracker:
            return tracker.servers()
        return None

    def free_keys(self):
        """As TVM's own client sees them."""
        from tvm import rpc

        queues = rpc.connect_tracker(LOOPBACK, self.port).summary()["queue_info"]
        return [key for key, queue in queues.items() if queue["free"]]

    def flags(self, key):
        return ["--rpc-tracker", self.address, "--rpc-key", key]

    def start_workers(self, *boards, key, **environment):
        command = [sys.executable, "-m", "tvm_rnn", "worker", *self.flags(key), "--board"]
        count, env = len(self.servers()) + len(boards), os.environ | environment
        self.workers += [psutil.Popen([*command, board], env=env) for board in boards]
        until(lambda: len(self.servers()) == count)
        return self.workers[-len(boards) :]

    def stop_workers(self):
        while self.workers:
            process = self.workers.pop()
            if process.poll() is None:
                process.kill()
            process.wait()
        until(lambda: not self.servers())

    def run(self, key, archive, **farm):
        return run_on_farm(
            client.Farm(self.address, key, **farm), archive, None, "ones", UNTIMED, None
        )


@pytest.fixture(scope="module")
def tracked_site():
    site = Site()
    yield site
    site.stop_tracker()


@pytest.fixture
def site(tracked_site):
    yield tracked_site
    tracked_site.stop_workers()


@pytest.fixture
def refused(capsys):
    def run(*arguments):
        assert main([str(argument) for argument in arguments]) == 4
        return capsys.readouterr().err

    return run


def emulator_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return any("qemu" in child.name() for child in process.children(recursive=True))
    return False


@pytest.mark.parametrize(
    ("text", "address"),
    [("farm-1", ("farm-1", 9090)), ("127.0.0.1:91", (LOOPBACK, 91)), ("[::1]:91", ("::1", 91))],
)
def test_tracker_addresses(text, address):
    assert parse_farm(text, "key") == (address, "key")


@pytest.mark.parametrize("text", ["", ":9090", "host:", "host:0", "host:65536", "tcp://host:1"])
def test_other_text_is_not_an_address(text):
    with pytest.raises(TvmRnnError, match="Give HOST or HOST:PORT"):
        parse_farm(text, "key")


def test_a_missing_tracker_is_named(archive, refused, monkeypatch):
    monkeypatch.setattr(worker, "FIRST_CONTACT_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        flags = ["--rpc-tracker", f"{LOOPBACK}:{deaf.getsockname()[1]}", "--rpc-key", "key"]
        assert "no RPC tracker answers" in refused("run", archive, *flags)
        assert "no RPC tracker answers" in refused("worker", "--board", "host", *flags)


def test_flags_that_cannot_be_honoured_are_refused(site, archive, refused):
    run, serve = ["run", archive, *site.flags("key")], ["worker", *site.flags("key"), "--board"]
    assert "Give them to `tvmc worker`" in refused(*run, "--project-option", "verbose=true")
    assert "builds its own project" in refused(*run, "--device", "micro")
    assert "unknown board" in refused(*serve, "uno")
    assert "unknown project option" in refused(*serve, "host", "--project-option", "colour=red")
    assert "already in use" in refused(*serve, "host", "--port", site.port)
    assert "without spaces or colons" in refused(*serve, "host", "--rpc-key", "a:b")


def test_the_workers_of_a_key_must_have_the_board(site, archive, refused):
    site.start_workers("host", M4, key="mixed")
    assert "'m7'. Choose from mixed" in refused("run", archive, *site.flags("m7"))
    run = ["run", archive, *site.flags("mixed")]
    assert f"has the board host, not {M4}" in refused(*run, "--board", M4)
    assert "a key of its own" in refused(*run)


@needs_arm
def test_a_worker_gives_what_a_local_run_gives(site, archive):
    (process,) = site.start_workers(M4, key="m4")
    listening = [c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
    assert listening == [LOOPBACK]
    inputs, plan = sample_inputs(2), Plan(time=False, profile=True, repeat=1, number=1)
    remote = run_on_farm(client.Farm(site.address, "m4"), archive, inputs, "ones", plan, None)
    local = run_archive(archive, inputs, board=M4, profile=True)
    np.testing.assert_equal(vars(remote), vars(local))


def test_a_worker_outlasts_bad_jobs_lost_clients_and_its_tracker(site, archive, tmp_path, refused):
    (process,) = site.start_workers("host", key="pc")
    broken = write_archive(tmp_path / "broken.tar", running("not C"))
    assert f"cannot build {broken}" in refused("run", broken, *site.flags("pc"))
    wire.connect(site.servers()[0].address).close()

    site.stop_tracker()
    site.start_tracker()
    until(site.servers)
    warnings = []
    with ThreadPoolExecutor() as pool:
        result = pool.submit(site.run, "pc", archive, warn=warnings.append)
        until(process.children)[0].kill()
        assert result.result().outputs["output_1"].tolist() == [[1, 1, 1]]
    assert len(warnings) == 1
    assert "dropped a job" in warnings[0]


@needs_arm
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_worker_leaves_nothing_behind(site, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(client, "RECOVERY_SECONDS", 0)
    (scratch := tmp_path / "scratch").mkdir()
    (process,) = site.start_workers(M4, key="m4", TMPDIR=str(scratch))
    endless = write_archive(tmp_path / "endless.tar", running("for (;;) {}"))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(site.run, "m4", endless)
        until(lambda: emulator_of(process))
        started = process.children(recursive=True)
        process.send_signal(ending)
        with pytest.raises(TvmRnnError, match="all workers with the key 'm4' have gone"):
            result.result()
    until(lambda: not any(map(is_alive, [process, *started])))
    assert not list(scratch.iterdir())


def test_a_frozen_worker_is_given_up(site, archive, monkeypatch):
    monkeypatch.setattr(client, "RECOVERY_SECONDS", 0)
    monkeypatch.setattr(wire, "SILENCE_SECONDS", 0.3)
    (process,) = site.start_workers("host", key="pc")
    until(lambda: "pc" in site.free_keys())
    process.suspend()
    with pytest.raises(TvmRnnError, match="has stopped answering"):
        site.run("pc", archive)


def test_a_worker_offers_itself_again_if_its_client_never_comes(site):
    site.start_workers("host", key="pc")
    tickets = set()
    with contextlib.closing(Tracker(wire.Address(LOOPBACK, site.port))) as tracker:
        for _ in range(2):
            tracker.request("pc")
            tickets.add(until(lambda: tracker.ticket(0.1)))
    assert len(tickets) == 2


@needs_arm
def test_tuning_loses_no_trial_with_a_worker(site, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(client, "RECOVERY_SECONDS", 0)
    victim, survivor = site.start_workers(M4, M4, key="m4")
    log = tmp_path / "records.json"
    tune = ["tune", MODEL, "--target=rnn-mcu", "--board", M4, *site.flags("m4"), "-o", str(log)]
    tune += ["--tuner", "gridsearch", "--tasks", "0", "--trials"]

    def kill_at_work(process):
        until(lambda: emulator_of(process))
        process.kill()

    with ThreadPoolExecutor() as pool:
        pool.submit(kill_at_work, victim)
        assert main([*tune, "6"]) == 0
        assert victim.wait(10) == -signal.SIGKILL
        finished = log.read_text()
        records = read_records([log]).records
        assert len({config_key(record.config) for record in records}) == len(records) == 6
        assert not any(record.error_no for record in records)

        pool.submit(kill_at_work, survivor)
        assert "all workers with the key 'm4' have gone" in refused(*tune, "12")
    assert log.read_text().startswith(finished)


def test_a_worker_without_a_compiler_fails_no_candidate(site):
    site.start_workers("host", key="pc", PATH="", CC="")
    site.start_workers("host", key="pc")
    image, warnings = image_bytes(find_board("host"), []), []
    runner = FarmRunner(client.Farm(site.address, "pc", warn=warnings.append))
    outcomes = [list(runner.run(Request(image, [0], image), Timing())) for _ in range(2)]
    assert [outcome.error_no for (outcome,) in outcomes] == [0, 0]
    assert len(warnings) == 1
    assert "It gets no more jobs" in warnings[0]


def test_only_the_unfinished_candidates_are_sent_again(site):
    (process,) = site.start_workers("host", key="pc")
    image, warnings = image_bytes(find_board("host"), []), []
    runner = FarmRunner(client.Farm(site.address, "pc", warn=warnings.append))
    outcomes = runner.run(Request(image, [0] * 200, image), Timing())
    next(outcomes)
    process.children()[0].kill()
    assert sum(1 for _ in outcomes) == 199
    assert len(warnings) == 1


def test_a_worker_beyond_loopback_warns(monkeypatch):
    class Exposed(socket.socket):
        def getsockname(self):
            return "0.0.0.0", 1

    def stop(line):
        raise InterruptedError(line)

    monkeypatch.setattr(worker, "_listen", lambda host, port: Exposed())
    with pytest.raises(InterruptedError, match="can run any code on this machine"):
        worker.serve_board("host", LOOPBACK, "pc", host="0.0.0.0", log=stop)
