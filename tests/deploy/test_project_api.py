"""The servers, spoken to as TVM 0.18's client does, and from a Python without this package."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from tests.deploy.archives import ONE_PER_PLATFORM, running, write_archive
from tvm_rnn.boards import find_board
from tvm_rnn.deploy.device import Kind
from tvm_rnn.deploy.link import Frame

HOST = find_board("host").template


class Server:
    def __init__(self, directory):
        server_reads, writes = os.pipe()
        reads, server_writes = os.pipe()
        # -S hides site-packages, and with it everything but the standard library.
        command = [sys.executable, "-S", "-E", directory / "microtvm_api_server.py"]
        command += ["--read-fd", str(server_reads), "--write-fd", str(server_writes)]
        self.process = subprocess.Popen(
            command, cwd=directory, pass_fds=(server_reads, server_writes)
        )
        os.close(server_reads)
        os.close(server_writes)
        self.requests, self.replies = os.fdopen(writes, "wb", 0), os.fdopen(reads, "rb")

    def send(self, method, **params):
        request = {"jsonrpc": "2.0", "method": method, "params": params, "id": 7}
        self.requests.write(json.dumps(request).encode() + b"\n")

    def reply(self, method, **params):
        self.send(method, **params)
        reply = json.loads(self.replies.readline())
        assert (reply.pop("jsonrpc"), reply.pop("id")) == ("2.0", 7)
        return reply

    def call(self, method, **params):
        reply = self.reply(method, **params)
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def error(self, method, **params):
        error = self.reply(method, **params)["error"]
        assert error.keys() == {"code", "message", "data"}
        return error["code"], error["message"]

    def write_frame(self, kind):
        data = base64.b85encode(Frame(kind, kind, b"").encode()).decode()
        self.call("write_transport", data=data, timeout_sec=None)

    def hang_up(self):
        self.requests.close()
        self.replies.close()

    def close(self):
        self.hang_up()
        self.process.wait(20)


@pytest.fixture
def start():
    with contextlib.ExitStack() as servers:
        yield lambda directory: servers.enter_context(contextlib.closing(Server(directory)))


def generation(archive, project, board="host", **options):
    return {
        "model_library_format_path": str(archive),
        "standalone_crt_dir": "",
        "project_dir": str(project),
        "options": {"project_type": "host_driven", "board": board, **options},
    }


@pytest.mark.parametrize("board", ONE_PER_PLATFORM)
def test_every_method_works_and_the_project_can_be_moved(start, archive, tmp_path, board):
    template = start(find_board(board).template)
    info = template.call("server_info_query", tvm_version="0.18.0")
    declared = info.pop("project_options")
    assert info == {
        "platform_name": find_board(board).platform,
        "is_template": True,
        "model_library_format_path": "",
        "protocol_version": 1,
    }
    for option in declared:
        assert len(option) == 7
        assert option["help"]
        assert option["required"] or option["optional"]
    options = {option["name"]: option["default"] for option in declared}
    options |= {"project_type": "host_driven", "board": board, "warning_as_error": "true"}
    request = generation(archive, tmp_path / "project") | {"options": options}
    assert template.call("generate_project", **request) is None

    moved = (tmp_path / "project").rename(tmp_path / "it's $(moved), =here")
    project = start(moved)
    info = project.call("server_info_query", tvm_version="0.18.0")
    assert not info["is_template"]
    assert Path(info["model_library_format_path"]).read_bytes() == archive.read_bytes()
    assert "has not been built" in project.error("flash", options=options)[1]
    assert project.call("build", options=options) is None
    assert project.call("flash", options=options) is None
    assert len(project.call("open_transport", options=options)["timeouts"]) == 3

    assert project.error("read_transport", n=1, timeout_sec=0) == (-32000, "IoTimeoutError")
    project.write_frame(Kind.RESET)
    expected = Frame(Kind.RESET, Kind.DONE, b"").encode()
    for byte in expected:
        data = project.call("read_transport", n=1, timeout_sec=20)["data"]
        assert base64.b85decode(data) == bytes([byte])
    for _ in range(2):
        assert project.call("close_transport") is None
    assert project.error("read_transport", n=1, timeout_sec=0) == (-32000, "TransportClosedError")


def test_bad_calls_get_their_codes_and_the_server_carries_on(start, archive, tmp_path):
    server = start(HOST)
    assert server.error("connect")[0] == -32601
    assert server.error("build")[0] == -32602
    assert server.error("build", options={}, force=True)[0] == -32602
    assert server.error("read_transport", n="1", timeout_sec=None)[0] == -32602
    assert server.error("write_transport", data='"', timeout_sec=None)[0] == -32602
    assert "is a template" in server.error("build", options={})[1]
    assert "File exists" in server.error("generate_project", **generation(archive, tmp_path))[1]
    request = generation(archive, tmp_path / "project", board=None)
    assert "board is required" in server.error("generate_project", **request)[1]


@pytest.mark.parametrize(("line", "codes"), [(b'{"method": "build"}', [-32600]), (b"{", [])])
def test_a_malformed_request_stops_the_server(start, line, codes):
    server = start(HOST)
    server.requests.write(line + b"\n")
    assert server.process.wait(20) == 0
    replies = map(json.loads, server.replies)
    assert [(reply["id"], reply["error"]["code"]) for reply in replies] == [
        (None, code) for code in codes
    ]


def test_definitions_and_extra_files_reach_the_build(start, tmp_path):
    archive = write_archive(tmp_path / "m.tar", running("return A + B + C;", '#include "extra.h"'))
    header, extra = tmp_path / "extra.h", tmp_path / "extra.tar"
    header.write_text("enum { C };")
    with tarfile.open(extra, "w") as tar:
        tar.add(header, "model/codegen/host/include/extra.h")
    options = {"compile_definitions": ["A", "B=2"], "extra_files_tar": str(extra)}
    start(HOST).call("generate_project", **generation(archive, tmp_path / "project", **options))
    start(tmp_path / "project").call("build", options={})


@pytest.mark.parametrize("escape", ["parent", "absolute", "link"])
def test_an_archive_cannot_write_outside_its_directory(start, archive, tmp_path, escape):
    names = {"parent": "../../outside", "absolute": str(tmp_path / "outside"), "link": "up"}
    member = tarfile.TarInfo(names[escape])
    if escape == "link":
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(archive, "a") as tar:
        tar.addfile(member)
        tar.addfile(tarfile.TarInfo("up/outside"))
    _, message = start(HOST).error("generate_project", **generation(archive, tmp_path / "project"))
    assert repr(member.name) in message
    assert list(tmp_path.iterdir()) == [archive]


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(
    not Path("/proc/thread-self/children").exists(), reason="needs Linux's list of children"
)
@pytest.mark.parametrize("board", ONE_PER_PLATFORM)
def test_a_hung_model_outlives_neither_client_nor_server(start, tmp_path, board):
    archive = write_archive(tmp_path / "m.tar", running("for (;;) {}"))
    directory = tmp_path / "project"
    start(find_board(board).template).call(
        "generate_project", **generation(archive, directory, board)
    )
    start(directory).call("build", options={})

    for ending in (None, signal.SIGINT, signal.SIGKILL):
        server = start(directory)
        server.call("open_transport", options={})
        server.write_frame(Kind.RUN)
        started = children(server.process.pid)
        assert started
        server.send("read_transport", n=1, timeout_sec=None)
        if ending is None:
            server.hang_up()  # which is all that a server sees of a client that is killed
        else:
            server.process.send_signal(ending)
        server.process.wait(20)
        deadline = time.monotonic() + 20
        while any(map(is_running, started)):
            assert time.monotonic() < deadline, f"a process survived {ending}"
            time.sleep(0.01)
