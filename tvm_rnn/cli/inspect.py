"""`tvmc inspect`"""

import argparse
import json
from pathlib import Path
from typing import Any

from tvm_rnn.cli.compile import add_model_arguments, compile_options
from tvm_rnn.cli.progress import show_progress
from tvm_rnn.errors import TvmRnnError


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "inspect",
        help="say whether a model fits a board, and how fast it would run",
        description="It takes the flags of compile, and needs no board and no cross compiler. "
        "With no --board it lists the boards that fit. It exits 4 if the model does not fit.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the result for scripts")
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")
    add_model_arguments(parser)
    parser.set_defaults(execute=_execute)


def _execute(args: argparse.Namespace) -> None:
    keywords = compile_options(args)
    with show_progress(args.verbose > 0) as progress:
        from tvm_rnn.cli.inspection_text import describe_failure, format_inspection
        from tvm_rnn.driver.compiler import protect_inputs
        from tvm_rnn.driver.options import CompileOptions
        from tvm_rnn.frontend.problems import printable
        from tvm_rnn.inspect.html.page import render_page
        from tvm_rnn.inspect.inspect import analyse
        from tvm_rnn.support.files import write_atomically

        options = CompileOptions(board=args.board or None, sizes_only=True, **keywords)
        if args.html is not None:
            protect_inputs(Path(args.html), args.model, options)
        inspection, built = analyse(args.model, options, progress)
        if args.html is not None:
            page = render_page(inspection, built, Path(args.model), options.signature)
            write_atomically(Path(args.html), page)
    if args.json:
        print(json.dumps(inspection.as_dict(), indent=2), flush=True)
    elif not inspection.unsupported:
        print(format_inspection(inspection, printable(args.model)), flush=True)
        if args.html is not None:
            print(f"\nWrote {printable(args.html)}", flush=True)
    if not inspection.fits:
        raise TvmRnnError(f"{printable(args.model)}: {describe_failure(inspection)}")
