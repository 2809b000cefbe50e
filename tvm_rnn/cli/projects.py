"""`--list-options`, and the exit statuses of commands that use a project."""

import argparse
import sys
import textwrap
from collections.abc import Callable, Sequence

from tvm_rnn.deploy.client import ServerError
from tvm_rnn.deploy.options import MissingOptionError, Option

EXIT_SERVER_ERROR = 1
EXIT_USAGE = 2

Step = Callable[[argparse.Namespace], None]


def print_options(options: Sequence[Option], method: str | None = None) -> None:
    """`method` is the one whose required options are marked."""
    for option in options:
        values = "|".join(option.choices) or ("N" if option.type == "int" else "TEXT")
        text = option.help
        if option.default is not None:
            default = str(option.default).lower() if option.type == "bool" else option.default
            text += f" Default: {default}."
        print(f"{option.name}={values}" + (" (required)" if method in option.required else ""))
        print(textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    "))
    if not options:
        print("This step takes no project options.")


def with_tvm_statuses(step: Step, args: argparse.Namespace) -> int:
    """Do a step on a project. TVM 0.18 gave two kinds of its failures statuses of their own."""
    try:
        step(args)
    except (ServerError, MissingOptionError) as error:
        if isinstance(error, MissingOptionError) and args.project_options:
            raise
        print(f"Error: {error}", file=sys.stderr)
        return EXIT_SERVER_ERROR if isinstance(error, ServerError) else EXIT_USAGE
    return 0
