"""`tvmc worker`: offer one board to the clients of an RPC tracker."""

import argparse
import sys
from functools import partial
from typing import Any

import tvm_rnn
from tvm_rnn.cli import flags


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "worker",
        help="offer a board to `tune` and `run` through an RPC tracker",
        description="Offer a board to `tvmc tune` and `tvmc run` through TVM's RPC tracker. "
        "A worker compiles and runs whatever it is sent, with your rights.",
    )
    parser.set_defaults(execute=execute)
    add = parser.add_argument
    add("--board", required=True, help="a name from `tvmc boards`, or a board file")
    add("--rpc-tracker", required=True, metavar="HOST[:PORT]", help="the port defaults to 9090")
    add("--rpc-key", required=True, metavar="KEY", help="the name that clients ask for")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help="to listen at (default: 127.0.0.1)")
    add("--port", type=int, default=0, metavar="N", help="to listen at (default: any free one)")
    flags.add_build_flags(parser)


def execute(args: argparse.Namespace) -> None:
    options = flags.pick(args, "host", "port", "platform", "project_options")
    log = partial(print, file=sys.stderr)
    tvm_rnn.serve_board(args.board, args.rpc_tracker, args.rpc_key, log=log, **options)
