"""`tvmc run`: run an archive on the host or an emulated board."""

from __future__ import annotations

import argparse
from pathlib import Path

from tvm_rnn.boards import all_boards, find_board
from tvm_rnn.errors import TvmRnnError


def add_parser(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "run a compiled archive on the host or an emulated board"
    parser = commands.add_parser("run", help=summary, description=f"{summary.capitalize()}.")
    parser.set_defaults(execute=execute)
    add = parser.add_argument
    add("archive", type=Path, metavar="PATH", help="an archive from `tvmc compile`")
    add("--board", default="host", help=f"one of {', '.join(all_boards())} (default: host)")
    add("-i", "--inputs", type=Path, metavar="NPZ", help="arrays named after the model's inputs")
    add("-o", "--outputs", type=Path, metavar="NPZ", help="where to write output_0, output_1...")
    add(
        "--fill-mode",
        choices=("zeros", "ones", "random"),
        default="random",
        help="the values of inputs that are not given (default: random)",
    )
    add("--print-top", type=_positive, metavar="N", help="print the N largest values of output_0")
    add("--print-time", action="store_true", help="print an invocation's cost, and memory on Arm")
    add("--profile", action="store_true", help="print the cost of each layer")
    add("--repeat", type=_positive, default=1, metavar="N", help="measurements to take")
    add("--number", type=_positive, default=1, metavar="N", help="passes in each measurement")
    add(
        "--project-option",
        type=_pair,
        nargs="+",
        action="extend",
        default=[],
        metavar="K=V",
        help="options of the board's project, such as compiler=clang",
    )
    add("--list-options", action="store_true", help="list the project options and stop")

    # Flags of TVM 0.18, known so that they can be refused with a reason.
    add("--device", default="cpu", help=argparse.SUPPRESS)
    add("--end-to-end", action="store_true", help=argparse.SUPPRESS)
    add("--rpc-key", help=argparse.SUPPRESS)
    add("--rpc-tracker", help=argparse.SUPPRESS)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def execute(args: argparse.Namespace) -> None:
    from tvm_rnn.deploy.display import format_profile, format_time, format_top
    from tvm_rnn.deploy.npz import write_npz
    from tvm_rnn.deploy.run import run_archive
    from tvm_rnn.package.archive import read_archive

    _refuse_unsupported(args)
    if args.list_options:
        _list_options(args.board)
        return
    result = run_archive(
        args.archive,
        args.inputs,
        board=args.board,
        fill_mode=args.fill_mode,
        time=args.print_time,
        profile=args.profile,
        repeat=args.repeat,
        number=args.number,
        project_options=dict(args.project_option),
    )
    if args.outputs:
        write_npz(args.outputs, result.outputs)
    if args.print_time:
        print(format_time(result, args.board))
    if args.profile:
        print(format_profile(result, args.board))
    if args.print_top:
        output = result.outputs["output_0"]
        stacked = output.shape != read_archive(args.archive).outputs[0].shape
        for invocation in output if stacked else [output]:
            print(format_top(invocation, args.print_top))
    if not (args.outputs or args.print_time or args.profile or args.print_top):
        print(f"Ran {args.archive} on {args.board}. Add -o or --print-top to see its outputs.")


def _refuse_unsupported(args: argparse.Namespace) -> None:
    if args.device != "cpu":
        raise TvmRnnError(
            f"--device {args.device} is not supported: `tvmc run` builds the archive for a board "
            f"by itself. Give it the archive, and --board with one of {', '.join(all_boards())}."
        )
    if args.rpc_key or args.rpc_tracker:
        raise TvmRnnError(
            "--rpc-key and --rpc-tracker are not supported: every board runs on this machine. "
            "Choose one with --board."
        )
    if args.end_to_end:
        raise TvmRnnError(
            "--end-to-end is not supported: the model works in its caller's buffers, so there is "
            "no transfer to time. Use --print-time alone."
        )


def _list_options(board: str) -> None:
    from tvm_rnn.deploy.project import user_options

    for option in user_options(find_board(board)):
        values = option["choices"] or {"bool": ["true", "false"], "int": ["N"]}.get(option["type"])
        default = (
            "" if option["default"] is None else f" Default: {str(option['default']).lower()}."
        )
        print(f"{option['name']}={'|'.join(values or ['TEXT'])}\n    {option['help']}{default}")
