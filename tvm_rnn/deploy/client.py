"""A client of the Project API, protocol 1."""

import base64
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tvm_rnn.deploy.options import Option
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.support.files import data_directory

SERVER_SCRIPT = "microtvm_api_server.py"
_LAUNCH_SCRIPT = "launch_microtvm_api_server.sh"
_PROTOCOL_VERSION = 1
#: The release whose Project API this client speaks; a server may refuse versions it does not know.
_TVM_VERSION = "0.18.0"
_EXIT_WAIT_SECONDS = 5


class ServerError(TvmRnnError):
    """A server could not be started, or failed in a method."""


class TransportTimeoutError(TvmRnnError):
    """The device did not take or give bytes in time."""


@dataclass(frozen=True)
class Timeouts:
    """In seconds; None for never."""

    retry: float | None
    handshake: float | None
    answer: float | None
    #: The user did not choose `answer`, so a quick model may be given less.
    adaptive: bool = False


@dataclass(frozen=True)
class ServerInfo:
    platform: str
    is_template: bool
    #: Of a generated project; absolute, or relative to the project.
    archive: Path
    options: list[Option]


class ProjectClient:
    """The methods of the running server of `directory`, a template or a generated project."""

    def __init__(self, directory: Path, requests: IO[bytes], replies: IO[bytes]) -> None:
        self.directory, self._requests, self._replies = directory, requests, replies
        self._id = 0
        self.info = self.query_info()  # which a server may expect first

    def query_info(self) -> ServerInfo:
        info = self.call("server_info_query", tvm_version=_TVM_VERSION)
        try:
            if info["protocol_version"] != _PROTOCOL_VERSION:
                raise ServerError(
                    f"the Project API server speaks protocol {info['protocol_version']}, and "
                    f"tvm-rnn only protocol {_PROTOCOL_VERSION}. Use another template."
                )
            return ServerInfo(
                platform=info["platform_name"],
                is_template=info["is_template"],
                archive=Path(info["model_library_format_path"] or ""),
                options=[Option.from_json(entry) for entry in info["project_options"]],
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise _malformed("server_info_query") from error

    def generate(self, archive: Path, project: Path, options: Mapping[str, object]) -> None:
        self.call(
            "generate_project",
            model_library_format_path=str(archive.absolute()),
            standalone_crt_dir="",
            project_dir=str(project.absolute()),
            options=options,
        )

    def build(self, options: Mapping[str, object]) -> None:
        self.call("build", options=options)

    def flash(self, options: Mapping[str, object]) -> None:
        self.call("flash", options=options)

    def open_transport(self, options: Mapping[str, object]) -> Timeouts:
        timeouts = self.call("open_transport", options=options)["timeouts"]
        return Timeouts(
            retry=timeouts["session_start_retry_timeout_sec"] or None,
            handshake=timeouts["session_start_timeout_sec"] or None,
            answer=timeouts["session_established_timeout_sec"] or None,
        )

    def close_transport(self) -> None:
        self.call("close_transport")

    def read(self, size: int, timeout: float | None) -> bytes:
        """Return from 1 to `size` bytes."""
        return base64.b85decode(self.call("read_transport", n=size, timeout_sec=timeout)["data"])

    def write(self, data: bytes, timeout: float | None) -> None:
        self.call("write_transport", data=base64.b85encode(data).decode(), timeout_sec=timeout)

    def call(self, method: str, **params: object) -> Any:
        self._id += 1
        request = {"jsonrpc": "2.0", "method": method, "params": params, "id": self._id}
        with contextlib.suppress(BrokenPipeError):  # the missing reply is reported next
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise ServerError(f"the Project API server stopped during {method}.")
        try:
            reply = json.loads(line)
            if "error" in reply:
                raise _exception(reply["error"]["message"], reply["error"].get("data") or {})
            return reply["result"]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _malformed(method) from error


def _malformed(method: str) -> ServerError:
    return ServerError(f"the Project API server's reply to {method} is not of protocol 1.")


def _exception(message: str, data: dict[str, str]) -> TvmRnnError:
    if message == "IoTimeoutError":
        return TransportTimeoutError("the firmware is not taking or giving data.")
    if message == "TransportClosedError":
        return TvmRnnError(f"the link to the firmware is lost: {data.get('detail', 'closed')}")
    if "traceback" in data:
        cause = data["traceback"].strip().splitlines()[-1]
        return ServerError(f"the Project API server failed {message}: {cause}")
    return ServerError(message)


@contextlib.contextmanager
def start_server(directory: Path) -> Iterator[ProjectClient]:
    """Run the server of a template or a generated project for the length of the block."""
    if os.name == "nt":  # a server takes its pipes as inherited descriptors
        raise ServerError(
            "building and running firmware needs Linux or macOS. On Windows, use WSL."
        )
    command = _server_command(directory)
    server_reads, client_writes = os.pipe()
    client_reads, server_writes = os.pipe()
    requests, replies = os.fdopen(client_writes, "wb"), os.fdopen(client_reads, "rb")
    command += ["--read-fd", str(server_reads), "--write-fd", str(server_writes)]
    server = None
    try:
        try:
            server = subprocess.Popen(
                command,
                cwd=directory,
                env=_server_environment(directory),
                stdin=subprocess.DEVNULL,
                pass_fds=(server_reads, server_writes),
            )
        except OSError as error:
            raise ServerError(f"cannot start {command[0]}: {error.strerror}.") from error
        finally:
            os.close(server_reads)
            os.close(server_writes)
        yield ProjectClient(directory, requests, replies)
    finally:
        # Closing the pipes is what tells a server to stop.
        with contextlib.suppress(BrokenPipeError):
            requests.close()
        replies.close()
        if server is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_EXIT_WAIT_SECONDS)
            server.kill()  # which does nothing once it has ended
            server.wait()


def _server_command(directory: Path) -> list[str]:
    script, launcher = directory.absolute() / SERVER_SCRIPT, directory.absolute() / _LAUNCH_SCRIPT
    if launcher.is_file():
        return [str(launcher), str(script)]
    if script.is_file():
        return [sys.executable, str(script)]
    raise ServerError(
        f"there is no Project API server ({SERVER_SCRIPT}) in {directory}. Check the path."
    )


def _server_environment(directory: Path) -> dict[str, str]:
    # Our servers take relative paths from here, although they start in their own directory.
    environment = {**os.environ, "TVM_RNN_CLIENT_DIRECTORY": str(Path.cwd())}
    if not (directory / "model.tar").exists():
        # A user's copy of one of our templates has left the shared `api_server` behind.
        search = [os.environ.get("PYTHONPATH"), str(data_directory("project_api"))]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, search))
    return environment
