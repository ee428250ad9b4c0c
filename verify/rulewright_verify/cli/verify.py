"""The `verify-rule` command."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rulewright import __version__
from rulewright.cli.run import BAD_INPUT, FAILED, OK, UNDECIDED, Parser, positive, report, run
from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import DType, dtype_named
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import scan_file, scan_rules
from rulewright.rules.store import locate
from rulewright.tabular import tally
from rulewright_verify.cli import junit
from rulewright_verify.request import TIMEOUT, Request
from rulewright_verify.verdict import InternalError, Verdict, render
from rulewright_verify.verifier import verify_all
from rulewright_verify.workers import cores

_EXIT_CODES = "Exits 0 when all is proved, 1 when something is refuted or vacuous, 2 on bad input, and 3 otherwise."


def main(argv: Sequence[str] | None = None) -> int:
    return run(lambda: _check(_parser().parse_intermixed_args(sys.argv[1:] if argv is None else argv)))


def _parser() -> Parser:
    parser = Parser(prog="verify-rule", description="Prove or refute rewrite rules.", epilog=_EXIT_CODES)
    add = parser.add_argument
    add("rules", nargs="+", metavar="RULE_OR_FILE", help="a rule in quotes, a .rules file or a shipped ruleset's name")
    add("--domain", default="real", metavar="D", help="for rules with no `in` clause (default: real)")
    add("--timeout", type=positive(float), default=TIMEOUT, metavar="SECONDS", help="for each rule (default: 10)")
    add("--jobs", "-j", type=positive(int), default=cores(), metavar="N", help="rules at once (default: one a core)")
    add("--json", action="store_true", help="print one JSON object for each rule")
    add("--floats", action="store_true", help="report what a rule over the reals does to floats")
    add("--suggest", action="store_true", help="look for a guard that mends a refuted rule")
    add("--explain", action="store_true", help="show how each proof went")
    add("--emit-smt", type=Path, metavar="DIR", help="write SMT-LIB files there, for a second solver")
    junit.add_option(parser)
    add("--version", action="version", version=f"verify-rule {__version__}")
    return parser


def exit_code(statuses: Iterable[str]) -> int:
    seen = set(statuses)
    if seen & {"refuted", "vacuous"}:
        return FAILED
    return UNDECIDED if seen - {"proved"} else OK


def _check(args: argparse.Namespace) -> int:
    domain = dtype_named(args.domain)
    rules: list[Rule] = []
    cases: list[junit.Case] = []
    for number, argument in enumerate(args.rules, 1):
        found, errors = _read(argument, f"<rule {number}>" if len(args.rules) > 1 else "<rule>", domain)
        rules += found
        for error in errors:
            report(error)
            cases.append(junit.error_case(error, argument))
    if args.emit_smt:
        _make_folder(args.emit_smt)
    bad, statuses = len(cases), []
    results = verify_all(rules, Request(args.timeout, args.floats, args.suggest), args.jobs)
    for rule, result in zip(rules, results, strict=True):
        if isinstance(result, InternalError):
            print(f"internal error: {result}", file=sys.stderr)
            result = Verdict(rule, "unknown", reason=f"internal error: {result}")
        statuses.append(result.status)
        cases.append(junit.rule_case(rule, result.status, render(result, args.explain), result.seconds))
        _show(result, args)
    if args.junit:
        junit.write_report(args.junit, cases)
    if len(rules) > 1 and not args.json:
        print(f"\n{len(rules)} rules: {tally(statuses)}" + (f"; {bad} could not be read" if bad else ""))
    return BAD_INPUT if bad else exit_code(statuses)


def _read(argument: str, source: str, domain: DType) -> tuple[Sequence[Rule], list[RulewrightError]]:
    """The good rules of one argument, and an error for each bad one."""
    try:
        if _names_file(argument):
            ruleset, errors = scan_file(locate(argument), domain)
        else:
            ruleset, errors = scan_rules(argument, source, domain)
    except RulewrightError as error:
        return [], [error]
    if not ruleset.rules and not errors:
        errors = [RulewrightError("there is no rule here", "write `LEFT => RIGHT`", Place(source, 1, 1))]
    return ruleset.rules, errors


def _names_file(argument: str) -> bool:
    looks_like_one = re.fullmatch(r"[\w./\\~-]+|[^=>→⇒]*\.rules", argument) is not None
    return looks_like_one or ("\0" not in argument and os.path.exists(argument))


def _show(verdict: Verdict, args: argparse.Namespace) -> None:
    data, lines = verdict.to_json(), [render(verdict, args.explain)]
    if args.explain:
        data["steps"] = verdict.steps
    if args.emit_smt:
        # Imported here, since it loads the solver and other runs of this command do not.
        from rulewright_verify.cli.smt_files import write_scripts

        written = write_scripts(verdict, args.emit_smt, args.timeout)
        data |= written.to_json()
        lines += [f"  {line}" for line in written.describe()]
    print(json.dumps(data) if args.json else "\n".join(lines), flush=True)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        remedy = "give --emit-smt a folder that can be written"
        raise RulewrightError(f"cannot make the folder: {error.strerror}", remedy, Place(str(folder))) from None
