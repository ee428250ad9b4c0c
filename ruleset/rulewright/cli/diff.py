"""`rulewright diff`: the rules added, removed and changed, and the version bump that they call for."""

from __future__ import annotations

import argparse
import json
from typing import Any

from rulewright.cli.run import FAILED, OK
from rulewright.rules.diff import Change, Difference, diff
from rulewright.rules.rule import Rule
from rulewright.rules.store import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a .rules file or a shipped ruleset's name")
    parser.add_argument("new", metavar="NEW", help="the same, for the later version")
    parser.add_argument("--check", action="store_true", help="exit 1 if the version of NEW is lower than it should be")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    found = diff(load(args.old), load(args.new))
    print(json.dumps(_as_json(found)) if args.json else "\n".join(_lines(found)))
    return FAILED if args.check and not found.version_is_enough else OK


def _lines(found: Difference) -> list[str]:
    lines = [line for change in found.changes for line in _change_lines(change)]
    if found.reordered:
        lines.append("reordered: the rules come in another order")
    if not lines:
        return ["no changes", "version bump: none"]
    bump = f"version bump: {found.bump}"
    if found.old_version:
        bump += f", from {found.old_version} to {found.next_version}"
    if not found.version_is_enough:
        bump += f"; the new file says {found.new_version or 'no version'}"
    return [*lines, bump]


def _change_lines(change: Change) -> list[str]:
    if change.old and change.new and change.kind == "changed":
        name = f"{change.new.name}, in " if change.new.name else ""
        return [f"changed: {name}{change.detail}", f"  - {change.old}", f"  + {change.new}"]
    if change.old and change.new and change.kind == "renamed":
        return [f"renamed: {change.old.name or '(no name)'} to {change.new.name or '(no name)'}"]
    return [f"{change.kind}: {change.new or change.old}" + (f" ({change.detail})" if change.detail else "")]


def _as_json(found: Difference) -> dict[str, Any]:
    def described(rule: Rule | None) -> dict[str, str] | None:
        return {"name": rule.name, "id": rule.id, "rule": str(rule)} if rule else None

    changes = [
        {"kind": change.kind, "old": described(change.old), "new": described(change.new), "detail": change.detail}
        for change in found.changes
    ]
    versions = {"old_version": found.old_version, "new_version": found.new_version, "next_version": found.next_version}
    return {"bump": found.bump, "changes": changes, "reordered": found.reordered, **versions}
