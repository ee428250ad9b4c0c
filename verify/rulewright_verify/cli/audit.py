"""`rulewright audit`: run another optimiser on programs made from the rulesets."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from rulewright.cli.run import FAILED, OK, positive
from rulewright.errors import Place, RulewrightError
from rulewright.files import write_files
from rulewright.rules.store import load, shipped_names
from rulewright_verify.audit.auditor import TIMEOUT, audit
from rulewright_verify.audit.engines import ENGINES
from rulewright_verify.audit.findings import Finding, Report
from rulewright_verify.audit.judge import KINDS

_HEADINGS = {
    "wrong": "Wrong results",
    "crash": "Crashes",
    "fast-math": "Fast-math assumptions",
    "rounding": "Changes in rounding",
    "missed": "Profitable rules that it misses",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", required=True, type=str.lower, choices=ENGINES, help="the optimiser to audit")
    parser.add_argument(
        "--rules",
        action="extend",
        nargs="+",
        metavar="FILE_OR_NAME",
        help="the rulesets to make programs from (default: all shipped ones)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where scripts go (default: audit-ENGINE, or nowhere with --json)"
    )
    parser.add_argument("--json", action="store_true", help="print one object for each finding, with its script")
    parser.add_argument(
        "--programs", type=positive(int), metavar="N", help="how many programs to try (default: set by the engine)"
    )
    parser.add_argument(
        "--timeout",
        type=positive(float),
        default=TIMEOUT,
        metavar="SECONDS",
        help="the engine's time for one program, after which it has hung (default: %(default)g)",
    )
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other shapes and values")


def run(args: argparse.Namespace) -> int:
    engine = ENGINES[args.engine]
    engine.version()
    rules = {pair[0].id: pair for name in args.rules or shipped_names() for pair in load(name).directed()}
    folder = args.out or (None if args.json else Path(f"audit-{engine.name}"))
    if folder and any(path.is_file() for path in (folder, *folder.parents)):
        raise RulewrightError("this is a file, not a folder", "give another with --out", Place(str(folder)))
    report = audit(engine, rules.values(), programs=args.programs, timeout=args.timeout, seed=args.seed)
    if not report.programs:
        remedy = "use rules whose operators and types it has, and whose guards some input passes"
        raise RulewrightError(f"{engine.name} could run no program made from these rules", remedy)
    paths = {finding: folder / finding.file_name for finding in report.findings if folder and finding.script}
    try:
        write_files({path: finding.script.encode() for finding, path in paths.items()})
    finally:
        # The search took a while, so its findings are shown even if their scripts cannot be written.
        (_print_json if args.json else _print_text)(report, {f: path for f, path in paths.items() if path.exists()})
    return FAILED if any(finding.kind == "wrong" for finding in report.findings) else OK


def _print_json(report: Report, paths: dict[Finding, Path]) -> None:
    for finding in report.findings:
        path = {"path": str(paths[finding])} if finding in paths else {}
        print(json.dumps({**asdict(finding), "engine": report.engine, "version": report.version, **path}))


def _print_text(report: Report, paths: dict[Finding, Path]) -> None:
    groups = {kind: [finding for finding in report.findings if finding.kind == kind] for kind in KINDS}
    # The gravest come last, where a terminal leaves them in view.
    for kind in filter(groups.get, reversed(KINDS)):
        print(f"{_HEADINGS[kind]}:")
        for finding in groups[kind]:
            if kind == "missed":
                print(f"  {finding.detail}")
            else:
                print(
                    f"  {finding.program}\n      {finding.detail}"
                    + (f"  ({paths[finding]})" if finding in paths else "")
                )
        print()
    counts = ", ".join(f"{len(group)} {kind}" for kind, group in groups.items())
    extent = f"{report.programs} programs from {report.rules} of {report.all_rules} rules"
    print(f"{report.engine} {report.version}: {extent}; {counts}")
