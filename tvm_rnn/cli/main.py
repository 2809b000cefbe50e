"""Argument parsing and exit statuses of `tvmc`."""

import argparse
import io
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tvm_rnn.cli import boards, export, inspect, micro, run, tune, validate, worker
from tvm_rnn.cli import compile as compile_command
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.version import __version__

EXIT_NO_COMMAND = 1
EXIT_REPORTED_ERROR = 4
EXIT_MISSING_PACKAGE = 5
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

#: The extra of the distribution that brings each optional package.
_EXTRAS = dict.fromkeys(("ai_edge_litert", "onnxruntime", "tflite_micro"), "validate")
_EXTRAS["xgboost"] = "tune"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tvmc", description="Compile recurrent networks for microcontrollers, and run them."
    )
    parser.add_argument("-v", "--verbose", action="count", default=0, help="show more detail")
    parser.add_argument("--version", action="version", version=f"tvm-rnn {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for command in (compile_command, inspect, run, validate, tune, worker, export, micro, boards):
        command.add_parser(commands)
    return parser


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that temporary projects and emulators go too."""
    previous = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _printing_safely() -> Iterator[None]:
    """Print any name in any encoding, and meet a full disk or closed pipe here, not at exit."""
    if not isinstance(stream := sys.stdout, io.TextIOWrapper):
        yield
        return
    stream.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    try:
        args = parser.parse_args(argv)
        if "execute" not in args:
            parser.print_help(sys.stderr)
            return EXIT_NO_COMMAND
        with _terminating_cleanly(), _printing_safely():
            return int(args.execute(args) or 0)
    except BrokenPipeError:  # as in `tvmc boards | head -1`
        return EXIT_BROKEN_PIPE
    except (TvmRnnError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return EXIT_REPORTED_ERROR
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(str(error.name).partition(".")[0])
        wanted = f"tvm-rnn[{extra}]" if extra else "tvm-rnn"
        print(
            f"Error: the Python package {error.name!r} is missing. Install it with: "
            + shlex.join([sys.executable, "-m", "pip", "install", wanted]),
            file=sys.stderr,
        )
        return EXIT_MISSING_PACKAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
