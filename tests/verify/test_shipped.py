"""Every shipped rule is proved again, and its lock must say no more than is found."""

import pytest

from rulewright.rules.store import load, shipped_names
from rulewright_verify.cli.lock import mismatches, unconfirmed
from rulewright_verify.evidence import lock_entries
from rulewright_verify.prove import Budget, prove
from tests.support import corpus, some

ENGINES = ["systemml", "mindspore", "aegir", "neureka", "onnxruntime", "xla"]
# The float and integer findings cost a hundred times the proof.
SAMPLED = 2


@pytest.mark.parametrize("name", shipped_names())
def test_the_lock_is_fresh_and_every_rule_is_proved_again(name):
    loaded = load(name)
    rules = loaded.ruleset.rules
    assert mismatches(loaded.ruleset, loaded.lock) == []
    assert {entry.status for entry in loaded.lock.entries} == {"proved"}
    directions = [direction for rule in rules for direction in rule.directions()]
    assert [str(rule) for rule in directions if prove(rule, Budget(40)).status != "proved"] == []
    assert unconfirmed(loaded.lock, lock_entries(some(rules, SAMPLED))) == []


def test_the_engines_rulesets_are_the_corpus():
    shipped = {(rule.name, rule.id) for name in ENGINES for rule in load(name).ruleset.rules}
    assert shipped == {(rule.name, rule.id) for name in ("engines-hold", "xla-hold") for rule in corpus(name)}


def test_all_of_tensorright_is_claimed_for_every_rank():
    entries = load("tensorright").lock.entries
    assert len(entries) == 118 and all(entry.scope.startswith("every rank, every size") for entry in entries)
