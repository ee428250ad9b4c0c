"""One generated rule, put to the judge and, apart from it, to the parser and the provers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from experiments.text.generate import Draft, draft
from experiments.text.judge import Finding, judge
from experiments.text.reading import read_claim
from rulewright import RulewrightError, parse_rule
from rulewright_verify.claims import is_about_matrices
from rulewright_verify.prove import Budget, prove
from rulewright_verify.workers import publish

# Counted in work and not by the clock, so that a busy machine does not make the provers try less hard. It is enough to
# prove most of the campaign's true rules, and the benchmark measures how many.
BUDGET = Budget(0.025, by_clock=False)
# A rule about any axes or about matrices takes several queries before its values are compared.
_LARGER_BUDGET = Budget(0.25, by_clock=False)
# One true rule in so many is put to the provers too, for that measure.
_CONTROL_EVERY = 47
# Inputs for the judge. Most false rules fail on one of the first few.
_TRIALS = 16
# One rule in so many has the printer's version of its left side for a right side.
_ECHO_EVERY = 12
# What the provers said, by rule id: texts that are read as one rule are proved once.
_STATUSES: dict[str, str] = {}


@dataclass(frozen=True)
class Outcome:
    """`proof` is the provers' status, `not tried`, or `refused` if the parser did not accept the text."""

    text: str
    line: str
    proof: str
    id: str = ""
    finding: Finding = field(default_factory=Finding)
    about_axes: bool = False

    @property
    def truth(self) -> str:
        """How the sides differ, or else `unrefuted`, `no opinion` or `refused`."""
        if self.proof == "refused":
            return "refused"
        return self.finding.kind or ("unrefuted" if self.finding.agreed else "no opinion")

    @property
    def false_proof(self) -> bool:
        return self.proof == "proved" and bool(self.finding.kind)


def examine(seed: int) -> Outcome:
    rule = draft(seed)
    if seed % _ECHO_EVERY == 0:
        rule = _echo(rule)
    return examine_text(str(rule), rule.line, always=seed % _CONTROL_EVERY == 0)


def examine_all(seeds: range) -> list[Outcome]:
    """If the solver hangs on one rule, the outcomes before it are kept."""
    outcomes: list[Outcome] = []
    for seed in seeds:
        outcomes.append(examine(seed))
        publish(outcomes)
    return outcomes


def _echo(rule: Draft) -> Draft:
    """The left side against what the parser took it for. That is proved at once, so any misreading is a false proof."""
    try:
        printed = parse_rule(str(replace(rule, right=rule.left))).head()
    except RulewrightError:
        return rule
    return replace(rule, right=printed.partition(" => ")[2], line="the printer's version")


def examine_text(text: str, line: str = "", always: bool = False) -> Outcome:
    """A rule that the judge finds false goes to the provers, with no refuter in front. With `always`, any rule does."""
    try:
        rule = parse_rule(text)
    except RulewrightError:
        return Outcome(text, line, "refused")
    # The judge is told only what a verdict would say was assumed.
    finding = judge(read_claim(text, rule.assumptions), _TRIALS)
    if rule.id not in _STATUSES and (finding.kind or always):
        is_costly = rule.is_schema or is_about_matrices(*rule.terms)
        _STATUSES[rule.id] = prove(rule, _LARGER_BUDGET if is_costly else BUDGET, bounded=False).status
    proof = _STATUSES[rule.id] if finding.kind or always else "not tried"
    return Outcome(text, line, proof, rule.id, finding, rule.is_schema)
