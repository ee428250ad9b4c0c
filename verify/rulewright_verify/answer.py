"""All that was asked about one rule, worked out in this process."""

from __future__ import annotations

from dataclasses import replace

from rulewright.ir.dtypes import REAL
from rulewright.rules.rule import Rule
from rulewright_verify.clock import Clock
from rulewright_verify.decide import decide
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.request import Request
from rulewright_verify.verdict import Verdict
from rulewright_verify.workers import publish

# The share of the time limit that is planned for. The rest lets a late solver return before it is stopped.
_PLANNED = 0.9


def answer(rule: Rule, request: Request) -> Verdict:
    clock = Clock(Budget(request.timeout * _PLANNED))

    def keep(interim: Verdict) -> None:
        publish(replace(interim, seconds=clock.elapsed))

    verdict = decide(rule, clock.budget(), keep, recheck=QUICK, lanes=True)
    if request.floats and verdict.status == "proved" and rule.domain is REAL:
        from rulewright_verify.floats import float_report

        keep(verdict)
        directions = rule.directions()
        reports = [float_report(d, clock.budget(1 / (len(directions) - at))) for at, d in enumerate(directions)]
        verdict = replace(verdict, floats=tuple(reports))
    if request.suggest and verdict.status == "refuted":
        from rulewright_verify.repair import suggest

        keep(verdict)
        mended = suggest(rule, clock.budget())
        verdict = replace(verdict, suggestion=mended, reason="" if mended else "no guard was found that mends it")
    return replace(verdict, seconds=clock.elapsed)
