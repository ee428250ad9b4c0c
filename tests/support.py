"""Helpers that tests of every part share."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from rulewright.rules.ruleset import read_rules
from rulewright.rules.store import load

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "tests" / "corpus"
# `make test-all` sets this.
EVERYTHING = os.environ.get("RULEWRIGHT_TEST_ALL") == "1"


def some(items, most):
    """No more than `most` of the items, evenly spread; or all of them, if everything is to be tested."""
    return items if EVERYTHING else items[:: -(-len(items) // most) or 1]


def some_rules(name, most):
    """A shipped ruleset with its lock, cut down to `some` of its rules."""
    locked = load(name)
    return replace(locked, ruleset=replace(locked.ruleset, rules=some(locked.ruleset.rules, most)))


@cache
def corpus(name):
    """The rules of one corpus file, such as `traps-hold`."""
    return read_rules(CORPUS / f"{name}.rules").rules


def command(name, *args, **options):
    """Run an installed command as a user would."""
    program = Path(sys.executable).with_name(name)
    return subprocess.run([program, *map(str, args)], capture_output=True, text=True, check=False, **options)
