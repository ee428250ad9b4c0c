"""Programs with inverses, solves, determinants and factors: their results, errors, accuracy and code."""

import warnings
from random import Random

import numpy as np
import pytest
import scipy.linalg as sl
from numpy.linalg import LinAlgError, cholesky, det, inv, slogdet, solve

import rulewright as rw
from experiments.harness.extended import error, is_available, precisely
from experiments.workloads.applications import APPLICATIONS, arguments
from rulewright.compile.kernels import factors, lapack
from tests.compile.checking import assert_same, check, optimized

N = 100
rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, N, N)) / N**0.5 + 3 * np.eye(N)
S, X, b = A @ A.T / 9, rng.normal(size=(N, 8)), rng.normal(size=N)
EYE = np.eye(N)


@pytest.fixture(params=["scipy", "numpy alone"])
def library(request, monkeypatch):
    monkeypatch.setattr(lapack, "_pools_compete", lambda: False)
    if request.param != "scipy":
        monkeypatch.setattr(lapack, "_imported", lambda: None)
        # So that small matrices take the way of large ones.
        monkeypatch.setattr(factors, "_FEWEST_WITHOUT", N)


def code(function, *args, **options):
    return rw.explain(rw.optimize(function, **options), *args).code


def log_density(S, x):
    return -0.5 * x @ inv(S) @ x - 0.5 * slogdet(S)[1]


@pytest.mark.parametrize("name", APPLICATIONS)
def test_applications(name, monkeypatch):
    args, written = arguments(name, np.random.default_rng(0), N), APPLICATIONS[name]
    fast = optimized(written)
    assert_same(fast(*args), written(*args))
    monkeypatch.setattr(lapack, "_imported", lambda: None)
    assert_same(fast(*args), written(*args))


FACTORS = [
    lambda A, S, X: A.T,
    lambda A, S, X: inv(A),
    lambda A, S, X: inv(A).T / 2,
    lambda A, S, X: -inv(S),
    lambda A, S, X: S,
    lambda A, S, X: inv(A @ S),
    lambda A, S, X: solve(S, A),
    lambda A, S, X: inv(cholesky(S)).T,
    lambda A, S, X: inv(np.triu(A)),
    lambda A, S, X: EYE - X @ X.T,
    lambda A, S, X: inv(X @ X.T + 2 * EYE) @ X @ X.T,
    lambda A, S, X: X @ inv(X.T @ S @ X) @ X.T,
    lambda A, S, X: inv(np.diag(np.diag(A))),
    lambda A, S, X: inv(np.kron(A[:10, :10], S[:10, :10])),
    lambda A, S, X: inv(sl.block_diag(A[:40, :40], S[:60, :60])),
    lambda A, S, X: (A + S).T,
]
USES = [lambda M: M, lambda M: M @ b, lambda M: b @ M @ b, lambda M: X.T @ M @ X, np.diag, np.trace]


@pytest.mark.parametrize("seed", range(24))
def test_random_products(seed):
    chance = Random(seed)
    factors, uses = chance.choices(FACTORS, k=chance.randint(1, 4)), chance.sample(USES, chance.randint(1, 2))

    def program(A, S, X):
        product = factors[0](A, S, X)
        for factor in factors[1:]:
            product = product @ factor(A, S, X)
        return [use(product) for use in uses]

    check(program, A, S, X, risky=seed % 4 == 0)


def test_one_factorisation_serves_all():
    text = code(log_density, np.kron(S, np.eye(4) + 1), np.tile(b, 4))
    assert text.count("definite_factor(") == 1 and "inv" not in text and "logabsdet" not in text
    text = code(lambda A, b, X: (solve(A, b), X.T @ inv(A), *slogdet(A)), A, b, X)
    assert text.count("factorise(") == 1 and "linalg" not in text


@pytest.mark.parametrize(
    ("function", "absent"),
    [
        (lambda A, S, b: np.kron(A, S) @ b, "kron"),
        (lambda A, S, b: solve(np.kron(A, S), b), "kron"),
        (lambda A, S, b: cholesky(np.kron(S, S)) @ b, "kron"),
        (lambda A, S, b: (np.kron(np.eye(20), A) + np.kron(S, np.eye(20))) @ b, "kron"),
        (lambda A, S, b: inv(np.stack([A, S] * 50)) @ b[:20], "inv"),
    ],
)
def test_what_is_only_applied_is_not_formed(function, absent):
    args = A[:20, :20].copy(), S[:20, :20].copy(), np.tile(b, 4)
    check(function, *args)
    assert absent not in code(function, *args)


STRUCTURED = {
    "symmetric": S,
    "lower triangular": np.tril(A),
    "upper triangular": np.triu(A),
    "diagonal": np.diag(b),
    "block-diagonal": sl.block_diag(A[:50, :50], B[:50, :50]),
}


@pytest.mark.parametrize("what", STRUCTURED)
def test_the_structure_of_an_argument_is_checked_in_each_call(what):
    def function(M, X):
        return X.T @ inv(M) @ X

    M, wide = np.kron(STRUCTURED[what], np.eye(3)), np.random.default_rng(0).normal(size=(3 * N, N))
    fast = optimized(function)
    assert f"`M` is {what}" in "".join(rw.explain(function, M, wide).notes)
    assert_same(fast(M, wide), function(M, wide))
    for place in [(0, -1), (-1, 0), (200, 140), (140, 200)]:
        M[place] += 0.5
        assert_same(fast(M, wide), function(M, wide))
        M[place] = np.kron(STRUCTURED[what], np.eye(3))[place]


def test_a_symmetric_matrix_need_not_stay_definite(library):
    fast = optimized(log_density)
    for matrix in (S, S - EYE, -S, S):
        assert_same(fast(matrix, b), log_density(matrix, b))


def outcome(function, *args):
    """The result or the class of the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except (LinAlgError, ValueError) as problem:
            result = type(problem)
    return result, {str(warning.message) for warning in caught}


def changed(matrix, value, *places):
    matrix = matrix.copy()
    for place in places:
        matrix[place] = value
    return matrix


ODD = {
    "singular": changed(S, 0, 3, (slice(None), 3)),
    "zero": 0 * S,
    "ones": np.ones((N, N)),
    "indefinite": S - EYE,
    "nan": changed(S, np.nan, (3, 5), (5, 3)),
    "nan above": changed(S, np.nan, (3, 5)),
    "inf": changed(S, np.inf, (3, 3)),
    "huge": S * 1e300,
    "tiny": S * 1e-300,
    "singular diagonal": changed(EYE, 0, (4, 4)),
    "singular triangle": changed(np.tril(A), 0, (0, 0)),
}
OTHER_KINDS = {
    "integer": np.rint(9 * S).astype(int),
    "complex": S + 1j * (A - A.T) / 9,
    "float32": S.astype("float32"),
    "by columns": np.asfortranarray(A),
    "empty": S[:0, :0],
}
PROGRAMS = {
    "inverse": lambda M, b: inv(M) @ b,
    "density": log_density,
    "determinant": lambda M, b: (det(M), *slogdet(M)),
    "two solves": lambda M, b: (solve(M, b), solve(M.T, b), inv(M)),
    "many solves": lambda M, b: [solve(np.roll(M, 1, 0), b + shift) for shift in range(5)],
    "factor": lambda M, b: solve(cholesky(M), b),
    "triangle": lambda M, b: solve(np.triu(M), b),
    "diagonal": lambda M, b: inv(np.diag(np.diag(M))) @ b,
    "scipy": lambda M, b: sl.cho_solve(sl.cho_factor(M), b),
}


def assert_behaves_as_written(fast, function, *args):
    (got, warned), (wanted, allowed) = outcome(fast, *args), outcome(function, *args)
    assert warned <= allowed
    if isinstance(wanted, type) or isinstance(got, type):
        assert got is wanted
    else:
        assert_same(got, wanted)


@pytest.mark.parametrize("name", PROGRAMS)
def test_odd_values_behave_as_written(name, library):
    function, fast = PROGRAMS[name], rw.optimize(PROGRAMS[name])
    for matrix in [S, *ODD.values()]:
        assert_behaves_as_written(fast, function, matrix, b)
    # A NaN times the zeros of a diagonal matrix is pruned with them.
    for value in (np.nan, np.inf) if name != "diagonal" else ():
        assert_behaves_as_written(fast, function, S, changed(b, value, 7))


@pytest.mark.parametrize("name", PROGRAMS)
def test_other_kinds_of_array_behave_as_written(name):
    for matrix in OTHER_KINDS.values():
        vector = (3 * b[: len(matrix)]).astype(matrix.dtype)
        assert_behaves_as_written(rw.optimize(PROGRAMS[name]), PROGRAMS[name], matrix, vector)


def test_no_error_comes_from_a_matrix_that_the_function_did_not_factor():
    check(lambda A, B: cholesky(np.kron(A, B)) @ b, -S[:10, :10], -S[10:20, 10:20])
    # The wide matrix has two equal rows, so the small system is singular to rounding.
    wide = np.ones((2, 1)) * EYE[:1] * 1e10
    check(lambda X, y: solve(X.T @ X + 1e-9 * EYE, X.T @ y), wide, b[:2])


def test_a_factor_that_only_tests_its_matrix_still_raises():
    def tested(M):
        cholesky(M)
        return M.sum()

    fast = optimized(tested)
    assert np.isclose(fast(S), S.sum())
    with pytest.raises(LinAlgError):
        fast(-S)


@pytest.mark.parametrize(
    "function",
    [
        lambda A, b: inv(inv(A)),
        lambda A, b: (solve(EYE, b), solve(EYE, A)),
        lambda A, b: (inv(A), inv(A), inv(A.T).T),
        lambda A, b: (solve(A, b), inv(A) @ b),
        lambda A, b: (A @ B.T, B @ A.T),
        lambda A, b: (np.tril(A), cholesky(A @ A.T), A @ inv(A) @ b),
    ],
)
def test_results_share_no_memory(function):
    check(function, np.tril(A), b)


def test_a_solution_that_is_rounded_keeps_its_bits():
    def function(A, x):
        return np.floor(solve(A, A @ x))

    args = OTHER_KINDS["integer"].astype(float), np.arange(N, dtype=float)
    np.testing.assert_array_equal(optimized(function)(*args), function(*args))


def assert_as_accurate(function, *args):
    truth = precisely(function, *args)
    assert error(optimized(function)(*args), truth) <= 10 * error(function(*args), truth) + 1e-15


@pytest.mark.skipif(not is_available(), reason="there is no wider type to judge by")
def test_forms_that_lose_digits_are_not_used_by_default():
    spread = changed(np.ones(N), 1e12, 0)
    assert_as_accurate(APPLICATIONS["diagonal_plus_low_rank"], 1 / spread, X, b)
    assert_as_accurate(APPLICATIONS["information_form"], np.diag(spread), X.T, S[:8, :8], b[:8], 0 * b)
    steep = arguments("inverse_iteration", np.random.default_rng(0), N, 1e10)[0]
    assert_as_accurate(lambda A, B: np.diag(solve(A, B)), steep, steep @ S)


@pytest.mark.skipif(not is_available(), reason="there is no wider type to judge by")
@pytest.mark.parametrize(
    "function",
    [lambda X, y: solve(X.T @ X + 0.5 * EYE, X.T @ y), lambda X, y: slogdet(X.T @ X + EYE)[1]],
)
def test_the_smaller_system_is_checked_for_a_dominant_column(function):
    for size in (1, 30, 1e6):
        assert_as_accurate(function, X.T * changed(np.ones(N), size, 0), b[:8])
    assert "check_swap" in code(function, X.T, b[:8])


@pytest.mark.parametrize("rows", [40, 130])
@pytest.mark.parametrize("kind", [lambda M: M, lambda M: M @ M.T, np.tril, np.triu])
def test_factors_solve_for_few_columns_and_for_many(rows, kind, library):
    matrix, right = kind(rng.normal(size=(rows, rows)) + 30 * np.eye(rows)), rng.normal(size=(rows, 20))
    for uses in (1, 3, 5):
        found = factors.factorise(matrix, uses)
        for part in (right, right[:, :3], right[:, 0]):
            np.testing.assert_allclose(matrix @ found.solve(part), part, atol=1e-12)
            np.testing.assert_allclose(matrix.T @ found.solve(part, transposed=True), part, atol=1e-12)


def test_a_small_matrix_that_is_used_once_is_left_to_numpy(library):
    assert type(factors.factorise(S[:40, :40], 1)) is factors.Factors
    assert type(factors.factorise(S, 1)) is not factors.Factors
