"""Child processes that cannot outlive the server."""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from tvm_rnn.errors import on_os_error


@contextlib.contextmanager
def supervised(command: Sequence[str], **arguments: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start `command`, and kill it and its descendants on leaving the block.

    A server that gets SIGKILL runs no clean-up. So the child joins the process group of a shell
    that waits on a pipe from the server, and kills its own group when that closes for any reason.
    """
    guard = subprocess.Popen(
        ["/bin/sh", "-c", "read -r line; kill -s KILL 0"],
        stdin=subprocess.PIPE,
        preexec_fn=os.setpgrp,
    )
    with contextlib.ExitStack() as children, guard:
        with on_os_error(f"cannot start {command[0]}"):
            child = subprocess.Popen(
                command, preexec_fn=lambda: os.setpgid(0, guard.pid), **arguments
            )
        yield children.enter_context(child)
