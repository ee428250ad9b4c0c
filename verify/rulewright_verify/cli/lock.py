"""`rulewright lock`: verify rules files, and write or check the locks beside them."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

from rulewright.cli.run import BAD_INPUT, FAILED, OK, UNDECIDED, positive, report
from rulewright.errors import Place, RulewrightError
from rulewright.files import write_files
from rulewright.rewrite.library import own_rules_files, sketches_path, sketches_text
from rulewright.rules.acceptance import check_words, with_acceptance
from rulewright.rules.diff import claims
from rulewright.rules.lock import Entry, Lock, lock_path
from rulewright.rules.powers import trusted
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import load, save_lock
from rulewright.tabular import tally
from rulewright_verify.cli import junit
from rulewright_verify.cli.verify import exit_code
from rulewright_verify.evidence import LOCK_BUDGET, lock_entries
from rulewright_verify.prove import Budget
from rulewright_verify.verdict import InternalError
from rulewright_verify.workers import cores

_WORST_FIRST = (BAD_INPUT, FAILED, UNDECIDED, OK)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE_OR_NAME", help="a .rules file or a shipped ruleset's name")
    add("--check", action="store_true", help="write nothing; prove each rule again, and exit 1 if a lock is stale")
    effort = "the solver's effort for each rule, counted in steps so that every machine agrees (default: 10)"
    add("--timeout", type=positive(float), default=LOCK_BUDGET.seconds, metavar="SECONDS", help=effort)
    add("--jobs", "-j", type=positive(int), default=cores(), metavar="N", help="rules at once (default: one a core)")
    accept = "record that a rule's verdict passes: its name or id, or `bounded`, `tested` or `unknown` for all such"
    add("--accept", action="append", default=[], metavar="RULE_OR_STATUS", help=accept)
    junit.add_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.accept:
        _check_accept(args)
    codes: list[int] = []
    cases: list[junit.Case] = []
    for name in args.files:
        try:
            codes.append(_lock_file(name, args, cases))
        except RulewrightError as error:
            report(error)
            cases.append(junit.error_case(error, name))
            codes.append(BAD_INPUT)
        except InternalError as error:
            print(f"internal error: {error}", file=sys.stderr)
            cases.append(junit.Case(Place(name), "the file", "error", "internal error", str(error)))
            codes.append(UNDECIDED)
    if args.junit:
        junit.write_report(args.junit, cases)
    return min(codes, key=_WORST_FIRST.index)


def _check_accept(args: argparse.Namespace) -> None:
    if args.check:
        raise RulewrightError("`--check` writes nothing, so it cannot accept", "give `--accept` without it")
    rules = [rule for name in args.files for rule in load(name).ruleset.rules]
    check_words(args.accept, [label for rule in rules for label in (rule.name, rule.id)])


def _lock_file(name: str, args: argparse.Namespace, cases: list[junit.Case]) -> int:
    """Write or check one lock, and add what a report says of it to `cases`."""
    loaded = load(name)
    ruleset, old = loaded.ruleset, loaded.lock
    path = ruleset.path or Path(name)
    if args.check and (problems := mismatches(ruleset, old)):
        return _stale(path, problems, cases)
    partial = old.partial if old and _same_rules(ruleset, old) else ""
    new = Lock(ruleset.name, ruleset.version, with_acceptance(_entries(ruleset, args), old, args.accept), partial)
    for rule, entry in zip(ruleset.rules, new.entries, strict=True):
        cases.append(junit.rule_case(rule, entry.status, _verdict(rule, entry), accepted=entry.accepted))
        if entry.status != "proved":
            print(f"{rule.place}: {_verdict(rule, entry)}")
    if not args.check:
        save_lock(path, new)
        if path.resolve() in own_rules_files():
            write_files({sketches_path(path): sketches_text(path)})
    elif old and (problems := unconfirmed(old, new.entries)):
        return _stale(path, problems, cases)
    print(f"{lock_path(path)}: {'up to date' if args.check else 'written'}, {tally(map(_status, new.entries))}")
    return exit_code(entry.status for entry in new.entries if not entry.accepted)


def _status(entry: Entry) -> str:
    return entry.status + " and accepted" * entry.accepted


def _verdict(rule: Rule, entry: Entry) -> str:
    return f"{_status(entry)}: {rule}" + (f" ({entry.scope})" if entry.scope else "")


def _entries(ruleset: Ruleset, args: argparse.Namespace) -> tuple[Entry, ...]:
    entries = []
    for entry in lock_entries(ruleset.rules, Budget(args.timeout, by_clock=False), jobs=args.jobs):
        entries.append(entry)
        if sys.stderr.isatty():
            done = len(entries) == len(ruleset.rules)
            print("\r\x1b[K" + ("" if done else f"{len(entries)} of {len(ruleset.rules)}"), end="", file=sys.stderr)
            sys.stderr.flush()
    return tuple(entries)


def _same_rules(ruleset: Ruleset, lock: Lock) -> bool:
    return {rule.id for rule in ruleset.rules} == set(lock.by_id())


def mismatches(ruleset: Ruleset, lock: Lock | None) -> list[str]:
    """How a lock fails to describe a ruleset, as far as can be seen without proving anything."""
    if lock is None:
        return ["there is no lock"]
    known, ids = lock.by_id(), {rule.id for rule in ruleset.rules}
    problems = [f"not in the lock: {rule}" for rule in ruleset.rules if rule.id not in known]
    locked = [(rule, known[rule.id]) for rule in ruleset.rules if rule.id in known]
    problems += [f"its evidence is withdrawn: {rule}" for rule, entry in locked if trusted(rule, entry) != entry]
    problems += [f"no longer in the file: {entry.name or entry.rule}" for entry in lock.entries if entry.id not in ids]
    if ruleset.name and (lock.ruleset, lock.version) != (ruleset.name, ruleset.version):
        problems.append(f"the lock is for `{lock.ruleset} {lock.version}`, not `{ruleset.name} {ruleset.version}`")
    return problems


def unconfirmed(old: Lock, entries: Iterable[Entry]) -> list[str]:
    """What a lock claims that fresh entries do not bear out. It may claim less than they do."""
    known = old.by_id()
    problems = []
    for entry in entries:
        before, label = known[entry.id], entry.name or entry.rule
        if before.status != entry.status:
            problems.append(f"{label}: locked as {before.status}, but now {entry.status}")
        elif lost := claims(before) - claims(entry):
            problems.append(f"{label}: no longer {', '.join(sorted(lost))}")
        elif any(a.gain not in ("", b.gain) for a, b in zip(before.directions, entry.directions, strict=False)):
            problems.append(f"{label}: its gain has changed")
    return problems


def _stale(path: Path, problems: list[str], cases: list[junit.Case]) -> int:
    text = "\n  ".join([f"{lock_path(path)}: stale; run `rulewright lock {path}`", *problems])
    cases.append(junit.Case(Place(str(path)), "the lock", "failure", "stale", text))
    print(text)
    return FAILED
