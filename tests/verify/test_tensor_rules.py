"""The refuter and `--suggest` on rules about tensor operators."""

import pytest

from rulewright.rules.parse import parse_rule
from rulewright.syntax.printer import show_guard
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import DEEP, EDGES, QUICK, Refuter
from rulewright_verify.refute.shrink import shrink
from rulewright_verify.repair import suggest
from tests.support import corpus


@pytest.mark.parametrize("name", ["tensors-fail", "tensors-near"])
def test_every_false_rule_has_a_counterexample_that_a_person_can_check(name):
    large = set()
    for rule in corpus(name):
        search = Refuter(rule)
        if not search.run(QUICK):
            search.try_edges(EDGES // 20)
        assert search.found or search.run(DEEP), rule.name
        if max((x.size for x in shrink(rule, search.found).sample.inputs.values()), default=0) > 12:
            large.add(rule.name)
    # These have no smaller one.
    assert large <= {"resnet-stem", "avg-pool-twice-overlapping", "gather-narrow-index"}


def test_every_true_rule_is_witnessed_and_passes_trials():
    for rule in corpus("tensors-hold"):
        search = Refuter(rule)
        assert not search.run(QUICK) and search.witnessed and search.passed, rule.name


@pytest.mark.parametrize(
    "text",
    [
        "x[:, i]",
        "scatter(x, (0, i + 0), x[0, :m])",
        "def pick(a, p) = a[:, p] for a[u, v], p[w]: integer\npick(x, i)",
        "fromfunction(lambda j: x[0, i[j]], (m,))",
    ],
)
def test_indices_are_mostly_in_range_with_repeats_negatives_and_strays(text):
    search = Refuter(parse_rule(f"{text} => x for x[k, n], i[m]: integer"))
    drawn = [search.fill({"x": (1, 40), "i": (9,)}, {"k": 1, "n": 40, "m": 9}).inputs["i"].tolist() for _ in range(200)]
    inside = [positions for positions in drawn if all(-40 <= at < 40 for at in positions)]
    assert 140 < len(inside) < 190
    assert sum(max(positions) > 20 for positions in inside) > 100
    assert any(min(positions) < 0 for positions in inside)
    assert {len(set(positions)) for positions in inside} >= {1, 8, 9}


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("enlarge-dilated-kernel", "d == 1"),
        ("input-shift-with-padding", "p == 0"),
        ("flip-with-stride", "(n - l) % s == 0"),
        ("max-pool-scale", "t >= 0"),
        ("negative-after-concat", "i >= 0"),
        ("gather-modulo", "n > 0 and i >= -n and i < n"),
        ("scatter-then-read", "(reshape(i % n, (m, 1)) == i % n) == eye(m, dtype=bool)"),
        ("argmax-flip", "(reshape(x, (n, 1)) == x) == eye(n, dtype=bool)"),
    ],
)
def test_a_near_miss_is_mended(name, wanted):
    [rule] = (rule for rule in corpus("tensors-near") if rule.name == name)
    mended = suggest(rule, Budget(10, by_clock=False))
    assert show_guard(mended.guard, mended.domain) == wanted
    assert parse_rule(str(mended)) == mended
