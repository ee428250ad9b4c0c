"""Every shipped rule is proved again, and its lock must say no more than is found."""

import pytest

from rulewright.rules.store import load, shipped_names
from rulewright_verify.cli.lock import mismatches, unconfirmed
from rulewright_verify.evidence import lock_entries
from tests.support import corpus

ENGINES = ["systemml", "mindspore", "aegir", "neureka", "onnxruntime", "xla"]
# The float and integer findings cost ten times the proof. `rulewright lock --check` does them for every rule.
SAMPLED = 8


@pytest.mark.parametrize("name", shipped_names())
def test_the_lock_is_fresh_and_every_rule_is_proved_again(name):
    loaded = load(name)
    rules = loaded.ruleset.rules
    assert mismatches(loaded.ruleset, loaded.lock) == []
    assert {entry.status for entry in loaded.lock.entries} == {"proved"}
    entries = lock_entries(rules, undefined=False, exact=False, risk=False, also_in=False)
    assert [entry.name or entry.rule for entry in entries if entry.status != "proved"] == []
    assert unconfirmed(loaded.lock, lock_entries(rules[:: 1 + len(rules) // SAMPLED])) == []


def test_the_engines_rulesets_are_the_corpus():
    shipped = {(rule.name, rule.id) for name in ENGINES for rule in load(name).ruleset.rules}
    assert shipped == {(rule.name, rule.id) for name in ("engines-hold", "xla-hold") for rule in corpus(name)}


def test_all_of_tensorright_is_claimed_for_every_rank():
    entries = load("tensorright").lock.entries
    assert len(entries) == 118 and all(entry.scope.startswith("every rank, every size") for entry in entries)
