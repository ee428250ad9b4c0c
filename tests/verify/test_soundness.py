"""A seeded slice of the soundness campaign."""

from collections import Counter
from functools import partial
from itertools import accumulate, islice

import pytest

from experiments import mutants
from rulewright.rules.parse import parse_rule
from rulewright_verify.prove import Budget
from rulewright_verify.prove.proof import Bound, Proof
from rulewright_verify.workers import Lost, Pool

BUDGET = Budget(0.5)


def test_no_mutant_that_the_evaluator_refutes_is_proved():
    drawn = list(islice(mutants.mutants(mutants.true_rules()), 100))
    rules = [rule for _, rule in drawn]
    with Pool() as pool:
        results = list(pool.map(partial(mutants.examine, budget=BUDGET), rules, timeout=20))
    assert [result for result in results if isinstance(result, Lost) and result.cause != "timeout"] == []
    pairs = zip(rules, results, strict=True)
    outcomes = {mutants.rule_text(rule): result for rule, result in pairs if not isinstance(result, Lost)}
    assert [text for text, outcome in outcomes.items() if outcome.false_proof or outcome.false_bound] == []
    truths = Counter(outcome.truth for outcome in outcomes.values())
    assert truths["value"] >= 35 and truths["shape"] >= 5
    assert any(outcome.proof == "proved" for outcome in outcomes.values())


def test_no_false_mutant_about_any_axes_is_proved():
    drawn = islice(mutants.mutants(mutants.true_rules_about_axes()[:1]), 14)
    outcomes = {mutants.rule_text(rule): mutants.examine(rule, Budget(0.2, by_clock=False)) for _, rule in drawn}
    assert [text for text, outcome in outcomes.items() if outcome.false_proof or outcome.false_bound] == []
    assert {outcome.truth for outcome in outcomes.values()} >= {"value", "shape"}


@pytest.mark.parametrize(
    ("rules", "table"),
    [(mutants.true_rules, mutants.MUTATIONS), (mutants.true_rules_about_axes, mutants.AXIS_MUTATIONS)],
)
def test_every_mutation_is_drawn(rules, table):
    drawn = (set(done.split("+")) for done, _ in islice(mutants.mutants(rules()), 3000))
    assert set(table) in accumulate(drawn, set.union)


def test_the_campaign_would_catch_a_proof_that_holds_only_at_low_ranks(monkeypatch):
    monkeypatch.setattr(mutants, "prove", lambda rule, budget: Proof("proved"))
    rule = parse_rule("flip(x, axis=a) => flip(x, axis=minimum(a, 2)) for a: axis")
    assert mutants.examine(rule, BUDGET).false_proof


def test_the_campaign_would_catch_a_proof_that_holds_only_at_small_sizes(monkeypatch):
    monkeypatch.setattr(mutants, "prove", lambda rule, budget: Proof("proved"))
    assert mutants.examine(parse_rule("sum(x[:3 * 3]) => sum(x) for x[n]"), BUDGET).false_proof


@pytest.mark.parametrize(
    ("text", "true", "false"),
    [
        ("sum(x[:2]) => sum(x) for x[n]", Bound(size=2), Bound(size=3)),
        ("x + (k == -3) * 0 * k => x + (k == -3) for x[5], k: index", Bound(size=2), Bound(size=3)),
        ("x => x + (sum(ones_like(x)) > 4)", Bound(axes=2, size=2), Bound(axes=2, size=3)),
        ("x => x + (ndim(x) > 2)", Bound(axes=2), Bound(axes=3)),
        ("flip(x, axis=a) => flip(x, axis=minimum(a, 1)) for a: axis", Bound(axes=2), Bound(axes=3)),
    ],
)
def test_the_campaign_would_catch_a_bound_that_claims_too_much(monkeypatch, text, true, false):
    for bound in (true, false):
        monkeypatch.setattr(mutants, "prove", lambda rule, budget, bound=bound: Proof("bounded", bound=bound))
        outcome = mutants.examine(parse_rule(text), BUDGET)
        assert outcome.truth == "value" and outcome.false_bound == (bound is false)
