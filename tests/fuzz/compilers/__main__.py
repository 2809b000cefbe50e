"""A long run: `python -m tests.fuzz.compilers --count 500`. The status is 1 if any build fails."""

import argparse
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

from tests.fuzz.compilers.campaign import FLAGS, check_case, compile_case, make_case
from tests.fuzz.compilers.firmware import BOARDS, Build, Firmware
from tvm_rnn.targets.cpus import COMPILERS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the number of the first model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--core", nargs="+", choices=BOARDS, default=["cortex-m4", "cortex-m55"])
    parser.add_argument("--compiler", nargs="+", choices=COMPILERS, default=COMPILERS)
    parser.add_argument(
        "--flags", action="append", help="of one build, as in --flags='-O0 -g'; may be repeated"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to save those that fail")
    args = parser.parse_args()

    builds = [Build(*each) for each in product(args.core, args.compiler, args.flags or FLAGS)]
    verdicts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        firmware = Firmware(Path(directory))
        for number in range(args.first, args.first + args.count):
            case = make_case(number, args.seed)
            for outcome in check_case(case, builds, firmware):
                verdicts[outcome.verdict] += 1
                if outcome.detail:
                    print(
                        f"{case}, {outcome.build}: {outcome.verdict}: {outcome.detail}", flush=True
                    )
                if args.keep and outcome.verdict not in ("agrees", "refused"):
                    _keep(case, outcome.build.core, args.keep)
            if number % 25 == 24:
                print(f"{number + 1:,} done", flush=True)

    counts = ", ".join(f"{verdict} {count:,}" for verdict, count in verdicts.most_common())
    print(f"{args.count:,} models with seed {args.seed}, in {len(builds)} builds each: {counts}")
    return int(not set(verdicts) <= {"agrees", "refused"})


def _keep(case, core, root):
    if not (directory := root / f"{case.seed}-{case.number}-{core}").exists():
        directory.mkdir(parents=True)
        compile_case(case, core, directory)


if __name__ == "__main__":
    sys.exit(main())
