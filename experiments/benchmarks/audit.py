"""What the audit finds in each engine with the shipped rulesets, and whether the scripts reproduce it."""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from experiments.harness import Bench, Child, call_in_child, run_child
from rulewright.rules.store import load, shipped_names
from rulewright_verify.audit.auditor import audit
from rulewright_verify.audit.engines import ENGINES
from rulewright_verify.audit.findings import Finding, Report
from rulewright_verify.audit.judge import KINDS

_GRAVE = ("wrong", "crash")


def _audit(name: str, programs: int | None) -> Report:
    rules = {pair[0].id: pair for ruleset in shipped_names() for pair in load(ruleset).directed()}
    return audit(ENGINES[name], rules.values(), programs=programs)


def _reproduces(finding: Finding) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "finding.py").write_text(finding.script, encoding="utf-8")
        ended = run_child([sys.executable, "-I", "finding.py"], cwd=Path(folder))
    if finding.kind == "crash":
        return bool(ended.returncode) and "optimisation on" not in ended.stdout
    return ended.stdout.endswith("DIFFERENT\n")


def _measure(name: str, programs: int | None) -> tuple[Report, Child, dict[Finding, bool]]:
    report, child = call_in_child(_audit, name, programs)
    return report, child, {finding: _reproduces(finding) for finding in report.findings if finding.kind in _GRAVE}


def run(bench: Bench) -> None:
    names = []
    for name in bench.pick(list(ENGINES), quick=["onnxscript"]):
        if all(map(find_spec, ENGINES[name].packages)):
            names.append(name)
        else:
            bench.skip(name, "not installed")
    # An audit keeps one core busy.
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(_measure, names, [bench.pick(None, quick=100)] * len(names)))
    for report, child, reproduced in results:
        labels = {"engine": report.engine, "version": report.version}
        counts = Counter(finding.kind for finding in report.findings)
        totals = {kind.replace("-", "_"): counts[kind] for kind in KINDS}
        bench.record("engines", **labels, rules=report.rules, programs=report.programs, **totals, seconds=child.seconds)
        print(f"  {report.engine} {report.version}: {report.programs} programs, {dict(counts)}", flush=True)
        for found in report.findings:
            about = {"kind": found.kind, "symptom": found.symptom, "program": found.program, "detail": found.detail}
            bench.record("findings", **labels, **about, rule=found.rule, reproduced=reproduced.get(found))

    reports = [report for report, _, _ in results if (report.engine, report.version) == ("onnxscript", "0.7.2")]
    wrong = [found for report in reports for found in report.findings if found.kind == "wrong"]
    dropped = any(found.program.partition(" for ")[0].endswith(" + 1e-12") for found in wrong)
    lost = any("+ 1e-12)" in found.program and found.detail == "0.0 becomes nan" for found in wrong)
    bench.target(
        "onnxscript 0.7.2 is found to drop the constant of x + 1e-12", int(dropped) if reports else None, equals=1
    )
    bench.target("and to turn x / sqrt(x + 1e-12) at 0 into NaN", int(lost) if reports else None, equals=1)
    shown = [value for _, _, reproduced in results for value in reproduced.values()]
    bench.target(
        "scripts of wrong results and crashes that do not reproduce", shown.count(False) if shown else None, equals=0
    )
    bench.target("longest audit", max((child.seconds for _, child, _ in results), default=None), at_most=120, unit="s")
