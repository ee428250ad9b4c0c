"""Mining under a grammar of conditions, and deriving goals that have guards."""

from functools import cache

import pytest

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import INTEGER
from rulewright.rules.parse import parse_rule
from rulewright.rules.ruleset import parse_rules
from rulewright.rules.store import LockedRuleset, load
from rulewright.syntax.definitions import Definitions
from rulewright_miner import mine
from rulewright_miner.derivation import derives
from rulewright_miner.spec import load_spec, parse_spec

ORDER = """
domain = "integer"
variables = ["a[]", "b[]"]
constants = [0]
operators = ["minimum", "abs", "//", "<"]
conditions = true
"""


@cache
def mined(spec, size=1, **options):
    return mine(parse_spec(spec), size, **options)


def rule(text):
    return parse_rule(text, "integer")


def ids(result):
    return {each.id for each in result.ruleset.rules}


@pytest.mark.parametrize(
    ("weakest", "narrower"),
    [
        ("minimum(a, b) => a for a[], b[] if a <= b", "minimum(a, b) => a for a[], b[] if a < b"),
        ("abs(a) => a for a[] if a >= 0", "abs(a) => a for a[] if a > 0"),
    ],
)
def test_a_rule_stands_under_its_weakest_guard_alone(weakest, narrower):
    result = mined(ORDER)
    assert rule(weakest).id in ids(result)
    assert rule(narrower).id not in ids(result)
    assert {entry.status for entry in result.lock.entries} == {"proved"}


def test_a_spec_can_replace_the_conditions():
    result = mined(ORDER.replace("true", '["x > 3"]'))
    assert rule("abs(a) => a for a[] if a > 3").id in ids(result)
    assert rule("abs(a) => a for a[] if a >= 0").id not in ids(result)


def test_workers_do_not_change_the_guarded_rules():
    assert mined(ORDER, jobs=2).ruleset.text() == mined(ORDER).ruleset.text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('conditions = ["x + y"]', "is not a condition"),
        ('conditions = ["sum(x) > 0"]', "is not a condition"),
        ('conditions = "x > 0"', "must be a list"),
        ('conditions = true\nvariables = ["A[m, n]"]', "is for elementwise specs"),
        ("complete = 0", "below 1"),
    ],
)
def test_a_bad_key_is_named_with_its_line(line, message):
    with pytest.raises(RulewrightError, match=message) as caught:
        parse_spec(f'operators = ["+"]\n{line}')
    assert caught.value.place.line == 2


KNOWN = """
minimum(a, b) => a for a[], b[] if a <= b
minimum(a, b) <=> minimum(b, a) for a[], b[]
a * b // b => a for a[], b[] if b != 0
minimum(a, b) * c <=> minimum(a * c, b * c) for a[], b[], c[] if c >= 0
"""


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("minimum(a, b) => b if b < a", True),
        ("minimum(a, a + b) => a if b > 0", True),
        ("minimum(a * c, b * c) // c => minimum(a, b) if c > 0", True),
        ("minimum(a, b) => b if b <= a + 1", False),
        ("minimum(a, b) * c => minimum(a * c, b * c) if c >= -1", False),
        # No sample is likely to meet the one input at which it fails.
        ("minimum(a, b) => a if a <= b or a == 987654321", False),
    ],
)
def test_a_guarded_rule_is_used_only_where_the_goals_guard_implies_its_own(goal, expected):
    sides, guard = goal.split(" if ")
    declared = ", ".join(f"{name}[]" for name in "abc" if name in goal)
    found = derives(LockedRuleset(parse_rules(KNOWN, domain=INTEGER)), [rule(f"{sides} for {declared} if {guard}")])
    assert found == [expected]


def test_the_shipped_halide_rules_derive_a_goal_of_four_operators():
    text = "ediv(minimum(a, b) * c, c) => minimum(b, a) for a[], b[], c[] if c > 0"
    assert derives(load("halide"), [parse_rule(text, "integer", Definitions(*load_spec("halide").definitions))]) == [
        True
    ]
