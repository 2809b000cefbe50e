"""`tvmc boards`"""

import argparse
import json
from dataclasses import asdict
from typing import Any

from tvm_rnn.support.tables import format_table
from tvm_rnn.targets.boards import Board, find_board, list_boards

_HEADINGS = ("Board", "Platform", "Core", "FPU", "MHz", "Flash", "RAM", "Emulated")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "boards",
        help="list the boards that --board takes",
        description="List the stock boards, and those of the files that TVM_RNN_BOARDS names.",
    )
    parser.add_argument("--board", help="show only this board, or check this .json board file")
    parser.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")
    parser.set_defaults(execute=execute)


def execute(args: argparse.Namespace) -> None:
    boards = [find_board(args.board)] if args.board else list_boards()
    if args.json:
        print(json.dumps([_facts(board) for board in boards], indent=2))
        return
    print(format_table([_HEADINGS, *map(_cells, boards)], "<<<<>>><", ""))


def _facts(board: Board) -> dict[str, Any]:
    """With all of its flash's timing, also what follows from its part and clock."""
    return asdict(board) | {"flash_timing": asdict(board.slow_flash) if board.slow_flash else None}


def _cells(board: Board) -> tuple[str, ...]:
    megahertz = f"{board.clock_hz / 1e6:g}" if board.clock_hz else None
    sizes = (f"{size // 1024} KiB" if size else None for size in (board.flash, board.ram))
    facts = (board.name, board.platform, board.cpu, board.fpu, megahertz, *sizes)
    return (*(fact or "-" for fact in facts), "yes" if board.emulated else "no")
