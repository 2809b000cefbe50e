"""`tvmc micro`: create, build and flash a firmware project, as in TVM 0.18."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import tvm_rnn
from tvm_rnn.cli import flags
from tvm_rnn.cli.progress import show_progress
from tvm_rnn.cli.projects import Step, print_options, with_tvm_statuses
from tvm_rnn.deploy.options import options_of
from tvm_rnn.deploy.platforms import PLATFORMS, template_directory


def add_parser(commands: Any) -> None:
    summary = "create, build and flash a firmware project"
    parser = commands.add_parser(
        "micro",
        help=summary,
        description=f"{summary.capitalize()}. `tvmc run --device micro PROJECT_DIR` runs it.",
    )
    steps = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    create = steps.add_parser("create-project", aliases=["create"], help="generate a project")
    create.add_argument("project_dir", type=Path, metavar="PROJECT_DIR", help="where to create it")
    create.add_argument("archive", type=Path, metavar="MLF", help="an archive from `tvmc compile`")
    create.add_argument(
        "-f", "--force", action="store_true", help="replace an existing project's generated files"
    )
    _add_platforms(create, "generate_project", _create)

    build = steps.add_parser("build", help="build a project's firmware")
    build.add_argument("project_dir", type=Path, metavar="PROJECT_DIR", help="the project")
    build.add_argument("-f", "--force", action="store_true", help="replace an existing build")
    _add_platforms(build, "build", _build)

    flash = steps.add_parser("flash", help="write a project's firmware to its board")
    flash.add_argument("project_dir", type=Path, metavar="PROJECT_DIR", help="the built project")
    _add_platforms(flash, "flash", _flash)

    locate = steps.add_parser("template-dir", help="print a template's directory")
    locate.add_argument("platform", choices=PLATFORMS)
    locate.set_defaults(execute=lambda args: print(template_directory(args.platform)))


def _add_platforms(step: argparse.ArgumentParser, method: str, action: Step) -> None:
    platforms = step.add_subparsers(title="platforms", metavar="PLATFORM", required=True)
    for name, summary in {**PLATFORMS, "template": "any other Project API template"}.items():
        parser = platforms.add_parser(name, help=summary, add_help=False)
        if name == "template":
            parser.add_argument(
                "--template-dir", type=Path, required=True, metavar="DIR", help="the template"
            )
        flags.add_project_option(parser)
        parser.add_argument(
            "-h",
            "--help",
            "--list-options",
            dest="list_options",
            action="store_true",
            help="print this and the project options, and stop",
        )
        parser.set_defaults(
            platform=name if name in PLATFORMS else None,
            template_dir=None,
            execute=partial(with_tvm_statuses, partial(_execute, parser, method, action)),
        )


def _execute(
    parser: argparse.ArgumentParser, method: str, action: Step, args: argparse.Namespace
) -> None:
    from tvm_rnn.deploy.micro import template_options

    if args.list_options:
        declared = template_options(args.template_dir or template_directory(args.platform))
        print(f"{parser.format_help()}\nproject options:")
        print_options(options_of(declared, method), method)
        return
    if args.template_dir:
        template_options(args.template_dir)  # building and flashing would never notice a wrong one
    action(args)


def _create(args: argparse.Namespace) -> None:
    options = flags.pick(args, "platform", "template_dir", "project_options", "force")
    tvm_rnn.create_project(args.project_dir, args.archive, **options)
    print(f"Created {args.project_dir}.")


def _build(args: argparse.Namespace) -> None:
    options = flags.pick(args, "platform", "project_options", "force")
    with show_progress(args.verbose > 0) as progress:
        progress(f"Building {args.project_dir}")
        tvm_rnn.build_project(args.project_dir, **options)
    print(f"Built {args.project_dir}.")


def _flash(args: argparse.Namespace) -> None:
    with show_progress(args.verbose > 0) as progress:
        progress(f"Flashing {args.project_dir}")
        tvm_rnn.flash_project(args.project_dir, args.platform, project_options=args.project_options)
    print(f"The firmware of {args.project_dir} is ready to run.")
