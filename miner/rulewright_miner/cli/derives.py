"""`rulewright derives A B`. It exits 0 if all of B follows from A, and 1 if not."""

from __future__ import annotations

import argparse
import json

from rulewright.cli.run import FAILED, OK
from rulewright.rules.store import load
from rulewright_miner.derivation import derives
from rulewright_miner.scalar.derive import ITERATIONS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("known", metavar="A", help="the rules to derive from: a file or a shipped ruleset")
    parser.add_argument("goals", metavar="B", help="the rules to derive")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def run(args: argparse.Namespace) -> int:
    known, goals = load(args.known), load(args.goals).ruleset.rules
    missing = [goal for goal, derived in zip(goals, derives(known, goals), strict=True) if not derived]
    count = len(goals) - len(missing)
    if args.json:
        print(json.dumps({"rules": len(goals), "derived": count, "missing": [str(goal) for goal in missing]}))
    else:
        if missing:
            print(f"not derived within {ITERATIONS} iterations and the limit on nodes:")
            print(*(f"  {goal}" for goal in missing), sep="\n")
        # Rounded down, so that 100% means all.
        print(
            f"{args.known} derives {count} of {len(goals)} rules of {args.goals} ({1000 * count // len(goals) / 10:g}%)"
        )
    return FAILED if missing else OK
