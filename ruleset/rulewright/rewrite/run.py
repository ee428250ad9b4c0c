"""The state that the phases of one run share, and the one place where a match is judged."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from rulewright.ir.term import Term
from rulewright.rewrite.accuracy import Safeguard
from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.facts import Facts
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.index import Candidate
from rulewright.rewrite.match import Binding, Registers
from rulewright.rewrite.result import Declined, Step
from rulewright.rewrite.watch import ROUNDING, Watch

FOLDING = "constant-folding"
# Nobody reads a longer report, and writing one slows a large program down.
_MOST_DECLINED = 200


class Run:
    """With `priced` off, every rule that matches and is allowed is applied."""

    def __init__(
        self,
        facts: Facts,
        *,
        exact: bool = False,
        risky: bool = False,
        priced: bool = True,
        folding: bool = True,
        safeguard: Safeguard = Safeguard.NONE,
    ) -> None:
        self.analysis = Analysis(facts)
        self.cost = CostModel(facts, self.analysis)
        self.exact, self.priced, self.folding = exact, priced, folding
        self.risky, self.safeguard = risky, safeguard
        checked = safeguard in (Safeguard.CHECKS, Safeguard.DERIVATIVE)
        self.analysis.raising = frozenset({"inv", "solve", "cholesky"} if checked else ())
        self.watch = Watch(exact=exact, risky=risky, checked=checked, is_mask=self.cost.storage.is_pattern)
        self.steps: list[Step] = []
        self.declined: dict[tuple[str, Term], Declined] = {}
        self.limits_met: list[str] = []
        # Whoever has to write the program out may object to a right side, given the terms that the match bound.
        self.veto: Callable[[Term, Collection[Term]], str] | None = None
        # Whether a symmetric matrix may be taken for definite, since a failure of its Cholesky factor will be caught.
        self.hopeful = False
        # How many Cholesky factors the result must keep, so that each such hope is still put to the test.
        self.witnesses = 0
        self.counted: tuple[Sequence[Term], dict[Term, int]] | None = None

    def uses(self, roots: Sequence[Term]) -> dict[Term, int]:
        """How often each node is used. A count that the caller has already made is handed on, once."""
        counted, self.counted = self.counted, None
        return counted[1] if counted and counted[0] == roots else count_uses(roots, self.cost.operands)

    @property
    def listening(self) -> bool:
        """Whether there is room to note another declined rule."""
        return len(self.declined) < _MOST_DECLINED

    def decline(self, rule: str, term: Term, why: str) -> None:
        if self.listening:
            self.declined.setdefault((rule, term), Declined(rule, term, why))

    def justify(self, candidate: Candidate, registers: Registers, level: int) -> tuple[Binding, Term] | None:
        """The binding and the right side, if the rule's proof covers this match and the policy allows it."""
        use, subject = candidate.use, registers[0]
        binding = use.pattern.bind(registers)
        if binding is None:
            return None
        why = use.obstacle(binding, subject, self.analysis, level, candidate.stand_in_refusal)
        if why or candidate.refusal:
            # That a default rule for any `abs(x)` found no sign to use is not worth reporting.
            if not (why and candidate.careful and use.is_broad):
                self.decline(candidate.name, subject, candidate.refusal or why)
            return None
        if use.stands_in and not self.risky and (why := self._objection(candidate, binding, level)):
            self.decline(candidate.name, subject, why)
            return None
        right = use.pattern.right(binding, self.exact or level >= ROUNDING)
        if right is None:
            self.decline(candidate.name, subject, "its constants would overflow or underflow")
            return None
        if right.flaw or (right.shape != subject.shape and _differ(right, subject)):
            # Only a rule with no proof comes to this.
            self.decline(candidate.name, subject, "it would change the shape")
            return None
        if self.veto and (why := self.veto(right, binding.values())):
            self.decline(candidate.name, subject, why)
            return None
        return binding, right

    def _objection(self, candidate: Candidate, binding: Binding, level: int) -> str:
        """Why floats may not stand in for reals here. The default rules are held to more than the caller's own."""
        hazards = candidate.use.hazards
        if level >= ROUNDING and (hazards.dissolved or hazards.factors):
            return "its last bit could decide an integer or a comparison"
        if self.safeguard is Safeguard.FALLBACK and (hazards.moves or hazards.dissolved or hazards.factors):
            return "this form must compute the intermediate results that were written"
        return hazards.objection(binding, self.cost, self.safeguard) if candidate.careful else ""


def _differ(a: Term, b: Term) -> bool:
    """Whether two shapes that are written differently certainly differ."""
    if a.rank is None or b.rank is None:
        return False
    pairs = zip(a.shape, b.shape, strict=False)
    return a.rank != b.rank or any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in pairs)
