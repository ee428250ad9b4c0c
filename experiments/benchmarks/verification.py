"""Verdicts on the corpus: how many are proved, refuted and mended, how fast, and in how much memory."""

from __future__ import annotations

import resource
import statistics
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from experiments.harness import CORPUS, Bench, call_in_child, run_child
from rulewright.rules.ruleset import read_rules
from rulewright.rules.store import locate
from rulewright.syntax.printer import show_guard
from rulewright_verify.request import Request
from rulewright_verify.verdict import Verdict
from rulewright_verify.verifier import verify_all

# How many rules of each file must be proved. The median proof has a target for the second group as a whole.
_PROVED = {"engines-hold": 257, "xla-hold": 68, "traps-hold": 20, "reports-hold": 46, "matrices-hold": 23}
_PROVED_TENSORS = {"tensors-hold": 37, "axes-hold": 24, "open-hold": 14, "tensorright": 115}
_FALSE = ("engines-fail", "reports-fail", "traps-fail", "tensors-fail", "axes-fail", "matrices-fail")
_START_UP = {"x + zeros_like(y) => x": 1, "x + zeros_like(y) => x if fits(y, x)": 0}


def check(name: str, stride: int, suggest: bool) -> tuple[list[Verdict], int]:
    """The verdicts on a file, and the most memory that the caller and its worker can have held together."""
    path = locate(name) if name == "tensorright" else CORPUS / f"{name}.rules"
    rules = read_rules(path).rules[::stride]
    verdicts = []
    for result in verify_all(rules, Request(suggest=suggest)):
        if isinstance(result, Exception):
            raise result
        verdicts.append(result)
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return verdicts, peak * (1 if sys.platform == "darwin" else 1024)


def run(bench: Bench) -> None:
    stride = bench.pick(1, quick=16)
    refuted = false = 0
    wanted, tensor_times = _PROVED | _PROVED_TENSORS, []
    for name in (*wanted, *_FALSE):
        (verdicts, peak), _ = call_in_child(check, name, stride, False)
        counts = _record(bench, name, verdicts, peak)
        if name in _FALSE:
            refuted, false = refuted + counts["refuted"], false + len(verdicts)
            continue
        bench.target(f"proved in {name}", None if bench.quick else counts["proved"], at_least=wanted[name])
        bench.target(f"refuted in {name}", counts["refuted"], equals=0)
        times = [1e3 * verdict.seconds for verdict in verdicts]
        if name in _PROVED_TENSORS:
            tensor_times += times
        if name == "engines-hold":
            bench.target("median verdict on engines-hold", statistics.median(times), at_most=100, unit="ms")
            bench.target("95th percentile on engines-hold", float(np.percentile(times, 95)), at_most=1000, unit="ms")
            bench.target("peak memory on engines-hold", peak / 2**20, at_most=1024, unit="MiB")
    bench.target(
        f"median verdict on {', '.join(_PROVED_TENSORS)}", statistics.median(tensor_times), at_most=200, unit="ms"
    )
    bench.target("refuted in the -fail files", refuted, equals=false)
    _repairs(bench, bench.pick(1, quick=30))
    for text, code in _START_UP.items():
        runs = [run_child([Path(sys.executable).with_name("verify-rule"), text]) for _ in range(bench.pick(5, quick=1))]
        right = all(child.returncode == code for child in runs)
        seconds = statistics.median(child.seconds for child in runs) if right else None
        bench.target(f"verify-rule '{text}', with start-up", seconds, at_most=1, unit="s")


def _record(bench: Bench, name: str, verdicts: list[Verdict], peak: int) -> Counter[str]:
    for verdict in verdicts:
        row = {"status": verdict.status, "seconds": verdict.seconds, "scope": verdict.scope, "reason": verdict.reason}
        bench.record("rules", file=name, rule=verdict.rule.name, **row)
    counts = Counter[str](verdict.status for verdict in verdicts)
    times = [verdict.seconds for verdict in verdicts]
    bench.record(
        "files",
        file=name,
        rules=len(verdicts),
        **{status: counts[status] for status in ("proved", "bounded", "tested", "refuted", "vacuous", "unknown")},
        median_s=statistics.median(times),
        p95_s=float(np.percentile(times, 95)),
        peak_bytes=peak,
    )
    return counts


def _repairs(bench: Bench, stride: int) -> None:
    mended = total = 0
    for name in _FALSE[:2]:
        for verdict in check(name, stride, True)[0]:
            found = verdict.suggestion
            guard = show_guard(found.guard, found.domain) if found and found.guard else ""
            bench.record("repairs", file=name, rule=verdict.rule.name, guard=guard, seconds=verdict.seconds)
            mended, total = mended + bool(guard), total + 1
    bench.target(
        "false rules of engines and reports with a suggested guard", 100 * mended / total, at_least=50, unit="%"
    )
