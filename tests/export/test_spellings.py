"""The identities by which graphs are read are proved like any other rule."""

import pytest

from rulewright import parse_expression
from rulewright.engines.spellings import READINGS, SYNONYMS, UNSIGNED_SYNONYMS, as_read, spellings
from rulewright.ops.build import transform
from rulewright.rules.rule import Rule
from rulewright_verify import verify


@pytest.mark.parametrize("text", [*READINGS, *SYNONYMS, *(f"{text} in uint8" for text in UNSIGNED_SYNONYMS)])
def test_each_spelling_is_proved(text):
    assert verify(text).status == "proved"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("A * reshape(v, (1, n)) for A[m, n], v[n]", "A * v for A[m, n], v[n]"),
        ("X + reshape(A, (1, m, n)) for X[b, m, n], A[m, n]", "X + A for X[b, m, n], A[m, n]"),
        ("A - full((1, 1), c) for A[m, n], c[]", "A - c for A[m, n], c[]"),
        ("reshape(u, (1, n)) + reshape(v, (1, n)) for u[n], v[n]", "u + reshape(v, (1, n)) for u[n], v[n]"),
        ("reshape(sum(A, axis=1), (m, 1)) for A[m, n]", "sum(A, axis=1, keepdims=True) for A[m, n]"),
        ("B - max(A, axis=0, keepdims=True) for A[m, n], B[k, n]", "B - max(A, axis=0) for A[m, n], B[k, n]"),
        ("B * reshape(sum(A), (1, 1)) for A[m, n], B[k, n]", "B * sum(A) for A[m, n], B[k, n]"),
        (
            "reshape(A @ sum(B, axis=1, keepdims=True), (m,)) for A[m, k], B[k, n]",
            "A @ sum(B, axis=1) for A[m, k], B[k, n]",
        ),
        ("reshape(max(X, axis=1), (b, 1, n)) for X[b, m, n]", "max(X, axis=1, keepdims=True) for X[b, m, n]"),
    ],
)
def test_what_is_read_at_every_rank_is_proved_at_the_lower_ones(written, read):
    left, right = parse_expression(written).term, parse_expression(read).term
    assert transform(left, as_read) is right
    assert verify(Rule(left, right)).status == "proved"


@pytest.mark.parametrize("text", ["v * full((1, 1), c) for v[n], c[]", "reshape(sum(A, axis=1), (1, m)) for A[m, n]"])
def test_an_axis_that_changes_the_result_is_kept(text):
    term = parse_expression(text).term
    assert transform(term, as_read) is term


def test_a_left_side_has_each_mixture_of_synonyms():
    found = spellings(parse_expression("relu(x * x)").term)
    wanted = ("relu(x * x)", "relu(x ** 2)", "maximum(x * x, 0)", "maximum(x ** 2, 0)")
    assert set(found) == {parse_expression(text).term for text in wanted}
