"""`rulewright export`: write a ruleset for another engine."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from urllib.parse import quote

from rulewright.cli.options import add_policy_options, check_output, policy_of, with_evidence
from rulewright.cli.run import OK
from rulewright.export.as_json import schema
from rulewright.export.pdll import driver_source
from rulewright.export.targets import APPLYING, TARGETS, export
from rulewright.files import write_files
from rulewright.rules.store import load

# For some targets, a second file: how its name ends, what it is, and its text.
_BESIDE = {
    "json": (".schema.json", "its schema", schema),
    "pdll": ("_driver.py", "a driver, with the natives that the patterns may call", driver_source),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="FILE_OR_NAME", help="a .rules file or a shipped ruleset's name")
    parser.add_argument("--to", required=True, type=str.lower, choices=TARGETS, help="the target")
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help="the file to write")
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    locked, policy, out = load(args.rules), policy_of(args), args.out
    check_output(out, [locked])
    ending, what, text = _BESIDE.get(args.to, ("", "", None))
    beside = out.with_name(f"{out.stem}{ending}")
    if args.to in APPLYING:
        locked = with_evidence(locked, policy)
    result = export(locked, args.to, policy, quote(os.fsencode(beside.name)))
    write_files({out: result.text.encode()} | ({beside: text().encode()} if text else {}))
    for entry in result.left_out:
        print(f"left out {entry}")
    total = len(result.exported) + len(result.left_out)
    print(f"{out}: {len(result.exported)} of {total} directed rules exported to {args.to}")
    if text:
        print(f"{beside}: {what}")
    return OK
