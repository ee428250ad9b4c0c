"""`rulewright import`: another tool's rules as a `.rules` file."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rulewright.cli.run import BAD_INPUT, OK
from rulewright.errors import Place, RulewrightError
from rulewright.files import write_text
from rulewright.rules.importers import FORMATS, Imported, import_rules
from rulewright.rules.importers.vocabulary import DIVISIONS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the other tool's rules")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="the tool's format (default: detected)")
    parser.add_argument("--domain", help="the type of the variables, such as uint32 (default: detected)")
    about = "how `/` and `%%` round integers; implies --domain integer (default: euclid for Halide)"
    parser.add_argument("--division", type=str.lower, choices=tuple(DIVISIONS), help=about)
    about = 'the meaning of a predicate or an operator, as in "is_not_zero(x) = x != 0"; may be repeated'
    parser.add_argument("--define", action="append", default=[], metavar="DEFINITION", help=about)
    parser.add_argument("--out", metavar="FILE.rules", help="where to write the rules (default: standard output)")


def run(args: argparse.Namespace) -> int:
    if args.out and Path(args.out).resolve() == Path(args.file).resolve():
        raise RulewrightError("the output would replace the input", "give --out another path", Place(args.out))
    imported = import_rules(
        args.file, format=args.format, domain=args.domain, division=args.division, define=args.define, strict=False
    )
    for warning in imported.warnings:
        print(f"{args.file}: warning: {warning}", file=sys.stderr)
    for equation in imported.skipped:
        print(f"{equation.place}: not imported: {equation.obstacle}", file=sys.stderr)
    for error in imported.errors:
        print(f"{error.place}: not imported: {error.problem}; {error.remedy}", file=sys.stderr)
    if len(imported.skipped) == len(imported.equations):
        raise RulewrightError("no rule could be imported", "check --format, --domain and --division", Place(args.file))
    if args.out:
        write_text(args.out, imported.text())
    else:
        print(imported.text(), end="")
    print(_summary(imported), file=sys.stdout if args.out else sys.stderr)
    return BAD_INPUT if imported.errors else OK


def _summary(imported: Imported) -> str:
    total, skipped, bad = len(imported.equations), len(imported.skipped), len(imported.errors)
    text = f"imported {total - skipped} of {total + bad} ({imported.format}, over {imported.domain})"
    text += f"; {skipped} cannot be expressed" if skipped else ""
    text += f"; {bad} cannot be read" if bad else ""
    return text + (f"; {imported.repeats} repeated" if imported.repeats else "")
