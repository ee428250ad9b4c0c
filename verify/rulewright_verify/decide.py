"""From evaluation and proof to a verdict.

Most rules are settled by a few trials or a quick proof, so the steps run from cheap to dear: a short search for a
counterexample, a short attempt at a proof, a long search, and the proof again with the time that is left.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rulewright.errors import how_many
from rulewright.rules.lock import Status
from rulewright.rules.rule import Rule
from rulewright_verify.clock import Clock
from rulewright_verify.counterexample import DIRECTIONS
from rulewright_verify.prove import Budget, admit, prove
from rulewright_verify.prove.proof import Admission, Proof
from rulewright_verify.refute.clarity import CLEAR
from rulewright_verify.refute.refuter import DEEP, EDGES, QUICK
from rulewright_verify.refute.report import counterexample
from rulewright_verify.refute.schemas import SchemaRefuter, Search, refuter_for
from rulewright_verify.refute.trial import Trial
from rulewright_verify.sample import flexible
from rulewright_verify.vacuity import fillable
from rulewright_verify.verdict import InternalError, Verdict

# Most proofs take far less, and a false rule should not wait long for the deep search.
_FIRST_TRY_SECONDS = 1.5
_WEAKEST_FIRST: tuple[Status, ...] = ("refuted", "vacuous", "unknown", "tested", "bounded", "proved")


def decide(
    rule: Rule,
    budget: Budget,
    on_interim: Callable[[Verdict], None] | None = None,
    *,
    recheck: int = 0,
    lanes: bool = False,
) -> Verdict:
    """The verdict on a rule, reached in this process: the solver may overrun the budget.

    `on_interim` is given what is known before each slow step. `recheck` is how much more evaluation a proof is set
    against. `lanes` allows the assumption of `prove.lanes`, which a lock must not rest on, since engines break it.
    Raises InternalError if a proof and a counterexample meet.
    """
    clock = Clock(budget)
    claims = [_Claim(direction, at, clock, lanes) for at, direction in enumerate(rule.directions())]
    steps = (_Claim.glance, _Claim.try_proof, _Claim.test_deeply, _Claim.finish_proof)
    for step in steps:
        for claim in claims:
            if claim.status in ("refuted", "vacuous") or (claim.status == "proved" and step is not _Claim.glance):
                continue
            if on_interim and step is not _Claim.glance:
                on_interim(_verdict(rule, claims))
            step(claim)
            if claim.status in ("refuted", "vacuous"):
                if on_interim:
                    on_interim(_verdict(rule, claims))
                claim.polish()
                return replace(_verdict(rule, claims), seconds=clock.elapsed)
    for claim in claims:
        claim.recheck(recheck)
    return replace(_verdict(rule, claims), seconds=clock.elapsed)


def guarded_prove(rule: Rule, budget: Budget, **options: Any) -> Proof:
    """`prove`, where a prover that crashes proves nothing, and leaves the evaluator to go on."""
    try:
        return prove(rule, budget, **options)
    except Exception as error:
        return Proof("open", reason=_crashed(error))


def _crashed(error: Exception) -> str:
    return f"the prover failed ({type(error).__name__}: {error})"


def follow_up(search: Search, hints: Proof | Admission) -> None:
    """Evaluate where the solver's models point."""
    search.replay(hints.suspects)
    for layout in hints.layouts:
        if isinstance(search, SchemaRefuter):
            search.explore(layout.shapes, layout.sizes, choice=layout.choice)
        else:
            search.explore(layout.shapes, layout.sizes)


class _Claim:
    """One direction of a rule, and what is known of it so far."""

    def __init__(self, rule: Rule, at: int, clock: Clock, lanes: bool) -> None:
        self.rule, self.direction, self.clock, self.lanes = rule, DIRECTIONS[at], clock, lanes
        self.search = refuter_for(rule)
        self.shrunk: Trial | None = None
        self.proof = Proof("open", reason="no proof was tried")
        self.admission = Admission("unknown")
        self.hurried = False

    @property
    def admitted(self) -> bool:
        return self.search.witnessed or self.admission.status == "some"

    @property
    def status(self) -> Status:
        if self.admission.status == "none":
            return "vacuous"
        if self.search.found:
            return "refuted"
        if not self.admitted:
            return "unknown"
        if self.proof.status != "open":
            return self.proof.status
        return "tested" if self.search.passed else "unknown"

    def glance(self) -> None:
        self.search.run(QUICK, self.clock.deadline(0.3))
        if self.search.found:
            # Only empty or undefined inputs may have been seen so far, and a vacuous rule is reported as that.
            self.search.run(4 * QUICK, self.clock.deadline(0.2))
            self._ask_admission(self.clock.budget(0.3, _FIRST_TRY_SECONDS))

    def try_proof(self) -> None:
        budget = self.clock.budget(0.4, _FIRST_TRY_SECONDS) if self.clock.whole.by_clock else self.clock.whole
        self._ask_admission(budget)
        if self.status in ("refuted", "vacuous"):
            return
        before = self.clock.elapsed
        self._prove(budget)
        # A prover that gave up early did not run out of time, and more would not help it.
        self.hurried = budget.by_clock and self.clock.elapsed - before > 0.1 * budget.seconds

    def test_deeply(self) -> None:
        self.search.try_edges(EDGES, self.clock.deadline(0.5))
        self.search.run(DEEP, self.clock.deadline(0.3))
        self._check_consistent()

    def finish_proof(self) -> None:
        if self.clock.whole.by_clock and self.clock.left > 0.1:
            self._ask_admission(self.clock.budget(0.4))
            if self.hurried and self.proof.status != "proved" and self.status != "vacuous":
                self._prove(self.clock.budget(0.9))

    def recheck(self, work: int) -> None:
        if work and self.status == "proved":
            self.search.run(work, self.clock.deadline(0.5))
            self.search.try_edges(work, self.clock.deadline(0.5))
            self._check_consistent()

    def polish(self) -> None:
        if self.status == "refuted" and self.search.found:
            if self.search.clarity < CLEAR:
                self.search.run(QUICK, self.clock.deadline(0.2))
            self.shrunk = self.search.shrunk(self.clock.deadline(0.5))

    def _ask_admission(self, budget: Budget) -> None:
        if self.admitted:
            return
        try:
            self.search.filled = fillable(self.rule, budget)
            self.admission = admit(self.rule, budget, self.search.filled)
        except Exception as error:
            self.admission = Admission("unknown", _crashed(error))
        follow_up(self.search, self.admission)
        if not self.search.witnessed and self.search.filled != flexible(self.rule.variables):
            # The trials so far asked for more elements than the guard on sizes allows.
            self.search.run(QUICK, self.clock.deadline(0.2))
        self._check_consistent()

    def _prove(self, budget: Budget) -> None:
        proof = guarded_prove(self.rule, budget, lanes=self.lanes)
        if proof.status != "open" or self.proof.status == "open":
            self.proof = proof
        follow_up(self.search, proof)
        self._check_consistent()

    def _check_consistent(self) -> None:
        remedy = "this is a fault in rulewright: please report it with the rule"
        if self.proof.status == "proved" and self.search.found:
            sample = self.search.found.sample
            inputs = {**sample.sizes, **{name: array.tolist() for name, array in sample.inputs.items()}}
            raise InternalError(f"`{self.rule}` was proved, yet it fails at {inputs}; {remedy}")
        if self.admission.status == "none" and self.search.witnessed:
            raise InternalError(f"`{self.rule}` was proved vacuous, yet an input passes its guard; {remedy}")

    def reason(self) -> str:
        if self.status in ("proved", "refuted"):
            return ""
        if self.status == "vacuous":
            return self.admission.reason or "no input passes the guard and leaves the left side defined"
        if not self.admitted:
            holds = "it holds wherever it applies, but " if self.proof.status == "proved" else ""
            return f"{holds}no input was found that passes the guard and leaves the left side defined"
        return self.proof.reason


def _verdict(rule: Rule, claims: list[_Claim]) -> Verdict:
    weakest = min(claims, key=lambda claim: _WEAKEST_FIRST.index(claim.status))
    status, found = weakest.status, weakest.shrunk or weakest.search.found

    def labelled(claim: _Claim, text: str) -> str:
        return f"{claim.direction}: {text}" if rule.both and text else text

    if status == "refuted" and found:
        return Verdict(rule, status, counterexample=counterexample(weakest.rule, found, weakest.direction))
    trials = min(claim.search.passed for claim in claims if claim.status == status)
    scopes = [(claim, claim.proof.scope) for claim in claims]
    if status == "tested":
        scope = f"passed {how_many(trials, 'random trial')}"
    elif status not in ("proved", "bounded"):
        scope = ""
    else:
        same = len({text for _, text in scopes}) == 1
        scope = scopes[0][1] if same else "; ".join(labelled(*pair) for pair in scopes)
    steps = tuple(labelled(claim, step) for claim in claims for step in claim.proof.steps)
    obligations = tuple((labelled(claim, o.title), o.script) for claim in claims for o in claim.proof.obligations)
    reason = labelled(weakest, weakest.reason())
    return Verdict(rule, status, scope, reason, trials, steps=steps, obligations=obligations)
