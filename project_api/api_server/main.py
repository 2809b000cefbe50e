"""The life of a server process: its command line, and stopping with its client."""

import argparse
import contextlib
import os
import select
import signal
import sys
import threading

from api_server import jsonrpc
from api_server.project import Project

#: Clients start a server in its own directory. One that names the user's here has relative paths
#: in options and in the environment taken from there.
_CLIENT_DIRECTORY = "TVM_RNN_CLIENT_DIRECTORY"
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(project: Project) -> None:
    parser = argparse.ArgumentParser(description=f"Project API server for {project.platform}.")
    parser.add_argument("--read-fd", type=int, required=True, help="descriptor of the requests")
    parser.add_argument("--write-fd", type=int, required=True, help="descriptor for the replies")
    parser.add_argument("--debug", action="store_true", help="print each command that is run")
    args = parser.parse_args()
    project.debug = args.debug
    os.chdir(os.environ.get(_CLIENT_DIRECTORY, "."))

    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())
    threading.Thread(target=_stop_with_client, args=[os.dup(args.write_fd)], daemon=True).start()
    try:
        requests, replies = os.fdopen(args.read_fd, "rb"), os.fdopen(args.write_fd, "wb")
        with contextlib.suppress(BrokenPipeError), requests, replies:
            jsonrpc.serve(project, requests, replies)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        project.close_transport()


def _stop_with_client(reply_fd: int) -> None:
    """Interrupt even a build or a blocking read once nobody is left to read the reply."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    watch = select.poll()
    watch.register(reply_fd, select.POLLERR | select.POLLHUP)
    watch.poll()
    os.kill(os.getpid(), signal.SIGTERM)
