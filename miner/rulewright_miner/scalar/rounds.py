"""Mining an elementwise spec: for each size, enumerate, select, prune and prove."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from rulewright.rewrite.index import COMMUTATIVE
from rulewright.rewrite.match import RuleMatcher
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger, Proved, Settled, Undecided
from rulewright_miner.engine.trees import Equation
from rulewright_miner.engine.trees import size as size_of
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.bank import Bank
from rulewright_miner.scalar.estimate import estimate, layer_bytes
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.layer import Layer, next_layer
from rulewright_miner.scalar.lifting import lifted, uniform_variants
from rulewright_miner.scalar.projection import equations
from rulewright_miner.scalar.proving import Outcome, lost, settle
from rulewright_miner.scalar.prune import implied, prune
from rulewright_miner.scalar.samples import Samples, extended, first_samples
from rulewright_miner.scalar.select import select, shrinking
from rulewright_miner.spec import Spec

# After this many rounds of counterexamples, the candidates that are still false are just left out.
_MOST_ROUNDS = 12
# Pruning is done again when a rule that it leaned on stays undecided, but only so often.
_MOST_PRUNINGS = 3
# A term of up to this many operators that has a smaller form gets a rule of its own.
_SHORTCUT_SIZE = 2
# Seconds after which a worker is taken to hang. The solver's budget ends a proof long before.
_PROOF_TIMEOUT = 300.0
# For an equation that is true and is not worth writing.
_NO_RULE = Outcome("proved")


def search(spec: Spec, size: int, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
    """Enter in `ledger` the rules of an elementwise spec that `prior` does not derive."""
    with job.working("enumerate"):
        language = Language(operator.template for operator in spec.operators)
        given = [(rule, bool(entry and entry.status == "proved")) for each in prior for rule, entry in each.entries()]
        known = equations(given, language, keep_calls=True)
        state = _Search(Bank.start(spec, language), first_samples(spec.variables), job, ledger, known)
        job.require(*estimate(state.bank, size, state.samples))
    for layer_size in range(1, size + 1):
        layer = state.mine_layer(layer_size)
        if layer_size < size:
            with job.working("classify"):
                state.bank = layer.grown_bank()


@dataclass
class _Search:
    bank: Bank
    samples: Samples
    job: Job
    ledger: Ledger
    prior: list[Equation]
    kept: list[Equation] = field(default_factory=list)
    outcomes: dict[Equation, Outcome] = field(default_factory=dict)
    variants: dict[Equation, list[Proved]] = field(default_factory=dict)

    def mine_layer(self, size: int) -> Layer:
        """Add the rules of one size. Each counterexample joins the samples, and the layer is tried again."""
        terms = self.bank.count(size)
        self.job.check(layer_bytes(self.bank, terms, len(self.bank.size), self.samples))
        for attempt in count(1):
            name = f"size {size}, round {attempt}" if attempt > 1 else f"size {size}"
            layer = next_layer(self.bank, size, self.samples, self.job, name)
            # An undecided rule still explains its instances, or the solver would be given each of them in turn.
            known = [*self.prior, *self._with("proved", self.kept), *self._with("undecided", self.kept)]
            false = {*self._with("refuted", list(self.outcomes))}
            candidates = self.job.stage(f"select {name}", partial(select, layer, known, false, self.job))
            survivors = self._prove(candidates, name)
            examples = [each for equation in survivors for each in self.outcomes[equation].counterexamples]
            if not examples or attempt == _MOST_ROUNDS:
                break
            self.samples = extended(self.samples, self.bank.spec.variables, examples)
        self._add_variants(self._with("proved", survivors), size)
        if not self.bank.spec.is_scalar and size <= _SHORTCUT_SIZE:
            survivors += self._shortcuts(layer, self._with("proved", [*self.kept, *survivors]))
        self.kept += survivors
        self.ledger.add(self._settled(survivors))
        self.ledger.terms += terms
        self.job.note(f"size {size}: {terms:,} terms, {len(self.ledger.proved)} rules so far")
        return layer

    def _shortcuts(self, layer: Layer, proved: list[Equation]) -> list[Equation]:
        """Rules such as `-(-x) => x`. The others derive them, but by steps that a rewriter would not take."""
        language, name = self.bank.language, f"size {layer.size}, short cuts"
        smaller = [each for each in proved if size_of(each.right) < size_of(each.left)]
        matchers = [RuleMatcher(self._rule(each), COMMUTATIVE) for each in smaller]
        found = []
        for equation in shrinking(layer):
            rule = self._rule(equation)
            if rule.left is not rule.right and not any(matcher.matches(rule.left) for matcher in matchers):
                found.append(equation)
                matchers.append(RuleMatcher(rule, COMMUTATIVE))
        if self.prior:
            old_news = implied(found, self.prior, language, self._constants(), self.job, name)
            found = [equation for equation in found if equation not in old_news]
        self._settle([equation for equation in found if equation not in self.outcomes], found, name)
        return self._with("proved", found)

    def _constants(self) -> list[tuple[int]]:
        return [(self.bank.language.number(variable),) for variable in self.bank.spec.variables]

    def _with(self, status: str, some: Sequence[Equation]) -> list[Equation]:
        found = [(equation, self.outcomes.get(equation)) for equation in some]
        return [equation for equation, outcome in found if outcome and outcome.status == status]

    def _prove(self, candidates: list[Equation], name: str) -> list[Equation]:
        """The candidates that pruning leaves, settled. What only an undecided one derived gets a turn of its own."""
        language, constants = self.bank.language, self._constants()
        known = [*self.prior, *self._with("proved", self.kept)]
        for attempt in range(1, _MOST_PRUNINGS + 1):
            label = f"{name}, pass {attempt}" if attempt > 1 else name
            undecided = self._with("undecided", candidates)
            with self.job.working("prune"):
                rest = [equation for equation in candidates if equation not in undecided]
                survivors = prune(rest, known, language, constants, self.job, label)
            if self.prior:
                fresh = [equation for equation in survivors if equation not in self.outcomes]
                old_news = implied(fresh, self.prior, language, constants, self.job, label)
                self.outcomes.update(dict.fromkeys(old_news, _NO_RULE))
            self._settle([equation for equation in survivors if equation not in self.outcomes], survivors, label)
            if self._with("refuted", survivors) or not self._with("undecided", survivors):
                break
        return [*survivors, *undecided]

    def _settle(self, fresh: list[Equation], survivors: list[Equation], label: str) -> None:
        def record(at: int, outcome: Outcome) -> None:
            self.outcomes[fresh[at]] = outcome

        with self.job.working("prove"):
            by_equation = {equation: self._rule(equation) for equation in fresh}
        # Two spellings of one term, such as `-(1)` and `-1`, need no proof and make no rule.
        self.outcomes.update((each, _NO_RULE) for each, r in by_equation.items() if r.left is r.right)
        fresh = [equation for equation in fresh if equation not in self.outcomes]
        rules = [by_equation[equation] for equation in fresh]
        try:
            self.job.map(f"prove {label}", settle, rules, timeout=_PROOF_TIMEOUT, lost=lost, each=record)
        finally:
            self.ledger.pending = list(self._settled(survivors))

    def _rule(self, equation: Equation) -> Rule:
        spec, language = self.bank.spec, self.bank.language
        left, right = (language.term(side, dict(enumerate(spec.variables))) for side in equation[:2])
        rule = Rule(left, right, None, spec.domain, both=equation.both)
        return rule if spec.is_scalar else lifted(rule)

    def _add_variants(self, proved: list[Equation], size: int) -> None:
        if self.bank.spec.is_scalar:
            return
        pairs = [(equation, rule) for equation in proved for rule in uniform_variants(self._rule(equation))]
        rules = [rule for _, rule in pairs]
        outcomes = self.job.map(f"prove size {size}, uniform operands", settle, rules, lost=lost)
        for (equation, _), outcome in zip(pairs, outcomes, strict=True):
            self.variants.setdefault(equation, []).extend([outcome.proved] if outcome.proved else [])

    def _settled(self, some: Sequence[Equation]) -> Iterator[Settled]:
        for equation in some:
            outcome = self.outcomes.get(equation, _NO_RULE)
            if outcome.status == "undecided":
                yield Undecided(self._rule(equation), outcome.reason)
            yield outcome.proved
            yield from self.variants.get(equation, ())
