"""Mining an elementwise spec: for each size, enumerate, select, prune and prove."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from rulewright.rewrite.index import COMMUTATIVE
from rulewright.rewrite.match import RuleMatcher
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger
from rulewright_miner.engine.trees import Equation
from rulewright_miner.engine.trees import size as size_of
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.bank import Bank
from rulewright_miner.scalar.estimate import estimate, layer_bytes
from rulewright_miner.scalar.layer import Layer, next_layer
from rulewright_miner.scalar.samples import Samples, extended, first_samples
from rulewright_miner.scalar.select import select, shrinking
from rulewright_miner.scalar.settling import Settler
from rulewright_miner.spec import Spec

# After this many rounds of counterexamples, the candidates that are still false are just left out.
_MOST_ROUNDS = 12
# A term of up to this many operators that has a smaller form gets a rule of its own.
_SHORTCUT_SIZE = 2


def search(spec: Spec, size: int, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
    """Enter in `ledger` the rules of an elementwise spec that `prior` does not derive."""
    with job.working("enumerate"):
        settler = Settler(spec, prior, job, ledger)
        state = _Search(Bank.start(spec, settler.language), first_samples(spec.variables), job, settler)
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
    settler: Settler

    def mine_layer(self, size: int) -> Layer:
        """Add the rules of one size. Each counterexample joins the samples, and the layer is tried again."""
        terms, settler = self.bank.count(size), self.settler
        self.job.check(layer_bytes(self.bank, terms, len(self.bank.size), self.samples))
        for attempt in count(1):
            name = f"size {size}, round {attempt}" if attempt > 1 else f"size {size}"
            layer = next_layer(self.bank, size, self.samples, self.job, name)
            # An undecided rule still explains its instances, or the solver would be given each of them in turn.
            known = [
                *settler.prior,
                *settler.having("proved", settler.kept),
                *settler.having("undecided", settler.kept),
            ]
            false = {*settler.having("refuted", list(settler.outcomes))}
            candidates = select(layer, known, false, self.job, name)
            survivors = settler.choose(candidates, name)
            examples = [each for equation in survivors for each in settler.outcomes[equation].counterexamples]
            if not examples or attempt == _MOST_ROUNDS:
                break
            self.samples = extended(self.samples, self.bank.spec.variables, examples)
        settler.add_variants(survivors, f"size {size}")
        if not self.bank.spec.is_scalar and size <= _SHORTCUT_SIZE:
            survivors += self._shortcuts(layer, settler.having("proved", [*settler.kept, *survivors]))
        settler.keep(survivors)
        settler.ledger.terms += terms
        self.job.note(f"size {size}: {terms:,} terms, {len(settler.ledger.proved)} rules so far")
        return layer

    def _shortcuts(self, layer: Layer, proved: list[Equation]) -> list[Equation]:
        """Rules such as `-(-x) => x`. The others derive them, but by steps that a rewriter would not take."""
        smaller = [each for each in proved if size_of(each.right) < size_of(each.left)]
        matchers = [RuleMatcher(self.settler.rule(each), COMMUTATIVE) for each in smaller]
        found = []
        for equation in shrinking(layer):
            rule = self.settler.rule(equation)
            if rule.left is not rule.right and not any(matcher.matches(rule.left) for matcher in matchers):
                found.append(equation)
                matchers.append(RuleMatcher(rule, COMMUTATIVE))
        self.settler.settle(found, f"size {layer.size}, short cuts")
        return self.settler.having("proved", found)
