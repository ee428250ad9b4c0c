"""The `mine-rules` command."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from rulewright import __version__
from rulewright.cli.run import OK, UNDECIDED, Parser, positive, run
from rulewright.errors import how_many
from rulewright.rules.lock import lock_path
from rulewright_miner.cli.display import display
from rulewright_miner.mining import Mined, beside, mine
from rulewright_miner.spec import preset_names

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {
    "": 10**6,
    **{prefix + unit: 1000**power for power, prefix in enumerate("kmgt", 1) for unit in ("", "b")},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def _quantity(text: str, units: dict[str, int], example: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in units or not 0 < float(match[1]) < 1e15:
        raise argparse.ArgumentTypeError(f"cannot read `{text}`; write an amount above 0, such as {example}")
    return float(match[1]) * units[match[2]]


def _seconds(text: str) -> float:
    return _quantity(text, _SECONDS, "90, 15m or 2h")


def _bytes(text: str) -> int:
    return int(_quantity(text, _BYTES, "500M or 4G"))


def _parser() -> Parser:
    parser = Parser(
        prog="mine-rules",
        description="Find rewrite rules by enumeration, prove them, and write a ruleset with its lock.",
        epilog="Exits 0 when the job is finished, 2 on bad input, and 3 when a limit stopped it early.",
    )
    add = parser.add_argument
    add("spec", nargs="?", metavar="PRESET_OR_SPEC", help=f"a .toml file, or one of: {', '.join(preset_names())}")
    add("--size", type=positive(int), metavar="N", help="the most operators on one side (default: the spec's)")
    add("--out", type=Path, metavar="FILE.rules", help="where to write; without it the rules are printed")
    add("--from", dest="workload", metavar="FILE", help="mine what would make the expressions in FILE cheaper")
    add("--prior", action="append", default=[], metavar="FILE_OR_NAME", help="leave out what this ruleset derives")
    add("-j", "--jobs", type=positive(int), default=1, metavar="N", help="worker processes on this machine")
    add("--scheduler", metavar="ADDRESS", help="use the workers of this dask scheduler")
    add("--max-time", type=_seconds, metavar="TIME", help="stop after this long, such as 90 (seconds), 15m or 2h")
    add("--max-memory", type=_bytes, metavar="AMOUNT", help="stop before using more, such as 500 (MB) or 4G")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="end with a summary as one JSON object")
    add("--version", action="version", version=f"rulewright {__version__}")
    return parser


def _summary(mined: Mined, out: Path | None) -> dict[str, object]:
    return {
        "rules": len(mined.ruleset.rules),
        "undecided": len(mined.undecided),
        "terms": mined.terms,
        "seconds": round(mined.seconds, 3),
        "partial": bool(mined.partial),
        "stopped": mined.partial or None,
        "out": out and str(out),
        "stages": {stage: round(seconds, 3) for stage, seconds in mined.stages.items()},
    }


def _sentences(mined: Mined, out: Path | None) -> list[str]:
    where = f": {out}, {lock_path(out)}" if out else ""
    rules = how_many(len(mined.ruleset.rules), "rule")
    lines = [f"proved {rules} from {mined.terms:,} terms in {mined.seconds:.1f} s{where}"]
    if mined.undecided:
        report = f"see {beside(out, '.undecided')}" if out else "give --out to have them listed"
        lines.append(f"{len(mined.undecided)} candidates stayed undecided and were left out; {report}")
    if mined.partial:
        lines.append(f"partial: the job {mined.partial}" + ("; run it again to resume" if out else ""))
    return lines


def _mine(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    with nullcontext() if args.quiet else display() as progress:
        mined = mine(
            args.spec,
            args.size,
            out=args.out,
            workload=args.workload,
            prior=args.prior,
            jobs=args.jobs,
            scheduler=args.scheduler,
            max_time=args.max_time,
            max_memory=args.max_memory,
            progress=progress,
        )
    if args.out is None:
        print(mined.ruleset.text(notes=mined.notes), end="")
    if args.json:
        print(json.dumps(_summary(mined, args.out)))
    else:
        print(*_sentences(mined, args.out), sep="\n", file=sys.stdout if args.out else sys.stderr)
    return UNDECIDED if mined.partial else OK


def main(argv: Sequence[str] | None = None) -> int:
    return run(lambda: _mine(sys.argv[1:] if argv is None else argv))
