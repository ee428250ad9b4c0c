"""The evaluator that proposes rules agrees with the one that judges them."""

from fractions import Fraction

import numpy as np
import pytest

from rulewright.ir.term import variables
from rulewright.ops import OPS
from rulewright.rules.parse import parse_expression
from rulewright_miner.arrays.batch import SUPPORTED, Program
from rulewright_verify.reference import array_of, evaluate


def test_every_operator_has_a_meaning():
    assert {name for name, op in OPS.items() if op.family != "leaf"} - SUPPORTED == {"opaque"}


@pytest.mark.parametrize(
    "text",
    [
        "diag(A @ A.T) + A @ u",
        "u @ diag(u) * trace(outer(u, u))",
        "var(A, axis=0, keepdims=True) - max(A)",
        "concat([A, flip(A, axis=1)], axis=0)[1:, 2]",
        "pad(cumsum(u, axis=0), 1, 2, 5)",
        "set_slice(A, reshape(u[:2], (2, 1)), 0, 1)",
        "where(A > u, relu(A), clip(u, 0, 1))",
    ],
)
def test_it_matches_the_reference(text):
    term = parse_expression(f"{text} for " + ", ".join(d for d in ("A[2, 3]", "u[3]") if d[0] in text)).term
    inputs = {leaf.name: np.random.default_rng(0).integers(-4, 5, (2, *leaf.shape)) for leaf in variables(term)}
    found = Program(term)({name: values * 1.0 for name, values in inputs.items()}, {})
    for at in range(2):
        exact = {name: array_of(map(Fraction, x[at].ravel().tolist()), x.shape[1:]) for name, x in inputs.items()}
        np.testing.assert_allclose(found[at], evaluate(term, exact).astype(float))
