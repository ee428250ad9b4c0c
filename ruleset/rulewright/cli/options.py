"""What `export` and `onnx` share: the options that choose rules, their evidence, and the path that is written."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from rulewright.errors import Place, RulewrightError, how_many
from rulewright.rules.lock import Lock, lock_path
from rulewright.rules.policy import Policy
from rulewright.rules.store import LockedRuleset


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--exact", action="store_true", help="on floats, take only rules that keep the result bit for bit")
    add("--risky", action="store_true", help="on floats, allow rules that may overflow or lose accuracy")
    add("--unproved", action="store_true", help="allow rules that have no proof, and do not look for one")


def policy_of(args: argparse.Namespace) -> Policy:
    return Policy(exact=args.exact, risky=args.risky, unproved=args.unproved)


def with_evidence(locked: LockedRuleset, policy: Policy) -> LockedRuleset:
    """The ruleset, with the rules that its lock does not cover verified now. Nothing is written."""
    lacking = [rule for rule, entry in locked.entries() if entry is None]
    if policy.unproved or not lacking:
        return locked
    ruleset = locked.ruleset
    count = how_many(len(lacking), "rule")
    print(f"verifying {count} with no lock; `rulewright lock {ruleset.path}` would keep the evidence", file=sys.stderr)
    # Applying rules needs no solver, so the verifier is loaded only here.
    verifier = import_module("rulewright_verify.evidence")
    entries = verifier.lock_entries(lacking, jobs=min(len(lacking), os.cpu_count() or 1))
    known = locked.lock.entries if locked.lock else ()
    return LockedRuleset(ruleset, Lock(ruleset.name, ruleset.version, (*known, *entries)))


def check_output(out: Path, rulesets: Iterable[LockedRuleset], inputs: Path | None = None) -> None:
    """Refuse to write over a folder, or over a file that the command reads."""
    if out.is_dir():
        raise RulewrightError("this is a folder", "give the path of the file to write", Place(str(out)))
    sources = [locked.ruleset.path for locked in rulesets if locked.ruleset.path]
    read = dict.fromkeys([*sources, *map(lock_path, sources)], "the ruleset or its lock") | {inputs: "the inputs"}
    for path, what in read.items():
        if path and path.exists() and out.exists() and out.samefile(path):
            raise RulewrightError(f"the output would replace {what}", "give another path", Place(str(out)))
