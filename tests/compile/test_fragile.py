"""Ordinary programs whose results true rules could change by far more than rounding."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import rulewright as rw
from rulewright.compile.kernels.ranges import SpoiltError, product_in_range
from tests.compile.checking import optimized
from tests.rewrite.programs import proved

rng, f32 = np.random.default_rng(0), np.float32
X, Y = rng.normal(size=(2, 400, 400))
POSITIVE, NEAR_10_000 = abs(X) + 0.1, (X + 1e4).astype(f32)
U, V = rng.random((2, 400, 8)) + 0.1
S = sp.random_array((400, 400), density=0.02, format="csr", rng=rng)
TENTHS = np.full((300_000, 2), 0.1, f32)
SEVENS = np.arange(100_000) * 7.0


def scaled(x, by, dtype=f32):
    return (x * by).astype(dtype)


def one_row(by):
    """Only the last row is extreme."""
    return np.vstack([POSITIVE[:-1], POSITIVE[-1] * by]).astype(f32)


def distances(P):
    squares = np.diag(P @ P.T)
    return np.sqrt(squares[:, None] + squares - 2 * P @ P.T)


def kahan(terms):
    total = lost = np.zeros_like(terms[0])
    for term in terms:
        corrected = term - lost
        following = total + corrected
        lost, total = (following - total) - corrected, following
    return total, lost


def split(a):
    grown = 134217729.0 * a
    return a - (grown - (grown - a))


def mixed(A, B):
    grown = np.exp(A.T)
    return (grown + B).sum(axis=1)


def assigned(A):
    B = np.empty(A.shape[::-1], A.dtype)
    B[:] = A.T
    return B.sum(axis=1)


OUT_OF_RANGE = {
    "sum": (lambda A: np.sum(A * 1e-30), scaled(POSITIVE, 1e36)),
    "sum, float64": (lambda A: np.sum(A * 1e-300), POSITIVE * 1e306),
    "row sums, float64": (lambda A: np.sum(A * 1e-300, axis=1), POSITIVE * 1e306),
    "mean": (lambda A: np.mean(A * 1e-30), scaled(POSITIVE, 1e36)),
    "quotient": (lambda A, n: np.sum(A / n), scaled(POSITIVE, 1e36), f32(1e6)),
    "product": (lambda M, v: (6.674e-11 * M) @ v, scaled(POSITIVE, 2e30), scaled(POSITIVE[0], 1e9)),
    "product, small": (lambda M, v: (1e30 * M) @ v, scaled(POSITIVE, 1e-30), scaled(POSITIVE[0], 1e-20)),
    "one row": (lambda M, v: (1e-20 * M) @ v, one_row(1e30), scaled(POSITIVE[0], 1e9)),
    "one small row": (lambda M, v: (1e20 * M) @ v, one_row(1e-35), scaled(POSITIVE[0], 1e-15)),
    "lost in a sum": (lambda M, v: (1e38 * M) @ v + 1e-9, scaled(POSITIVE, 1e-27), scaled(POSITIVE[0], 1e-21)),
    "weights of rows": (lambda A, w: np.sum(A * w[:, None], 1), scaled(POSITIVE, 1e37), scaled(POSITIVE[0], 1e-6)),
    "weights of columns": (lambda A, w: np.sum(A * w, 0), scaled(POSITIVE, 1e37).T, scaled(POSITIVE[0], 1e-6)),
    "stored terms": (lambda A, v: np.sum(A * 1e25 * v), scaled(POSITIVE, 1e-30), scaled(POSITIVE[0], 1e-20)),
    "twice": (lambda A, s: A * s * s, scaled(POSITIVE, 1e-30), f32(1e20)),
    "twice, small": (lambda A, s: A * s * s, scaled(POSITIVE, 1e30), f32(1e-25)),
    "twice, subnormal": (lambda A, s: A * s * s, scaled(POSITIVE, 1e30), f32(1.2345e-22)),
    "ratio": (lambda A, s, t: A * s / t, POSITIVE * 1e-200, np.float64(1e200), np.float64(1e-200)),
    "under tanh": (lambda A, s: np.tanh(A * s * s), scaled(POSITIVE / 200, 1e-37), f32(2e19)),
    "chain": (lambda A, B, v: A @ B @ v, scaled(POSITIVE, 1e-30), scaled(POSITIVE, 1e25), scaled(POSITIVE[0], 1e25)),
    "chain, small": (lambda A, B, v: A @ B @ v, POSITIVE * 1e200, POSITIVE * 1e-200, POSITIVE[0] * 1e-200),
    "long chain": (lambda A, B, C: A @ B @ A @ B @ C, POSITIVE * 1e-200, POSITIVE * 1e200, U * 1e200),
    "sum of a product": (lambda A, B: np.sum(A @ B), scaled(POSITIVE, 1e37), scaled(POSITIVE, 1e-30)),
    "outer": (lambda u, v: np.outer(u, v) @ v, scaled(POSITIVE[0], 1e-30), scaled(POSITIVE[1], 1e25)),
    "common factor": (lambda A, B, z: A * z + B * z, scaled(X > 0, 3e38), scaled(Y > 0, 3e38), scaled(POSITIVE, 1e-9)),
    "einsum": (lambda A, B, v: np.einsum("ij,jk,k", A, B, v), U[:8] * 1e-200, V.T * 1e200, POSITIVE[0] * 1e200),
    "sparse product": (lambda S, v: (1e-200 * S) @ v, S * 1e200, POSITIVE[0] * 1e200),
    "sparse product, small": (lambda S, v: (1e200 * S) @ v, S * 1e-200, POSITIVE[0] * 1e-200),
    "sparse mean": (lambda S: S.mean(axis=1), S * 1e308),
    "sparse chain": (lambda S, U, v: S @ U @ v, S * 1e200, POSITIVE * 1e-200, POSITIVE[0] * 1e-200),
    "sampled": (lambda S, U, V: (S * ((1e200 * U) @ V.T)).toarray(), S, POSITIVE * 1e-200, POSITIVE * 1e-200),
    "distances": (distances, rng.normal(size=(500, 50))),
}
CANCELLING = {
    "trace": (lambda A, B: np.trace(A - B), NEAR_10_000, NEAR_10_000 + scaled(Y, 0.01)),
    "trace of a sum": (lambda A, B: np.trace(A + B), NEAR_10_000, scaled(Y, 0.01) - NEAR_10_000),
    "shift": (lambda A, v: (A - 1e10 * np.eye(400)) @ v, 1e10 * np.eye(400) + 1e-6 * X, Y[0]),
    "shift, on the right": (lambda A, v: v @ (A - 1e10 * np.eye(400)), 1e10 * np.eye(400) + 1e-6 * X, Y[0]),
    "shift by adding": (lambda A, v, s: (A + s * np.eye(400)) @ v, 1e10 * np.eye(400) + 1e-6 * X, Y[0], -1e10),
    "even shift": (
        lambda A, v: (A + 1e4 * np.eye(400, dtype=f32)) @ v,
        scaled(POSITIVE / 400 - 1e4 * np.eye(400), 1),
        np.ones(400, f32) + f32(0.1),
    ),
    "residual": (lambda A, U, V: (A - U @ V.T) @ V, U @ V.T + 1e-13 * X, U, V),
    "diagonal": (lambda A, U, V, B: np.diag((A + U @ V.T) @ B), 1e-13 * X - U @ V.T, U, V, Y),
    "residual by adding": (lambda A, U, V: (A + U @ V.T) @ V, 1e-13 * X - U @ V.T, U, V),
    "rank one": (lambda A, u, v: np.sum(A - np.outer(u, v)), np.outer(X[0], Y[0]) + 1e-14 * X, X[0], Y[0]),
    "sparse": (lambda S, T, v: (S - T) @ v, S * 1e12 + S, S * 1e12, Y[0]),
    "compensation": (lambda s, y: ((s + y) - s) - y, X * 1e8, Y),
    "Kahan": (kahan, X.reshape(4, -1) * [[1e8], [1], [1e-3], [1]]),
    "Veltkamp": (split, X),
    "round by adding": (lambda A: (A + 6755399441055744.0) - 6755399441055744.0, X * 10),
    "round by adding twice": (lambda A: A + 12582912.0 + -12582912.0, scaled(X, 10)),
}
LONG_SUMS = {
    "copy": (lambda A: np.sum(A.T.copy(), 1), TENTHS),
    "mean": (lambda A: (2 * A.T.copy()).mean(1, keepdims=True), TENTHS),
    "variance": (lambda A: A.T.copy().var(1), TENTHS * f32([[1], [-1]] * 150_000)),
    "norm": (lambda A: np.linalg.norm(A.T.copy(), axis=1), TENTHS),
    "argument in F order": (lambda A: A.copy().sum(1), TENTHS.T),
    "assignment": (assigned, TENTHS),
    "in place": (mixed, TENTHS, TENTHS.T.copy()),
    "product": (lambda A, B: np.sum(A @ B), TENTHS, np.ones((2, 8), f32)),
    "sparse product": (lambda S, B: np.sum(S @ B), sp.csr_array(TENTHS), np.ones((2, 30), f32)),
    "weighted": (lambda A, w: np.sum(A * w, axis=1), TENTHS.T.copy(), np.ones(300_000, f32)[::-1] * 3),
    "mixed layouts": (lambda A, B: np.sum(A.T.copy() * B), TENTHS, TENTHS.T.copy()),
    "rank three": (lambda A: A.transpose(1, 2, 0).copy().sum((0, 2)), TENTHS.reshape(-1, 2, 2)),
    "in a library": (lambda A: np.nansum(A.T.copy(), 1), TENTHS),
    "padded": (lambda A: np.pad(A.T, 1, constant_values=0.1).sum(0), TENTHS.T.copy()),
    "float16": (lambda A: (A.T.copy() * 2).sum(1), TENTHS[:9000].astype(np.float16)),
    "as NumPy drifts": (lambda A: A.sum(0), TENTHS),
}
JUMPS = {
    "astype": lambda y: y.astype(int),
    "order and type": lambda y: np.asarray(y, int, "F"),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": lambda y: np.round(y + 0.5),
    "decimals": lambda y: np.round(y + 5, -1),
    "trunc": np.trunc,
    "floordiv": lambda y: y // 1,
    "mod": lambda y: y % 1,
    "divmod": lambda y: divmod(y, 1)[1],
    "comparison": lambda y: y >= np.arange(100_000),
    "sign": lambda y: np.sign(y - np.arange(100_000)),
    "digitize": lambda y: np.digitize(y, np.arange(100_000)),
    "through a library": lambda y: np.floor(np.roll(y, 1)),
    "beside a free use": lambda y: np.floor(y) + 0 * y,
}


def assert_as_numpy(function, *args, rtol=1e-5):
    """Element by element, with no absolute tolerance behind which an underflow could hide."""
    fast, wanted = optimized(function), function(*args)
    assert np.isfinite(wanted).all()
    for _ in range(2):
        got = fast(*args)
        assert np.asarray(got).dtype == np.asarray(wanted).dtype
        np.testing.assert_allclose(got, wanted, rtol=rtol)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_a_result_stays_in_range(name):
    assert_as_numpy(*OUT_OF_RANGE[name])


@pytest.mark.parametrize("name", CANCELLING)
def test_a_difference_is_taken_as_written(name):
    assert_as_numpy(*CANCELLING[name])


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_does_not_drift(name):
    assert_as_numpy(*LONG_SUMS[name])


@pytest.mark.parametrize("function", [lambda x: np.sum(x * x), lambda x: np.sum(x[::2] * x[1::2])])
def test_a_long_inner_product_in_float64_does_not_drift(function):
    assert_as_numpy(function, np.full(8_000_000, 0.1), rtol=5e-12)


@pytest.mark.parametrize("name", JUMPS)
def test_a_last_bit_that_decides_is_kept(name):
    assert_as_numpy(lambda x: JUMPS[name](x / 49 * 7), SEVENS, rtol=0)


def test_a_sum_of_products_that_decides_is_not_fused():
    A = rng.integers(0, 9, (400, 400)).astype(float)
    assert_as_numpy(lambda A, w: np.floor((A * w).sum(axis=1)), A, np.full(400, 0.1) * rng.integers(1, 3, 400), rtol=0)


def test_code_compiled_for_ordinary_values_serves_extreme_ones():
    fast = optimized(lambda A, B, v: A @ B @ v)
    for a, b in [(1, 1), (1e-200, 1e200), (1, 1), (1e200, 1e-200)]:
        A, B, v = POSITIVE * a, POSITIVE * b, POSITIVE[0] * b
        np.testing.assert_allclose(fast(A, B, v), A @ B @ v)


def test_the_last_element_of_a_long_result_is_checked():
    M = np.ones((20_000, 40), f32)
    M[-1] = 1e-30
    assert_as_numpy(lambda M, v: (1e20 * M) @ v, M, np.full(40, 1e-20, f32))


def test_a_row_of_zeros_does_not_hide_one_that_underflows():
    M, B = scaled(POSITIVE, 1), scaled(POSITIVE, 1e-20)
    M[0] = B[:, 1] = 0
    assert product_in_range(M @ B, M, B).shape == M.shape
    M[1] = 1e-30
    with pytest.raises(SpoiltError):
        product_in_range(M @ B, M, B)


def test_constants_that_are_brought_together_stay_in_range():
    large = POSITIVE[0] * 1e200
    assert_as_numpy(lambda A: A * large * large, POSITIVE * 1e-300)
    assert_as_numpy(lambda A: A / large * (1 / large), POSITIVE * 1e300)


def test_gradients_stay_in_range():
    A, B, w = POSITIVE * 1e-200, POSITIVE * 1e200, POSITIVE[0] * 1e200
    np.testing.assert_allclose(rw.grad(lambda v, A, B, w: v @ (A @ B @ w))(X[0], A, B, w), A @ B @ w)
    np.testing.assert_allclose(rw.grad(lambda v, S, w: v @ ((1e-200 * S) @ w))(X[0], S * 1e200, w), S @ w)


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_gradient_with_weighted_rows_stays_in_range(rewrite):
    gradient = rw.grad(lambda v, A, w: np.sum(v * np.sum(A * w[:, None], 1)), rewrite=rewrite)
    A, w = POSITIVE * 1e307, POSITIVE[0] * 1e-10
    np.testing.assert_allclose(gradient(X[0], A, w), np.sum(A * w[:, None], 1))


def test_a_gradient_splits_a_residual_only_while_that_loses_nothing():
    gradient = rw.grad(lambda U, V, A: np.sum((A - U @ V.T) ** 2))
    assert "uncancelled" in rw.explain(gradient, U, V, X).code
    for A in (X, U @ V.T + 1e-13 * X):
        np.testing.assert_allclose(gradient(U, V, A), -2 * (A - U @ V.T) @ V, rtol=1e-7)


@pytest.mark.parametrize(
    "A",
    [np.exp(-(X**2) * 200), POSITIVE * (np.arange(400) % 2)[:, None], np.where(X > 4, np.nan, X)],
    ids=["underflow of its own", "zero rows", "NaN"],
)
def test_harmless_values_keep_the_gain(A):
    def function(A, B, v):
        return np.where(v > 0, np.log(v), 0) + B @ (A * 1e-3) @ v * 1e3

    fast = rw.optimize(function)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(fast(A, Y, X[0]), function(A, Y, X[0]))
        compiled = fast.compiled(A, Y, X[0])
        # This would raise if the function had to be run as written.
        compiled.run(*compiled.match((A, Y, X[0]), {}))
    assert compiled.rewriting.cost_after < compiled.rewriting.cost_before / 5


def test_a_test_of_integers_leaves_the_floats_before_it_free():
    explanation = rw.explain(lambda A, B, v: np.bincount(np.argsort(A @ B @ v) % 3), X, Y, X[0])
    assert explanation.cost_after < explanation.cost_before / 5


def test_products_are_reordered_under_a_rounding_call():
    explanation = rw.explain(lambda A, B, v: np.round(A @ B @ v, 3), X, Y, X[0])
    assert explanation.cost_after < explanation.cost_before / 5


FORMULAS = """
def scaled_trace(c, A) = c * sum(A[i, i] for i in range(n)) for c[], A[n, n]
def whole(x) = fromfunction(lambda i: floor(x[i]), (n,)) for x[n]
def positive(x) = fromfunction(lambda i: maximum(x[i], 0), (n,)) for x[n]
def chosen(x) = fromfunction(lambda i: where(x[i] > 0, x[i], 0), (n,)) for x[n]
"""


def test_the_policy_sees_inside_a_formula():
    def rewritten(text, rule):
        program = rw.parse_expression(f"{text} for a[900, 900], v[100000] in float64").term
        rules = [proved(FORMULAS + rule), "algebra"]
        return [step.rule for step in rw.Rewriter(rules, cost=False).rewrite([program]).steps]

    assert rewritten("floor(v / 49 * 7)", "own: floor(x) => whole(x) for x[n]") == ["own"]
    assert rewritten("relu(v / 49 * 7)", "own: relu(x) => positive(x) for x[n]") == ["div-mul-constants", "own"]
    both = "own: relu(x) => chosen(x) for x[n]\nleaks: chosen(x) => positive(x) for x[n]"
    assert "leaks" not in rewritten("relu(v)", both)


def test_a_formula_that_a_rule_gives_stays_in_range():
    rules = proved(FORMULAS + "own: trace(c * A) => scaled_trace(c, A) for c[], A[n, n]")
    fast = rw.optimize(lambda A: np.trace(A * 1e-300), rules=rules)
    assert [step.rule for step in rw.explain(fast, X).steps] == ["own"]
    assert np.isclose(fast(POSITIVE * 1e307), POSITIVE.trace() * 1e7)


def test_the_callers_own_error_state_is_heeded():
    fast = rw.optimize(lambda A, v: np.log(A @ A @ v))
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        fast(X, Y[0])
    with pytest.warns(RuntimeWarning, match="invalid"):
        fast(X, Y[0])


def test_risky_code_takes_the_risks():
    with np.errstate(over="ignore"):
        function, A = OUT_OF_RANGE["sum"]
        assert rw.optimize(function, risky=True)(A) == np.inf
    assert not rw.optimize(lambda s, y: ((s + y) - s) - y, risky=True)(X * 1e8, Y).any()
    assert rw.explain(rw.optimize(lambda x: np.floor(x / 49 * 7), risky=True), SEVENS).steps


@pytest.mark.parametrize("order", ["c", "f", "k", "a", "C", "F", "K", "A", b"k", None])
@pytest.mark.filterwarnings("ignore:rulewright runs")
def test_every_order_argument(order):
    A = X[:3, :4].copy()
    calls = [
        lambda B: np.copy(B, order),
        lambda B: np.copy(B, order=order),
        lambda B: B.copy(order),
        lambda B: B.flatten(order),
        lambda B: B.ravel(order),
        lambda B: np.ravel(B, order=order),
        lambda B: B.astype(float, order),
        lambda B: np.asarray(B, None, order),
        lambda B: np.array(B, order=order),
        lambda B: np.ones_like(B, None, order) * B,
        lambda B: np.full_like(B, 2, None, order) * B,
    ]
    if order not in ("k", "K", b"k"):
        calls += [lambda B: np.reshape(B, (2, 6), order), lambda B: B.reshape(2, 6, order=order)]
    for call in calls:
        for function in (lambda A, call=call: call(A + 0), lambda A, call=call: call(A.T.copy() * 1)):
            got, wanted = rw.optimize(function)(A), function(A)
            assert got.dtype == wanted.dtype
            np.testing.assert_array_equal(got, wanted)


PRODUCTS = [
    lambda A, B, v, s: A @ B @ v * s,
    lambda A, B, v, s: np.sum(s * A @ B),
    lambda A, B, v, s: (A / s) @ (B * v) @ v,
    lambda A, B, v, s: np.trace(A @ B * s) + v @ A @ B @ v,
    lambda A, B, v, s: np.mean(A * s * s / v, axis=1),
    lambda A, B, v, s: A @ np.diag(v) @ B @ (v / s),
    lambda A, B, v, s: np.sum(np.outer(v, v) * A * s) / np.sum(B),
    lambda A, B, v, s: scipy.special.expit(np.diag(A @ B) * s * v),
]
COMPILED = [optimized(function) for function in PRODUCTS]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(range(len(PRODUCTS))), st.sampled_from([f32, np.float64]), st.tuples(*[st.integers(-9, 9)] * 4))
def test_extreme_magnitudes(at, dtype, tenths):
    """Whenever the function as written stays in range, so does the compiled one."""
    sizes = [float(np.finfo(dtype).max) ** (tenth / 10) for tenth in tenths]
    arrays = POSITIVE[:120, :120], POSITIVE[120:240, :120], POSITIVE[0, :120], np.float64(1.5)
    args = [scaled(x, size, dtype) for x, size in zip(arrays, sizes, strict=True)]
    try:
        with np.errstate(all="raise"):
            wanted = PRODUCTS[at](*args)
    except FloatingPointError:
        return
    np.testing.assert_allclose(COMPILED[at](*args), wanted, rtol=1e-4)
