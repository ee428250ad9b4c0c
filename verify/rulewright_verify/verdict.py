"""What is known about a rule, as plain data and as text for people."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from textwrap import indent
from typing import Any

from rulewright.errors import how_many
from rulewright.rules.behaviour import describe_floats
from rulewright.rules.lock import FloatReport, Status
from rulewright.rules.rule import Rule
from rulewright.rules.store import row_of
from rulewright.syntax.printer import show_guard
from rulewright.tabular import Tabular
from rulewright_verify.counterexample import DIRECTIONS, Counterexample, describe, summary


class InternalError(Exception):
    """A prover and the reference evaluator contradict each other. That is a fault in rulewright, not in the rule."""


@dataclass(frozen=True)
class Verdict:
    """The status of a rule, and the evidence for it.

    `scope` is what a `proved`, `bounded` or `tested` rule was checked for, and `reason` is why it is not `proved`.
    `steps` tell how a proof went, and `obligations` are the titles and SMT-LIB scripts that it rests on.
    On request, `floats` has a report for each direction, and `suggestion` is the rule under a guard that makes it true.
    """

    rule: Rule
    status: Status
    scope: str = ""
    reason: str = ""
    trials: int = 0
    seconds: float = 0.0
    counterexample: Counterexample | None = None
    steps: tuple[str, ...] = ()
    obligations: tuple[tuple[str, str], ...] = ()
    floats: tuple[FloatReport, ...] = ()
    suggestion: Rule | None = None

    def __bool__(self) -> bool:
        raise TypeError('a verdict is not true or false; test `verdict.status == "proved"`')

    def __str__(self) -> str:
        return render(self)

    def __repr__(self) -> str:
        return f"<Verdict {self.status}: {self.rule}>"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>'

    def to_pandas(self) -> Any:
        """A DataFrame with this one row, as in `Verdicts`."""
        return Verdicts([self]).to_pandas()

    def to_json(self) -> dict[str, Any]:
        """The object that `verify-rule --json` prints."""
        data: dict[str, Any] = {
            "name": self.rule.name or str(self.rule),
            "status": self.status,
            "domain": self.rule.domain.name,
            "seconds": round(self.seconds, 4),
            "counterexample": self.counterexample and self.counterexample.to_json(),
            "rule": str(self.rule),
            "id": self.rule.id,
            "scope": self.scope,
            "reason": self.reason,
            "trials": self.trials,
            "assumed": self.rule.assumptions,
        }
        if self.floats:
            data["floats"] = [
                {"direction": direction, "exact": report.exact, "risky": report.risky, "why": report.why}
                for direction, report in zip(DIRECTIONS, self.floats, strict=False)
            ]
        if self.suggestion and self.suggestion.guard:
            guard = show_guard(self.suggestion.guard, self.rule.domain)
            data["suggestion"] = {"guard": guard, "rule": str(self.suggestion)}
        return data


class Verdicts(list[Verdict], Tabular):
    """A list of verdicts that turns into a DataFrame, and shows as a table in a notebook."""

    _COLUMNS = ("name", "rule", "status", "scope", "domain", "reason", "counterexample", "suggestion", "seconds", "id")
    _BRIEF = ("name", "rule", "status", "reason", "counterexample", "suggestion")

    def _rows(self) -> list[dict[str, Any]]:
        return [row_of(verdict.rule) | _cells(verdict) for verdict in self]

    def _caption(self) -> str:
        return how_many(len(self), "rule")


def _cells(verdict: Verdict) -> dict[str, Any]:
    rule, found, guard = verdict.rule, verdict.counterexample, verdict.suggestion and verdict.suggestion.guard
    return {
        "status": verdict.status,
        "scope": verdict.scope,
        "reason": verdict.reason,
        "counterexample": "\n".join(summary(rule, found)) if found else "",
        "suggestion": show_guard(guard, rule.domain) if guard else "",
        "seconds": verdict.seconds,
    }


def render(verdict: Verdict, explain: bool = False) -> str:
    rule = verdict.rule
    lines = [f"assumed: {', '.join(rule.assumptions)}"] if rule.assumptions else []
    for size in rule.sizes:
        if size.name in rule.assumed:
            lines.append(f"`{size.name}` is taken for one size from 0 up, not for a whole shape or a negative index")
    lines += [f"scope: {verdict.scope}"] if verdict.scope else []
    if verdict.counterexample:
        lines += describe(rule, verdict.counterexample)
    if verdict.reason:
        lines.append(f"{'no full proof: ' if verdict.status in ('bounded', 'tested') else ''}{verdict.reason}")
    if explain:
        lines += _explanation(verdict)
    for direction, report in zip(DIRECTIONS, verdict.floats, strict=False):
        lines.append(f"floats{f' ({direction})' if rule.both else ''}: {describe_floats(report)}")
    if verdict.suggestion and verdict.suggestion.guard:
        lines.append(f"suggestion: it holds if {show_guard(verdict.suggestion.guard, rule.domain)}")
        lines.append(f"    {verdict.suggestion}")
    return "\n".join([f"{verdict.status} over {rule.domain}: {rule}", *(indent(line, "  ") for line in lines)])


def _explanation(verdict: Verdict) -> list[str]:
    if verdict.counterexample:
        return ["how: the reference evaluator ran both sides on these inputs, after shrinking them"]
    steps = [*verdict.steps, *(f"obligation: {title}" for title, _ in verdict.obligations)]
    if verdict.trials:
        steps.append(f"the reference evaluator found no difference in {verdict.trials} trials")
    return ["how:", *(f"  {number}. {step}" for number, step in enumerate(steps, 1))] if steps else []
