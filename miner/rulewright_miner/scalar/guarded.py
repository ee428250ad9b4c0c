"""Mining an elementwise spec under every guard that its conditions make.

Each guard is a search of its own, on samples that meet it. It offers the pairs of terms that agree there and under no
weaker guard, so it needs nothing from the other searches. Pruning then chooses among the pairs of all.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np

from rulewright.ir.dtypes import BOOL
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.engine.trees import Equation, Guard, Tree
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.bank import Bank
from rulewright_miner.scalar.estimate import estimate
from rulewright_miner.scalar.evaluator import Evaluator
from rulewright_miner.scalar.grammar import Grammar, meeting, pins_a_variable, samples_under
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.layer import Layer, next_layer
from rulewright_miner.scalar.samples import Samples, drawn, first_samples, pool
from rulewright_miner.scalar.select import equation_between
from rulewright_miner.scalar.settling import Settler
from rulewright_miner.scalar.worth import (
    REARRANGING_SIZE,
    are_worth_trying,
    distributes,
    generality,
    is_tight,
    is_worth_keeping,
    larger_side,
)
from rulewright_miner.spec import Spec

# Inputs that meet a guard, and for each weaker guard inputs that meet only that.
_INSIDE, _OUTSIDE = 512, 256
# A pair that agrees is tried on so many times as many inputs.
_BLOCKS = 8
# Refuted candidates are replaced by what they derived at most this often.
_MOST_ROUNDS = 3


def search(spec: Spec, size: int, prior: Sequence[LockedRuleset], job: Job, ledger: Ledger) -> None:
    """Enter in `ledger` the rules of a spec with conditions, each under the weakest guard that was found for it."""
    with job.working("enumerate"):
        settler = Settler(spec, prior, job, ledger)
        bank, samples = Bank.start(spec, settler.language), first_samples(spec.variables)
        job.require(*estimate(bank, size, samples))
        # The literals that one operator makes get their numbers now, so that all searches agree on them.
        next_layer(bank, 1, samples, Job(), "literals")
        grammar = Grammar(spec.conditions, spec.variables)
        tasks = [(region.guard, grammar.next_weaker(region)) for region in grammar.regions]
    job.note(f"{len(tasks) - 1:,} guards")
    found = job.map("fingerprint under each guard", partial(_candidates, spec, settler.language, size), tasks)
    ledger.terms += sum(terms for terms, _ in found)
    with job.working("select"):
        candidates = sorted({each: None for _, some in found for each in some}, key=generality)
    laws = dict.fromkeys(filter(distributes, candidates))
    for layer in range(1, size + 1):
        if some := [each for each in laws if larger_side(each) == layer]:
            # Other rules derive these only by a long way round, and they are needed at every turn.
            _choose(settler, some, "distributive laws", [each for each in settler.kept if larger_side(each) == 1])
        for guarded in (False, True):
            some = [each for each in candidates if (larger_side(each), bool(each.guard)) == (layer, guarded)]
            some = [each for each in some if each not in laws]
            _choose(settler, some, f"size {layer}{' with guards' * guarded}")
        job.note(f"size {layer}: {len(ledger.proved)} rules so far")


def _choose(settler: Settler, candidates: list[Equation], name: str, given: list[Equation] | None = None) -> None:
    # A small rule with no guard is of use where no condition can be decided, so only its like may derive it.
    is_basic = all(not each.guard and larger_side(each) <= REARRANGING_SIZE for each in candidates)
    known = [each for each in given or settler.kept if not (is_basic and each.guard)]
    for attempt in count(1):
        survivors = settler.choose(candidates, f"{name}, round {attempt}" if attempt > 1 else name, known)
        false = {*settler.having("refuted", survivors)}
        if not false or attempt == _MOST_ROUNDS:
            break
        candidates = [each for each in candidates if each not in false]
    settler.add_variants(survivors, name)
    settler.keep(survivors)


def _candidates(
    spec: Spec, language: Language, most: int, task: tuple[Guard, list[Guard]]
) -> tuple[int, list[Equation]]:
    """How many terms were tried under a guard, and the equations that hold under it but under no weaker one."""
    guard, weaker = task
    is_pinned = pins_a_variable(guard, spec.variables)
    # Under `x == 0` a larger term only repeats what is known of 0.
    most = 1 if is_pinned else most
    bank, samples = Bank.start(spec, copy.deepcopy(language)), samples_under(guard, spec.variables, _INSIDE)
    total, found = 0, []
    for size in range(1, most + 1):
        terms = bank.layer(size)
        terms = terms.take(are_worth_trying(bank, terms, size, samples, guard, size == most))
        layer, total = next_layer(bank, size, samples, Job(), "", terms), total + len(terms.op)
        rows = _needing(layer, guard, weaker)
        found += [each for each in _equations(layer, rows, guard) if is_worth_keeping(each, is_pinned)]
        bank = layer.grown_bank() if size < most else bank
    # A literal that only this search has met has no number in the others.
    return total, [each for each in dict.fromkeys(found) if _highest(each.left, each.right) < len(language)]


def _highest(*trees: Tree) -> int:
    return max((max(tree[0], _highest(*tree[1:])) for tree in trees if not isinstance(tree, int)), default=0)


def _equations(layer: Layer, rows: Ints, guard: Guard) -> Iterator[Equation]:
    pairs = zip(rows.tolist(), layer.best[rows].tolist(), strict=True)
    return filter(None, (equation_between(layer, row, best, guard) for row, best in pairs))


def _compared(layer: Layer, rows: Ints, evaluator: Evaluator) -> tuple[Mask, Ints]:
    """For each row and sample, whether the row's best fails to give its value, and that value."""
    terms = layer.terms
    (left, asked), (right, given) = (evaluator.rows(*terms.take(at)[:2]) for at in (rows, layer.best[rows]))
    return asked & (~given | (left != right)), left


def _each_block(layer: Layer, rows: Ints, blocks: Sequence[Samples], differ: bool) -> Ints:
    """The rows that differ from their best somewhere in each block of samples, or else in none."""
    for samples in blocks:
        rows = rows[_compared(layer, rows, layer.bank.evaluator(samples))[0].any(axis=1) == differ]
    return rows


def _needing(layer: Layer, guard: Guard, weaker: Sequence[Guard]) -> Ints:
    """The new rows that equal a better one, but not under any weaker guard."""
    leaves = layer.bank.spec.variables
    rows = np.flatnonzero(layer.best != np.arange(len(layer.best)))
    if layer.size > REARRANGING_SIZE:
        rows = rows[layer.best[rows] < layer.old]
    outside = [drawn(leaves, meeting(each, leaves) & ~meeting(guard, leaves), _OUTSIDE) for each in weaker]
    rows = _each_block(layer, rows, outside, differ=True)
    rows = _tight(layer, rows, guard) if guard and layer.size > 1 else rows
    # Pruning keeps just the candidates that nothing derives, so it would keep every false one.
    further = (np.split(values, _BLOCKS) for values in samples_under(guard, leaves, _BLOCKS * _INSIDE))
    return _each_block(layer, rows, list(zip(*further, strict=True))[1:], differ=False)


def _tight(layer: Layer, rows: Ints, guard: Guard) -> Ints:
    """The rows whose guard is most of the reason why they agree with their best."""
    leaves = layer.bank.spec.variables
    samples = tuple(values[:_INSIDE] for values in pool(leaves))
    differ, values = _compared(layer, rows, layer.bank.evaluator(samples))
    is_test = np.array([each.dtype is BOOL for each in layer.bank.language.templates])[layer.terms.op[rows]]
    return np.asarray(rows[is_tight(~differ, meeting(guard, leaves)[:_INSIDE], values, is_test)])
