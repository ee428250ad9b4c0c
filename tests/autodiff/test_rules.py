"""The rules behind the algebra that derivatives do in their own way."""

from rulewright.autodiff import scaling
from rulewright.rules.store import load
from rulewright_verify.cli.lock import mismatches
from rulewright_verify.evidence import lock_entries


def unproved(rules):
    entries = lock_entries(rules, undefined=False, exact=False, risk=False, also_in=False)
    return [entry.name for entry in entries if entry.status != "proved"]


def test_the_rules_of_scaled_values_are_locked_and_proved_again():
    loaded = load(scaling.RULES)
    assert mismatches(loaded.ruleset, loaded.lock) == []
    assert unproved(loaded.ruleset.rules) == []
