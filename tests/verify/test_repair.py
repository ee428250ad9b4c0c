import pytest

from rulewright.rules.parse import parse_rule
from rulewright.syntax.printer import show_guard
from rulewright_verify import verify
from rulewright_verify.prove import Budget
from rulewright_verify.repair import repairs, suggest

BUDGET = Budget(10, by_clock=False)


def guard(rule):
    return show_guard(rule.guard, rule.domain)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("x + zeros_like(y) => x", "fits(y, x)"),
        ("sum(A + B) => sum(A) + sum(B)", "shape(A) == shape(B)"),
        ("sqrt(x * x) => x", "x >= 0"),
        ("exp(log(x)) <=> x", "x > 0"),
        ("ones_like(x) => x / x", "x != 0"),
        ("x[:7] => x for x[n]", "n <= 7"),
        ("(x * 3) // 3 => x in int8", "x >= -42 and x <= 42"),
        ("x - x => zeros_like(x) in float32", "isfinite(x)"),
        ("x + y => x", "fits(y, x) and y == 0"),
        ("abs(x) * y => x * y for x[], y[] if y > 1", "y > 1 and x >= 0"),
    ],
)
def test_the_weakest_guard(text, wanted):
    mended = suggest(parse_rule(text), BUDGET)
    assert guard(mended) == wanted
    assert parse_rule(str(mended)) == mended


@pytest.mark.parametrize("text", ["x + 1 => x", "2 * x => x", "sum(v ** 2) => v.T @ v for v[n, 1]", "x > 0 => x"])
def test_no_guard_is_offered_that_is_vacuous_or_pins_every_input(text):
    assert suggest(parse_rule(text), BUDGET) is None


def test_several_guards_of_chosen_kinds():
    rule = parse_rule("A @ B => zeros((m, n)) for A[m, k], B[k, n]")
    assert {guard(mended) for mended in repairs(rule, BUDGET, kinds=["zero"])} == {"nnz(A) == 0", "nnz(B) == 0"}


def test_a_verdict_carries_the_suggestion():
    verdict = verify("sqrt(x * x) => x", suggest=True)
    assert verdict.status == "refuted"
    assert verdict.to_json()["suggestion"] == {"guard": "x >= 0", "rule": "sqrt(x * x) => x if x >= 0"}
    assert "suggestion: it holds if x >= 0" in str(verdict)
