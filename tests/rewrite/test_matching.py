"""A rule is applied within what was proved, and everywhere within it."""

import pytest

from rulewright.ir.term import walk
from rulewright.rewrite import Facts, Known, Phase, Rewriter
from rulewright.rewrite.library import own_rules_files, sketches_path, sketches_text, trusted_offers
from rulewright.rewrite.sketch import sketch_rule
from rulewright.rules.parse import parse_expression
from tests.rewrite.programs import after, proved, unchanged
from tests.support import corpus

SUM_PRODUCT = "sum(A @ B) => sum(A, axis=0) @ sum(B, axis=1) for A[m, k], B[k, n]"
WHERE = "where(p, x, 0) => p * x for p: bool"

# A rule, a program, and what it becomes. None means that it must stay.
CASES = [
    # Ranks and sizes.
    (SUM_PRODUCT, "sum(P @ Q)", "sum(P, axis=0) @ sum(Q, axis=1)"),
    (SUM_PRODUCT, "sum(P @ q) for P[3, 4], q[4]", None),
    (SUM_PRODUCT, "sum(P @ Q) for P[2, 3, 4], Q[4, 5]", None),
    ("sum(A + B) => sum(A) + sum(B) for A[m, n], B[m, n]", "sum(P + Q) for P[3, 4], Q[1, 4]", None),
    ("sum(A + B) => sum(A) + sum(B) for A[m, n], B[m, n]", "sum(P + Q) for P[a, b], Q[c, b]", None),
    (
        "sum(A + B) => sum(A) + sum(B) for A[m, n], B[m, n]",
        "sum(P + Q) for P[a, b], Q[c, b] if a == c",
        "sum(P) + sum(Q)",
    ),
    ("x * 0 => 0 for x[]", "y * 0", None),
    ("x * 0 => 0 for x[]", "y * 0 for y[*s]", None),
    ("x.T => x for x[n]", "y.T for y[*s]", None),
    ("x + y - y => x for x[*s], y[*s]", "a + b - b", None),
    ("x + y - y => x for x[*s], y[*s]", "a + b - b if shape(a) == shape(b)", "a"),
    ("x + y - y => x for x[*s], y[*s]", "a + b - b for a[2, 3], b[2, 3]", "a"),
    ("sum(x, axis=-1, keepdims=True) => x for x[*s, 1]", "sum(a, axis=2, keepdims=True) for a[2, 3, 1]", "a"),
    ("sum(x, axis=-1, keepdims=True) => x for x[*s, 1]", "sum(a, axis=1, keepdims=True) for a[2, 3, 1]", None),
    ("sum(-x) => -sum(x)", "sum(-a, axis=0) for a[2, 3]", None),
    ("reshape(X, (m, n)) => X for X[m, n]", "reshape(a, (-1, 3)) for a[2, 3]", "a"),
    ("reshape(X, (m, n)) => X for X[m, n]", "reshape(a, (-1, 2)) for a[2, 3]", None),
    ("x[0:n] => x for x[n]", "a[:5] for a[5]", "a"),
    ("x[0:n] => x for x[n]", "a[:4] for a[5]", None),
    ("x[0:n] => x for x[n]", "a[::-1] for a[5]", None),
    ("x[:k][:k] => x[0:k][0:k] for x[n], k: index", "a[:-1][:-2] for a[5]", None),
    ("(x + y[:k])[:k] => (x + y[:k])[0:k] for x[k], y[n]", "(a + b[:-1])[:-1] for a[4], b[5]", None),
    ("sum(x) / n => mean(x) for x[n]", "sum(a) / 5 for a[5]", "mean(a)"),
    ("sum(x) / n => mean(x) for x[n]", "sum(a) / 4 for a[5]", None),
    # Constants.
    ("x * 1 => x", "1 * a", "a"),
    ("x * 1 => x", "a * 1.0000001 in float32", None),
    ("x * 1 => x", "a * ones((3, 3)) for a[3]", None),
    ("x * 2049 - x => x * 2048", "a * 2048 - a in float16", None),
    ("x + c - c => x for const c[]", "a + b - b for b[]", None),
    ("x + c - c => x for const c[]", "a + b - b for const b[]", "a"),
    ("x + zeros_like(x) => x", "a + zeros((2, 3)) for a[2, 3]", "a"),
    ("x + zeros_like(x) => x", "a + zeros((2, 3)) for a[3]", None),
    # Guards.
    ("abs(x) => x if x >= 0", "abs(a)", None),
    ("abs(x) => x if x >= 0", "abs(a) if a > 1", "a"),
    ("abs(x) => x if x >= 0", "abs(a) if a > -1", None),
    ("abs(x) => x if x >= 0", "abs(a) if a > 0 or b > 0", None),
    ("abs(x) => x if x >= 0", "abs(exp(a) + b ** 2)", "exp(a) + b ** 2"),
    ("abs(x) => x if x >= 0", "abs(sqrt(a))", None),
    ("abs(x) => x if x >= 0 in int8", "abs(a * a) in int8", None),
    ("abs(x) => x if x >= 0 in int8", "abs(a + 1) if a > 0 in int8", None),
    ("abs(x) => x if x >= 0 in int8", "abs(a + 1) if 0 < a < 100 in int8", "a + 1"),
    ("x / x => ones_like(x) if x != 0", "a / a", None),
    ("x / x => ones_like(x) if x != 0", "a / a if a < 0", "ones_like(a)"),
    ("x / x => ones_like(x) if not x == 0", "a / a if a < 0", None),
    ("maximum(x, y) => x for x[n], y[n] if x >= y", "maximum(a, b) for a[n], b[n] if b < a", "a"),
    ("x + y => x if nnz(y) == 0 and fits(y, x)", "a + b for a[3], b[3] if nnz(b) == 0", "a"),
    ("x + y => x if nnz(y) == 0 and fits(y, x)", "a + b for a[3], b[3] if nnz(b) <= 1", None),
    ("x + y => x if nnz(y) == 0 and fits(y, x)", "a + b for a[3], b[2, 3] if b == 0", None),
    ("x + zeros_like(y) => x if fits(y, x)", "a + zeros_like(b)", None),
    ("x + zeros_like(y) => x if fits(y, x)", "a + zeros_like(b) if fits(b, a)", "a"),
    ("-(-x) => x for x[n] if min(x) > 0", "-(-exp(a)) for a[n]", None),
    ("-(-x) => x for x[n] if min(x) > 0", "-(-exp(a)) for a[n] if n > 0", "exp(a)"),
    ("x[:7] => x for x[n] if n <= 7", "a[:7] for a[n]", None),
    ("x[:7] => x for x[n] if n <= 7", "a[:7] for a[n] if n < 3", "a"),
    # Types.
    ("x * 2 / 2 => x", "a * 2 / 2 in float32", "a"),
    ("x + 1 > x => x == x", "a + 1 > a in int8", None),
    ("x + x => x * 2 in int8", "a + a in int16", None),
    ("x + x => x * 2 in int8", "a + a in int8", "a * 2"),
    ("x - x => zeros_like(x) in integer", "a - a in int8", None),
    # Undefined elements.
    (WHERE, "where(a > 0, b, 0)", "(a > 0) * b"),
    (WHERE, "where(a > 0, log(a), 0)", None),
    (WHERE, "where(b > 0, log(a), 0) if a > 0", "(b > 0) * log(a)"),
    (WHERE, "where(b != 0, a // b, 0) in integer", None),
    ("x + y - y => x for y[]", "log(a) + b - b for b[]", "log(a)"),
    (SUM_PRODUCT, "sum(log(P) @ Q) for P[2, 3], Q[3, 4]", "sum(log(P), axis=0) @ sum(Q, axis=1)"),
    (SUM_PRODUCT, "sum(log(P) @ Q) for P[2, 3], Q[3, 0]", None),
    ("reshape(v, (k, 1)) * B => diag(v) @ B for v[k], B[k, n]", "u[:, None] * log(P) for u[2], P[2, 3]", None),
]


@pytest.mark.parametrize(("rule", "program", "expected"), CASES)
def test_one_rule(rule, program, expected):
    options = {"cost": False, "phases": [Phase("first-match")]}
    if expected is None:
        assert unchanged(program, proved(rule), **options)
    else:
        assert after(program, proved(rule), **options) == expected


def test_a_rule_reaches_other_types_only_by_its_lock():
    rules = proved("x - x => zeros_like(x)", also_in=("int8",))
    assert after("a - a in int8", rules) == "zeros_like(a)"
    assert unchanged("a - a in uint8", rules)
    assert after("a // 1 in int32", proved("x // 1 => x in integer", also_in=("int32",))) == "a"


def test_facts_about_leaves():
    term = parse_expression("abs(a) + b * c for a[3], b[3], c[3] in float64").term
    a, b, _ = (node for node in walk(term) if node.op == "var")
    assert Rewriter().rewrite([term], Facts({a: Known(low=0), b: Known(nnz=0)})).roots == (a,)
    assert Rewriter().rewrite([term], Facts({a: Known(low=-1), b: Known(expected_nnz=0)})).roots == (term,)


@pytest.mark.parametrize("name", ["engines-hold", "xla-hold"])
def test_each_corpus_rule_matches_its_own_left_side(name):
    missed = []
    for rule in corpus(name):
        options = {"cost": False, "phases": [Phase("top-down", budget=1)], "disable": ["constant-folding"]}
        result = Rewriter(rule, unproved=True, **options).rewrite([rule.left], Facts(guard=rule.guard))
        missed += [] if result.steps else [rule.name]
    assert missed == []


@pytest.mark.parametrize("path", own_rules_files(), ids=lambda path: path.stem)
def test_the_sketches_beside_our_own_rules_are_those_of_the_rules(path):
    assert sketches_path(path).read_bytes() == sketches_text(path), f"run `rulewright lock {path}`"
    for offer in trusted_offers(path)[::20]:
        assert offer.sketch == sketch_rule(offer.directed.rule), offer.name


def test_a_rule_that_was_edited_since_it_was_sketched_is_parsed(tmp_path):
    path = tmp_path / "own.rules"
    path.write_text("kept: -(-x) => x\nedited: x + 0 => x\n")
    sketches_path(path).write_bytes(sketches_text(path))
    path.write_text("kept: -(-x) => x\nedited: x * 1 => x\n")
    assert [offer.sketch.head for offer in trusted_offers(path)] == ["neg", "mul"]


def test_zeros_must_have_the_shape_of_a_variable_that_is_bound_further_down():
    rules = proved("zeros_like(x) + ones_like(x + y) => ones_like(x + y)")
    options = {"disable": ["constant-folding"]}
    assert unchanged("zeros((n,)) + ones_like(a + b) for a[m], b[m]", rules, **options)
    assert after("zeros((m,)) + ones_like(a + b) for a[m], b[m]", rules, **options) == "ones((m,))"
