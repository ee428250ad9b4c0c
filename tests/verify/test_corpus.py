"""Whole verdicts on the rules with known answers."""

import pytest

from rulewright_verify.refute.refuter import DEEP, Refuter
from rulewright_verify.request import Request
from rulewright_verify.verifier import verify_all
from tests.frozen.corrections import CORRECTED_VERDICTS
from tests.frozen.verdicts import weakened
from tests.support import corpus, some

# Generous, so that a busy machine changes no verdict. The benchmark holds them to the default.
REQUEST = Request(timeout=40)


@pytest.mark.parametrize("name", ["engines-fail", "reports-fail", "traps-fail"])
def test_every_false_rule_is_refuted_by_an_example_small_enough_to_read(name):
    verdicts = list(verify_all(corpus(name), REQUEST))
    assert [verdict.rule.name for verdict in verdicts if verdict.status != "refuted"] == []
    assert weakened(name, verdicts) == {}
    assert max(len(x.values) for verdict in verdicts for x in verdict.counterexample.inputs.values()) <= 9


def test_no_rule_that_is_easily_misread_is_proved():
    statuses = {verdict.rule.name: verdict.status for verdict in verify_all(corpus("open-fail"), REQUEST)}
    unrefuted = {name: status for name, status in statuses.items() if status != "refuted"}
    # The evaluator squares by multiplying, so it cannot show that `pow` differs in the last bit.
    assert unrefuted == {"power-two-array": "tested"}


def test_true_rules_that_were_misread_or_taken_for_vacuous_are_proved():
    rules = [rule for rule in corpus("open-hold") if f"open-hold {rule.name}" in CORRECTED_VERDICTS]
    assert {verdict.status for verdict in verify_all(rules, REQUEST)} == {"proved"}


@pytest.mark.parametrize(
    ("name", "least"), [("engines-hold", 257), ("xla-hold", 68), ("traps-hold", 20), ("reports-hold", 46)]
)
def test_true_rules_are_proved_and_none_is_refuted(name, least):
    verdicts = list(verify_all(corpus(name), REQUEST))
    assert weakened(name, verdicts) == {}
    statuses = {verdict.rule.name: verdict.status for verdict in verdicts}
    rest = {rule: status for rule, status in statuses.items() if status != "proved"}
    assert set(rest.values()) <= {"bounded", "tested"} and len(statuses) - len(rest) >= least, rest


@pytest.mark.parametrize("name", ["engines-hold", "xla-hold", "traps-hold", "reports-hold"])
def test_a_longer_search_refutes_no_true_rule(name):
    directions = [direction for rule in some(corpus(name), 60) for direction in rule.directions()]
    assert [rule.name for rule in directions if Refuter(rule, seed=1).run(DEEP // 20)] == []
