"""The search among products of matrices and inverses. tests/compile/test_matrices.py runs what it finds."""

import numpy as np
import pytest
from numpy.linalg import det, inv

import rulewright as rw
from rulewright.ir.term import walk
from tests.rewrite.programs import after, rewrite, unchanged


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("inv(A) @ b for A[500, 500], b[500]", "solve(A, b)"),
        ("inv(A) @ B @ b for A[500, 500], B[500, 500], b[500]", "solve(A, B @ b)"),
        ("inv(Q) @ b for Q[500, 500], b[500] if Q.T @ Q == eye(500)", "b @ Q"),
        ("inv(diag(d)) @ b for d[500], b[500]", "b / d"),
        ("logabsdet(kron(A, B)) for A[30, 30], B[40, 40]", "40 * logabsdet(A) + 30 * logabsdet(B)"),
    ],
)
def test_the_form_that_is_reached(text, wanted):
    assert after(text) == wanted


def largest_system(text, **options):
    nodes = walk(*rewrite(text, **options).roots)
    return max(node.args[0].shape[0] for node in nodes if node.op in ("inv", "solve", "cholesky"))


RIDGE = "solve(X.T @ X + c * eye(900), X.T @ y) for X[40, 900], y[40], c[]"


def test_the_smaller_system_is_solved_only_if_both_are_definite():
    assert (largest_system(f"{RIDGE} if c > 0"), largest_system(RIDGE)) == (40, 900)


def test_in_floats_that_nothing_checks_the_smaller_system_needs_risky():
    text = f"{RIDGE} if c > 0 in float64"
    assert (largest_system(text), largest_system(text, risky=True)) == (900, 40)


def test_woodbury_needs_risky():
    text = "solve(diag(d) + U @ U.T, b) for d[900], U[900, 10], b[900] if d > 0 in float64"
    assert (largest_system(text), largest_system(text, risky=True)) == (900, 10)


def signed_determinant(A, B):
    return det(A + A.T), inv(B) @ B @ A


def negative_trace(A, B):
    return (np.minimum(np.trace(inv(A + A.T)), 0),)


def negative_variances(A, B):
    variances = np.diag(inv(A + A.T))
    return np.abs(variances) - variances, np.linalg.cholesky(B)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [signed_determinant, negative_trace, negative_variances])
def test_a_symmetric_matrix_counts_as_definite_only_if_its_factor_is_computed(function, dtype):
    B = np.eye(201, dtype=dtype) + dtype(1e-3)
    A = -B / 2
    np.testing.assert_allclose(rw.optimize(function)(A, B)[0], function(A, B)[0], rtol=1e-3)


def test_exact_results_keep_their_inverse():
    assert unchanged("inv(A) @ b for A[500, 500], b[500] in float64", exact=True)


@pytest.mark.parametrize("name", ["factors", "inverses", "nn"])
def test_a_users_ruleset_is_not_taken_for_a_shipped_one_of_the_same_name(name, tmp_path):
    path = tmp_path / f"{name}.rules"
    path.write_text(f"ruleset {name} 1.0.0\nmine: exp(x) * exp(y) => exp(x + y)\n")
    assert after("exp(x) * exp(y)", rules=[path], unproved=True) == "exp(x + y)"
