"""From candidates to rules: pruning, proving, and keeping what came of each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from rulewright.ops.build import apply
from rulewright.rules.rule import Rule, conjunction
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger, Proved, Settled, Undecided
from rulewright_miner.engine.trees import Equation
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.lifting import lifted, uniform_variants
from rulewright_miner.scalar.projection import equations
from rulewright_miner.scalar.proving import Outcome, lost, settle
from rulewright_miner.scalar.prune import implied, prune
from rulewright_miner.spec import Spec
from rulewright_verify.exhaustive import can_exhaust

# Pruning is done again when a rule that it leaned on stays undecided, but only so often.
_MOST_PRUNINGS = 3
# Seconds after which a worker is taken to hang. The solver's budget ends a proof long before.
_PROOF_TIMEOUT = 120.0
# For an equation that is true and is not worth writing.
_NO_RULE = Outcome("proved")


class Settler:
    """`kept` are the equations of finished stages, and `prior` those that were given."""

    def __init__(self, spec: Spec, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
        self.spec, self.job, self.ledger = spec, job, ledger
        self.language = Language(operator.template for operator in spec.operators)
        given = [(rule, bool(entry and entry.status == "proved")) for each in prior for rule, entry in each.entries()]
        self.prior = equations(given, self.language, keep_calls=True)
        self.kept: list[Equation] = []
        self.outcomes: dict[Equation, Outcome] = {}
        self._variants: dict[Equation, list[Proved]] = {}

    def having(self, status: str, some: Sequence[Equation]) -> list[Equation]:
        found = [(equation, self.outcomes.get(equation)) for equation in some]
        return [equation for equation, outcome in found if outcome and outcome.status == status]

    def choose(
        self, candidates: Sequence[Equation], name: str, known: Sequence[Equation] | None = None
    ) -> list[Equation]:
        """The candidates that pruning leaves, settled. What only an undecided one derived gets a turn of its own.

        They are pruned by the proved ones among `known`, by default all that are kept. A refuted one ends the choice.
        """
        known = [*self.prior, *self.having("proved", self.kept if known is None else known)]
        for attempt in range(1, _MOST_PRUNINGS + 1):
            label = f"{name}, pass {attempt}" if attempt > 1 else name
            undecided = dict.fromkeys(self.having("undecided", candidates))
            with self.job.working("prune"):
                rest = [equation for equation in candidates if equation not in undecided]
                survivors = prune(rest, known, self.language, self.spec.variables, self.job, label)
            self.settle(survivors, label)
            if self.having("refuted", survivors) or not self.having("undecided", survivors):
                break
        return [*survivors, *undecided]

    def settle(self, some: Sequence[Equation], label: str) -> None:
        """Find an outcome for each equation that has none. What the prior rules derive makes no rule."""

        def record(at: int, outcome: Outcome) -> None:
            self.outcomes[fresh[at]] = outcome

        fresh = [equation for equation in some if equation not in self.outcomes]
        if self.prior:
            old_news = implied(fresh, self.prior, self.language, self.spec.variables, self.job, label)
            self.outcomes.update(dict.fromkeys(old_news, _NO_RULE))
        with self.job.working("prove"):
            rules = {equation: self.rule(equation) for equation in fresh if equation not in self.outcomes}
        # Two spellings of one term, such as `-(1)` and `-1`, need no proof and make no rule.
        self.outcomes.update((each, _NO_RULE) for each, rule in rules.items() if rule.left is rule.right)
        fresh = [equation for equation in rules if equation not in self.outcomes]
        try:
            posed = [rules[equation] for equation in fresh]
            solves = not all(can_exhaust(rule.directions()[0]) for rule in posed)
            self._prove(label, posed, each=record, may_hang=solves)
        finally:
            self.ledger.pending = list(self._settled(some))

    def _prove(
        self,
        label: str,
        rules: Sequence[Rule],
        each: Callable[[int, Outcome], None] | None = None,
        may_hang: bool = True,
    ) -> list[Outcome]:
        name = f"prove {label}"
        return self.job.map(name, settle, rules, timeout=_PROOF_TIMEOUT, lost=lost, each=each, may_hang=may_hang)

    def rule(self, equation: Equation) -> Rule:
        leaves = self.spec.variables
        left, right = (self.language.term(side, dict(enumerate(leaves))) for side in equation[:2])
        tests = [apply("all", each.on([leaves[hole] for hole in each.holes])) for each in equation.guard]
        rule = Rule(left, right, conjunction(tests), self.spec.domain, both=equation.both)
        return rule if self.spec.is_scalar else lifted(rule)

    def add_variants(self, some: Sequence[Equation], name: str) -> None:
        """For arrays, also prove the forms with `zeros_like` and `ones_like` for literals."""
        if self.spec.is_scalar:
            return
        proved = [equation for equation in self.having("proved", some) if not equation.guard]
        pairs = [(equation, rule) for equation in proved for rule in uniform_variants(self.rule(equation))]
        outcomes = self._prove(f"{name}, uniform operands", [rule for _, rule in pairs])
        for (equation, _), outcome in zip(pairs, outcomes, strict=True):
            self._variants.setdefault(equation, []).extend([outcome.proved] if outcome.proved else [])

    def keep(self, some: Sequence[Equation]) -> None:
        """Finish a stage with these equations."""
        self.kept += some
        self.ledger.add(self._settled(some))

    def _settled(self, some: Sequence[Equation]) -> Iterator[Settled]:
        for equation in some:
            outcome = self.outcomes.get(equation, _NO_RULE)
            if outcome.status == "undecided":
                yield Undecided(self.rule(equation), outcome.reason)
            yield outcome.proved
            yield from self._variants.get(equation, ())
