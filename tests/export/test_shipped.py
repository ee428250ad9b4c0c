"""Shipped rules that are exported to an engine are tried there.

To keep this quick, a sample of each ruleset is, and one rule in four meets its near misses. The benchmark
`export_rules` does both for every rule.
"""

import pytest

from experiments.engines.checks import check_rule, exported, is_idle
from experiments.engines.hosts import HOSTS, FxHost
from rulewright.rules.store import load, shipped_names
from tests.support import some_rules

# The engine's own functions build these left sides as something else, so that no graph holds them.
NEVER_BUILT = {
    "onnxscript": {"zeros-spread", "ones-spread"},
    # A graph may hold these, but at a known shape they are read as their right sides.
    "fx": {"zeros-spread", "ones-spread"},
    "pytensor": {"cast-same", "transpose-vector", "matvec-transpose", "xla/transpose-identity"},
}


@pytest.mark.parametrize("name", shipped_names())
@pytest.mark.parametrize("target", HOSTS)
def test_rules_fire_agree_and_spare_near_misses(target, name):
    found = exported(some_rules(name, 40), target)
    claims = [claim for claim in found.account.exported if claim.label not in NEVER_BUILT.get(target, ())]
    problems = {
        claim.label: check_rule(HOSTS[target], found, claim, each=int(at % 4 == 0), native=at % 8 == 0)
        for at, claim in enumerate(claims)
    }
    unfired = {label for label, text in problems.items() if is_idle(text)}
    assert {label: text for label, text in problems.items() if text and label not in unfired} == {}
    if name == "halide":
        # Its guards compare values, which a graph knows only of constants, and those are folded before a rule is tried.
        guarded = {claim.label for claim in claims if claim.rule.guard is not None}
        assert guarded - unfired
        claims, unfired = [claim for claim in claims if claim.label not in guarded], unfired - guarded
    # No input of a graph says that it is definite or orthogonal, and a step that loses much is not taken alone.
    # Some of halide's rules hold only in unsigned types, in which no instance is written.
    assert len(unfired) <= (0.25 if name in ("factors", "halide") else 0.1) * len(claims), unfired


def test_rules_fire_in_aten_graphs():
    found = exported(load("xla"), "fx")
    problems = [check_rule(FxHost(aten=True), found, claim, each=0) for claim in found.account.exported[:36]]
    assert [text for text in problems if text] == []
