"""The JUnit XML report that CI services show: a test case for each rule, and a suite for each file."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rulewright.errors import Place, RulewrightError
from rulewright.files import printable, write_files
from rulewright.rules.rule import Rule

Outcome = Literal["passed", "failure", "error", "skipped"]
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Case(NamedTuple):
    """`kind` is a verdict's status, or the kind of problem. `text` is what a reader sees on opening the case."""

    place: Place
    name: str
    outcome: Outcome
    kind: str
    text: str
    seconds: float = 0.0


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junit", type=_report_path, metavar="FILE.xml", help="also write a JUnit report, for CI")


def _report_path(text: str) -> Path:
    # `--junit my.rules`, with the report's name forgotten, must not cost the user their rules.
    if Path(text).suffix in (".rules", ".lock") or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"`{text}` cannot be the report; give a file such as report.xml")
    return Path(text)


def rule_case(rule: Rule, status: str, text: str, seconds: float = 0.0, accepted: bool = False) -> Case:
    """Only a proof passes, so that the report and the exit code agree."""
    outcome: Outcome = "passed" if status == "proved" else "skipped" if accepted else "failure"
    return Case(rule.place or Place("<rule>"), rule.name or str(rule), outcome, status, text, seconds)


def error_case(error: RulewrightError, source: str) -> Case:
    place = error.place or Place(source)
    return Case(place, f"line {place.line}" if place.line else "the file", "error", "bad input", str(error))


def write_report(path: Path, cases: Iterable[Case]) -> None:
    ordered = sorted(cases, key=lambda case: case.place)
    root = Element("testsuites", _totals("rulewright", ordered))
    for source, group in groupby(ordered, key=lambda case: case.place.source):
        members = list(group)
        SubElement(root, "testsuite", _totals(source, members)).extend(map(_element, members))
    indent(root)
    write_files({path: tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"})


def _totals(name: str, cases: Sequence[Case]) -> dict[str, str]:
    counts = {key: str(sum(case.outcome == outcome for case in cases)) for key, outcome in _COUNTS.items()}
    seconds = sum(case.seconds for case in cases)
    return {"name": printable(name), "tests": str(len(cases)), **counts, "time": f"{seconds:.3f}"}


def _element(case: Case) -> Element:
    source, lines = printable(case.place.source), [printable(line) for line in case.text.split("\n")]
    element = Element("testcase", classname=source, name=printable(case.name), time=f"{case.seconds:.3f}", file=source)
    if case.place.line:
        element.set("line", str(case.place.line))
    if case.outcome == "passed":
        SubElement(element, "system-out").text = "\n".join(lines)
    else:
        SubElement(element, case.outcome, type=case.kind, message=lines[0]).text = "\n".join(lines)
    return element
