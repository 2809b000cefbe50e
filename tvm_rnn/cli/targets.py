"""The target and bare-metal flags of microTVM's `tvmc compile`, honoured or refused."""

import argparse
import json
import re
import shlex
from pathlib import Path

from tvm_rnn.cli import flags
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import find_board
from tvm_rnn.targets.cpus import TARGET

_ALIGNMENTS = ("1", "2", "4", "8")
_ON = ("1", "true", "True")
_EITHER = (*_ON, "0", "false", "False")

#: Flags that have only some values which our output satisfies, with the reason for refusing others.
_CONSTRAINED = {
    "--output-format -f": (("mlf",), "the output is always a Model Library Format archive"),
    "--runtime": (("crt",), "the generated C needs no runtime"),
    "--runtime-crt-system-lib": (_EITHER, "it takes 0 or 1"),
    "--executor": (("aot",), "models are always compiled ahead of time"),
    "--executor-aot-interface-api": (("c",), "the interface is always plain C"),
    "--executor-aot-unpacked-api": (_ON, "the interface is always plain C"),
    "--executor-aot-link-params": (_ON, "the weights are always part of the C"),
    "--executor-aot-workspace-byte-alignment": (_ALIGNMENTS, "buffers are aligned to 8 bytes"),
    "--executor-aot-constant-byte-alignment": (_ALIGNMENTS, "weights are aligned to 8 bytes"),
    "--target-c-workspace-byte-alignment": (_ALIGNMENTS, "buffers are aligned to 8 bytes"),
    "--target-c-constants-byte-alignment": (_ALIGNMENTS, "weights are aligned to 8 bytes"),
    "--model-format": (("circle", "onnx", "tflite"), "no other format is supported"),
    "--opt-level -O": (("3",), "the code is always fully optimised"),
}
_REFUSED = {
    "the archive holds C source; build it with your own toolchain": (
        "--cross-compiler --cross-compiler-options"
    ),
    "pass your own workspace to tvmgen_<name>_invoke instead": "--workspace-pools",
    "the archive holds the C and the partitioned graph, and the report lists what was fused": (
        "--dump-code --dump-offloads --print-ir-before --print-ir-after"
    ),
    "it controls Relay passes, which are not run": (
        "--disabled-pass --desired-layout --desired-layout-ops --executor-graph-link-params "
        "--mixed-precision --mixed-precision-ops --mixed-precision-calculation-type "
        "--mixed-precision-acc-type --print-pass-times"
    ),
}

#: Settings of TIR's memory planning and vectorising. Our planner and kernels do what they ask for.
_PASS_CONFIGS = (
    "tir.usmp.enable",
    "tir.usmp.algorithm",
    "tir.disable_storage_rewrite",
    "tir.disable_vectorize",
)
_DESCRIPTIVE_OPTIONS = ("keys", "device", "model")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default=TARGET, help=f"{TARGET} (the default), or {TARGET},c")
    parser.add_argument(
        f"--target-{TARGET}-mcpu",
        metavar="CPU",
        help="such as cortex-m4 or cortex-m55; with no CPU or board, the C is portable",
    )
    parser.add_argument(
        "--board", help="use the CPU and memory of this board (see tvmc boards) or board file"
    )
    for option in ("mcpu", *_DESCRIPTIVE_OPTIONS):
        parser.add_argument(f"--target-c-{option}", help=argparse.SUPPRESS)
    parser.add_argument("--pass-config", type=_check_pass_config, help=argparse.SUPPRESS)
    for names, (allowed, reason) in _CONSTRAINED.items():
        flags.restrict(parser, names, allowed, reason)
    flags.refuse(parser, _REFUSED)


def _check_pass_config(setting: str) -> None:
    if setting.partition("=")[0] not in _PASS_CONFIGS:
        raise TvmRnnError(
            f"--pass-config {setting} cannot be honoured: that pass is not run. Leave it out."
        )


def chosen_cpu(args: argparse.Namespace) -> str | None:
    """The one CPU that the target, its flags and the board name between them."""
    entries = _parse_target(args.target)
    if TARGET not in entries or not entries.keys() <= {TARGET, "c"}:
        raise TvmRnnError(f"the target {args.target!r} is not supported. Use --target={TARGET}.")
    cpus = set()
    for name, flag in ((TARGET, args.target_rnn_mcu_mcpu), ("c", args.target_c_mcpu)):
        options = entries.get(name, {})
        for option in options.keys() - {"mcpu", *_DESCRIPTIVE_OPTIONS}:
            raise TvmRnnError(f"the target option -{option} cannot be honoured. Use -mcpu.")
        cpus.add(flag or options.get("mcpu"))
    if args.board:
        board = find_board(args.board)
        cpus.add(board.cpu if any(cpus) else board.target_cpu)
    named = sorted(cpu for cpu in cpus if cpu)
    if len(named) > 1:
        raise TvmRnnError(
            f"the target and board name different CPUs: {', '.join(named)}. Keep one."
        )
    return named[0] if named else None


def _parse_target(text: str) -> dict[str, dict[str, str]]:
    """Each entry's options, from a JSON file, inline JSON or a list such as `a -k=v, b`."""
    try:
        if text.endswith(".json"):
            text = Path(text).read_text(encoding="utf-8-sig")
        if text.lstrip().startswith("{"):
            options = {key: str(value) for key, value in json.loads(text).items()}
            kind = options.pop("kind", "")
            return {options.pop("tag", "") or kind: options}
        entries: dict[str, dict[str, str]] = {}
        current: dict[str, str] = {}
        for word in shlex.split(text):
            if option := re.fullmatch(r"--?([\w-]+)=?(.*?),?", word):
                current[option[1]] = option[2]
            else:
                for name in filter(None, word.split(",")):
                    current = entries.setdefault(name, {})
        return entries
    except (OSError, ValueError) as error:
        raise TvmRnnError(f"cannot read the target: {error}. Use --target={TARGET}.") from error
