"""A seeded slice of the soundness campaign."""

from collections import Counter
from functools import partial
from itertools import islice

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


def test_every_mutation_is_drawn():
    drawn = islice(mutants.mutants(mutants.true_rules()), 300)
    assert {name for done, _ in drawn for name in done.split("+")} == set(mutants.MUTATIONS)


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
    ],
)
def test_the_campaign_would_catch_a_bound_that_claims_too_much(monkeypatch, text, true, false):
    for bound in (true, false):
        monkeypatch.setattr(mutants, "prove", lambda rule, budget, bound=bound: Proof("bounded", bound=bound))
        outcome = mutants.examine(parse_rule(text), BUDGET)
        assert outcome.truth == "value" and outcome.false_bound == (bound is false)
